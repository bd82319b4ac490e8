"""What jobs ask for and do not use, and what their owners could ask for instead.

`measures` works out each job's waste. `totals` sums it up, and `gaps` says what accounting left
out. `kinds` ranks the kinds of job. For each, `fixes` makes a `case` of its `runs`, and fits its
`changes` and `size_changes` together, with an eye on the script's `other_sizes`. The report and the
digest both show the result through `kind_text` and `fix_text`.
"""
