"""The twin: a cluster on which a log's jobs wait about as long as they really did.

`pools`, `limits`, `outages` and `weights` read their parts from the real starts and ends, `sizes`
tries replays, `fit` puts it all together, and `check` says how close the result comes.
"""
