"""Backfill's plan for one pool of interchangeable CPUs."""

from policies.kernel import Record, Records
from policies.replay.ordering import sort_by
from policies.replay.planning import planned_end, planned_s, rounded_up
from policies.replay.records import Keys, Plans, kernel


@kernel
def begin_plan(plans: Plans, pool: Record, jobs: Records, ends: Keys, state: Record) -> None:
    """Make a plan that holds only the pool's running jobs."""
    holders = 0
    for number in plans.holders[: state.holding]:
        if jobs[number].start + jobs[number].run_s > state.now:
            ends[number] = planned_end(jobs[number], state)
            plans.holders[holders] = number
            holders += 1
    state.holding = holders
    sort_by(plans.holders[:holders], ends, min(holders, 1))
    moments = plans.moments[pool.number]
    free = plans.free[pool.number]
    step = 0
    free_cpus = pool.free_cpus - pool.down_cpus
    moments[0] = state.now
    free[0] = free_cpus
    for number in plans.holders[:holders]:
        if jobs[number].pool != pool.number:
            continue
        if ends[number] > moments[step]:
            step += 1
            moments[step] = rounded_up(int(ends[number]), state.resolution_s)
        free_cpus += jobs[number].cpus
        free[step] = free_cpus
    pool.steps = step + 1


@kernel
def fits_plan(plans: Plans, pool: Record, job: Record, state: Record) -> bool:
    """Return whether starting now would delay no reservation."""
    until = state.now + planned_s(job)
    for step in range(pool.steps):
        if plans.moments[pool.number, step] >= until:
            break
        if plans.free[pool.number, step] < job.cpus:
            return False
    return True


@kernel
def reserve(plans: Plans, pool: Record, job: Record, state: Record) -> None:
    """Book the job's earliest start, unless that is past the window."""
    moments = plans.moments[pool.number]
    free = plans.free[pool.number]
    if free[pool.steps - 1] < job.cpus:  # too many CPUs are down
        return
    first = 0
    length_s = planned_s(job)
    for step in range(pool.steps):
        if moments[step] >= moments[first] + length_s:
            break
        if free[step] < job.cpus:
            first = step + 1  # at the last step every CPU is free
            if moments[first] > state.now + state.window_s:
                return
    book(plans, pool, first, moments[first] + length_s, job.cpus, state)


@kernel
def book(plans: Plans, pool: Record, step: int, until: int, cpus: int, state: Record) -> None:
    moments = plans.moments[pool.number]
    free = plans.free[pool.number]
    until = rounded_up(until, state.resolution_s)
    while step < pool.steps and moments[step] < until:
        free[step] -= cpus
        step += 1
    if step == pool.steps or moments[step] > until:
        for later in range(pool.steps, step, -1):
            moments[later] = moments[later - 1]
            free[later] = free[later - 1]
        moments[step] = until
        free[step] = free[step - 1] + cpus
        pool.steps += 1
