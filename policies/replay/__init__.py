"""An event-driven simulator of Slurm's scheduling, with our policy and model in the loop.

`workload` lays out the jobs, `loop` moves time on, `passes` start jobs on a `pool` or on `nodes`,
`closed_loop` answers with the model, `simulation` drives it all, and `figures` score it.
`agreement` sets it beside the log.
"""
