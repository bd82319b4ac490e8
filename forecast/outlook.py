"""The *held* curve as one float32 row, which compiled code can pass around.

Held is the time until a job's nodes come free, for any reason. All values are seconds, at least
1 and at most the job's limit. Entry p - 1 is the p-th percentile; two asymmetric estimates follow.
"""

PERCENTILES = 99
ARFWT = 99
ARFBE = 100
OUTLOOK_WIDTH = 101
