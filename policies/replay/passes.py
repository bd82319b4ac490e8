"""The two ways in which Slurm starts jobs. Both set `start`, and leave the queue as it is.

Both pass over a job that a limit holds back: it blocks nobody, and gets no reservation.
"""

import numpy as np

from policies.kernel import Record
from policies.replay import nodes
from policies.replay import pool as pooled
from policies.replay.planning import planned_end
from policies.replay.quotas import count_against_limits, is_within_limits
from policies.replay.records import NONE, Ids, Machine, inlined_kernel, kernel


@kernel
def _has_cpus_for(pool: Record, job: Record) -> bool:
    return job.cpus <= pool.free_cpus - pool.down_cpus


@kernel
def _start(machine: Machine, number: int) -> None:
    job = machine.jobs[number]
    state = machine.state[0]
    job.start = state.now
    state.free_cpus -= job.cpus
    machine.pools[job.pool].free_cpus -= job.cpus
    count_against_limits(machine.quotas, job, 1)
    machine.planned_end[number] = planned_end(job, state)
    if len(machine.nodes.nodes):
        nodes.occupy(machine.nodes, job, number, machine.planned_end, state)
    else:
        machine.plans.holders[state.holding] = number
        state.holding += 1


@kernel
def main_pass(machine: Machine, queue: Ids) -> int:
    """Start jobs in order, until one is blocked in each partition. Returns how far it reached."""
    state = machine.state[0]
    has_nodes = len(machine.nodes.nodes) > 0
    nodes.clear_plan(machine.nodes)
    for pool in machine.pools:
        pool.blocked = False
    open_pools = len(machine.pools)
    closed_partition = NONE
    reached = 0
    for place, number in enumerate(queue):
        job = machine.jobs[number]
        pool = machine.pools[job.pool]
        if pool.blocked or job.partition == closed_partition:
            continue
        if not is_within_limits(machine.quotas, job):
            continue
        if _has_cpus_for(pool, job) and (not has_nodes or nodes.find(machine.nodes, job, state)):
            _start(machine, number)
            reached = place + 1
        elif has_nodes and pool.free_cpus > pool.down_cpus:
            nodes.close_partition(machine.nodes, job)
            closed_partition = job.partition
        else:
            pool.blocked = True
            open_pools -= 1
            if not open_pools:
                break
    return reached


@kernel
def backfill_pass(machine: Machine, queue: Ids) -> int:
    """Start each job that delays no reservation of those ahead. Returns how far it reached."""
    state = machine.state[0]
    state.backfills += 1
    state.cut_short = False
    nodes.clear_plan(machine.nodes)
    for pool in machine.pools:
        pool.planning = False
        pool.considered = pool.reserved = 0
    tested = started = reached = 0
    for place, number in enumerate(queue):
        if not state.free_cpus:
            break
        if tested == state.most_tested or started == state.most_started:
            state.cut_short = True
            break
        job = machine.jobs[number]
        job.tested = False
        if not is_within_limits(machine.quotas, job):
            continue
        of_user = _this_pass(machine.tested_of_user[job.user], state)
        of_array = _this_pass(machine.reserved_of_array[job.array], state)
        array_is_done = job.array != NONE and of_array.count >= state.most_reserved_an_array
        if array_is_done or of_user.count == state.most_tested_a_user:
            state.cut_short = True
            continue
        job.tested = True
        tested += 1
        of_user.count += 1
        if _has_cpus_for(machine.pools[job.pool], job) and _backfill(machine, queue, place):
            started += 1
            reached = place + 1
        else:
            of_array.count += 1
    return reached


@kernel
def _this_pass(tally: Record, state: Record) -> Record:
    if tally.backfill != state.backfills:
        tally.backfill = state.backfills
        tally.count = 0
    return tally


@inlined_kernel
def _backfill(machine: Machine, queue: Ids, place: int) -> bool:
    """Start the job at this place, unless that would delay one ahead of it.

    Reservations matter only to a job that could start now, so they are made only once one
    turns up, and only until it is ruled out. That spares most passes all planning.
    """
    jobs = machine.jobs
    ends = machine.planned_end
    state = machine.state[0]
    number = queue[place]
    job = jobs[number]
    pool = machine.pools[job.pool]
    has_nodes = len(machine.nodes.nodes) > 0
    if not has_nodes and not pool.planning:
        pooled.begin_plan(machine.plans, pool, jobs, ends, state)
        pool.planning = True
    while (
        nodes.find(machine.nodes, job, state)
        if has_nodes
        else pooled.fits_plan(machine.plans, pool, job, state)
    ):
        if not pool.planning:
            nodes.begin_plan(machine.nodes, jobs, ends, state)
            pool.planning = True
        while pool.considered < place and not _needs_room(jobs[queue[pool.considered]], pool):
            pool.considered += 1
        if pool.considered == place or pool.reserved == state.reservations:
            _start(machine, number)
            if not has_nodes:
                pooled.book(machine.plans, pool, np.int64(0), int(ends[number]), job.cpus, state)
            return True
        ahead = jobs[queue[pool.considered]]
        if has_nodes:
            nodes.reserve(machine.nodes, jobs, ends, ahead, state)
        else:
            pooled.reserve(machine.plans, pool, ahead, state)
        pool.considered += 1
        pool.reserved += 1
    return False


@kernel
def _needs_room(job: Record, pool: Record) -> bool:
    return job.tested and job.start == NONE and job.pool == pool.number
