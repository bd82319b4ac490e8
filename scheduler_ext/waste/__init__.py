"""What jobs ask for and do not use, and what their owners could ask for instead.

`measures` works out each job's waste. `totals` sums it up, and `gaps` says what accounting left
out. `kinds` ranks the kinds of job, and `fixes` finds each one's `changes` from its `runs`. The
report and the digest both show those through `kind_text` and `fix_text`.
"""
