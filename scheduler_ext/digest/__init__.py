"""`walltime digest`: a short summary for each user, printed or mailed.

`selection` chooses who is told what, with `opt_out` and the `ledger` of earlier `topics`. `letters`
words it, with what `waiting` says a user would gain. `sending` hands it to the `mailer`, for the
users who have `addresses`.
"""
