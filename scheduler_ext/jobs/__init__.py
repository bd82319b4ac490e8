"""`walltime jobs`: one user's jobs, with their forecasts.

The queue and `accounted` give jobs, `selection` picks those to show, `reporter` forecasts them into
a `listing`, and `text` prints that. A login node imports only `ids`, `listing`, `obstacles` and
`text`, so those import nothing heavy.
"""
