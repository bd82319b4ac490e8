"""The two ways in which Slurm starts jobs. Both set `start`, and leave the queue as it is."""

import numpy as np

from policies.replay import nodes, pool
from policies.replay.planning import planned_end
from policies.replay.records import NONE, Ids, Machine, kernel


@kernel
def _start(machine: Machine, number: int) -> None:
    job, state = machine.jobs[number], machine.state[0]
    job.start = state.now
    state.free_cpus -= job.cpus
    machine.planned_end[number] = planned_end(job, state)
    if len(machine.nodes.nodes):
        nodes.occupy(machine.nodes, job, number, machine.planned_end, state)
    else:
        machine.pool.holders[state.holding] = number
        state.holding += 1


@kernel
def main_pass(machine: Machine, queue: Ids) -> int:
    """Start jobs in order, until one is blocked in each partition. Returns how far it reached."""
    state, pooled = machine.state[0], not len(machine.nodes.nodes)
    nodes.clear_plan(machine.nodes)
    reached, closed = 0, NONE
    for place, number in enumerate(queue):
        job = machine.jobs[number]
        if job.partition == closed:
            continue
        if job.cpus <= state.free_cpus and (pooled or nodes.find(machine.nodes, job, state)):
            _start(machine, number)
            reached = place + 1
        elif pooled or not state.free_cpus:
            break
        else:
            nodes.close_partition(machine.nodes, job)
            closed = job.partition
    return reached


@kernel
def backfill_pass(machine: Machine, queue: Ids) -> int:
    """Start each job that delays no reservation of those ahead. Returns how far it reached.

    Reservations matter only to a job that could start now, so they are made only once one
    turns up, and only until it is ruled out. That spares most passes all planning.
    """
    jobs, ends, state = machine.jobs, machine.planned_end, machine.state[0]
    pooled = not len(machine.nodes.nodes)
    nodes.clear_plan(machine.nodes)
    planning, considered, reserved, reached = False, 0, 0, 0
    for place, number in enumerate(queue):
        job = jobs[number]
        while job.cpus <= state.free_cpus:
            if pooled:
                if not planning:
                    pool.begin_plan(machine.pool, jobs, ends, state)
                    planning = True
                if not pool.fits_plan(machine.pool, job, state):
                    break
            elif not nodes.find(machine.nodes, job, state):
                break
            elif not planning:
                nodes.begin_plan(machine.nodes, jobs, ends, state)
                planning = True
            while considered < place and jobs[queue[considered]].start != NONE:
                considered += 1
            if considered == place or reserved == state.reservations:
                _start(machine, number)
                if pooled:
                    pool.book(machine.pool, np.int64(0), int(ends[number]), job.cpus, state)
                reached = place + 1
                break
            if pooled:
                pool.reserve(machine.pool, jobs[queue[considered]], state)
            else:
                nodes.reserve(machine.nodes, jobs, ends, jobs[queue[considered]], state)
            considered, reserved = considered + 1, reserved + 1
        if not state.free_cpus:
            break
    return reached
