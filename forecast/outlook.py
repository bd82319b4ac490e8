"""The *held* curve as one float32 row, which compiled code can pass around.

Held is the time until a job's nodes come free, for any reason. All values are seconds, at least
1 and at most the job's limit. Entry p - 1 is the p-th percentile; two asymmetric estimates follow.
"""

PERCENTILES = 99
ARFWT = 99
ARFBE = 100
RECORD = 101  # see forecast.record: unlike the rest, 0 where there is none
OUTLOOK_WIDTH = 102
SHORTEST_S = 10.0  # as in bounded slowdown, shorter jobs are no more urgent than this
