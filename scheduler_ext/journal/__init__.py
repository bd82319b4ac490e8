"""What walltime has answered, and what it has set on jobs.

The hook appends to the `spool`. From there the log of `decisions` takes the answers, and the
`marks` take the limits that were set. `requested` reads the log to give job records their owners'
limits back. `record_log` keeps what `walltime status` counts, in the words of `actions`.
"""
