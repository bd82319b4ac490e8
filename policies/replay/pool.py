"""Backfill's plan for one pool of interchangeable CPUs."""

from policies.kernel import Record, Records
from policies.replay.ordering import sort_by
from policies.replay.planning import planned_end, planned_s, rounded_up
from policies.replay.records import Keys, Pool, kernel


@kernel
def begin_plan(pool: Pool, jobs: Records, ends: Keys, state: Record) -> None:
    """A plan that holds only the running jobs."""
    holders = 0
    for number in pool.holders[: state.holding]:
        if jobs[number].start + jobs[number].run_s > state.now:
            ends[number] = planned_end(jobs[number], state)
            pool.holders[holders] = number
            holders += 1
    state.holding = holders
    sort_by(pool.holders[:holders], ends, min(holders, 1))
    step, free = 0, state.free_cpus
    pool.moments[0], pool.free[0] = state.now, free
    for number in pool.holders[:holders]:
        if ends[number] > pool.moments[step]:
            step += 1
            pool.moments[step] = rounded_up(int(ends[number]), state.resolution_s)
        free += jobs[number].cpus
        pool.free[step] = free
    state.steps = step + 1


@kernel
def fits_plan(pool: Pool, job: Record, state: Record) -> bool:
    """Whether starting now would delay no reservation."""
    until = state.now + planned_s(job)
    for step in range(state.steps):
        if pool.moments[step] >= until:
            break
        if pool.free[step] < job.cpus:
            return False
    return True


@kernel
def reserve(pool: Pool, job: Record, state: Record) -> None:
    """Book the job's earliest start, unless that is past the window."""
    first, length_s = 0, planned_s(job)
    for step in range(state.steps):
        if pool.moments[step] >= pool.moments[first] + length_s:
            break
        if pool.free[step] < job.cpus:
            first = step + 1  # at the last step every CPU is free
            if pool.moments[first] > state.now + state.window_s:
                return
    book(pool, first, pool.moments[first] + length_s, job.cpus, state)


@kernel
def book(pool: Pool, step: int, until: int, cpus: int, state: Record) -> None:
    until = rounded_up(until, state.resolution_s)
    while step < state.steps and pool.moments[step] < until:
        pool.free[step] -= cpus
        step += 1
    if step == state.steps or pool.moments[step] > until:
        for later in range(state.steps, step, -1):
            pool.moments[later], pool.free[later] = pool.moments[later - 1], pool.free[later - 1]
        pool.moments[step], pool.free[step] = until, pool.free[step - 1] + cpus
        state.steps += 1
