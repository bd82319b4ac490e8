"""The synthetic cluster's queue: first come, first served, with backfill, on one pool of CPUs."""

import heapq

import numpy as np
from numba import njit
from numpy.typing import NDArray

_BACKFILL_DEPTH = 200


@njit(cache=True, nogil=True)
def start_times(jobs: NDArray[np.int64], pool: int) -> NDArray[np.int64]:
    """When each job starts. `jobs` is (submit, run, limit, cpus) by row, in submit order."""
    submit, run, limit, cpus = jobs[:, 0], jobs[:, 1], jobs[:, 2], jobs[:, 3]
    start = np.full(len(jobs), -1)
    waiting = np.arange(len(jobs))  # the queue is waiting[head:arrived]
    planned = np.empty(pool, np.int64)  # the running jobs, latest planned end first
    ends = [(2**62, -1)]
    head = arrived = running = 0
    free = pool
    while head < len(jobs):
        now = min(ends[0][0], submit[arrived]) if arrived < len(jobs) else ends[0][0]
        while ends[0][0] <= now:
            job = heapq.heappop(ends)[1]
            free, running = free + cpus[job], running - 1
            place, moved = running, planned[running]
            while moved != job:
                place -= 1
                planned[place], moved = moved, planned[place]
        while arrived < len(jobs) and submit[arrived] <= now:
            arrived += 1
        reserved_at, spare = -1, 0
        for position in range(head, min(arrived, head + _BACKFILL_DEPTH)):
            job = waiting[position]
            if not free:
                break
            if cpus[job] > free and reserved_at < 0:
                spare, place = free - cpus[job], running
                while spare < 0:
                    place -= 1
                    spare += cpus[planned[place]]
                reserved_at = start[planned[place]] + limit[planned[place]]
            in_the_way = 0 <= reserved_at < now + limit[job]
            if cpus[job] > free or (in_the_way and cpus[job] > spare):
                continue
            start[job], free, spare = now, free - cpus[job], spare - in_the_way * cpus[job]
            heapq.heappush(ends, (now + run[job], job))
            place, running = running, running + 1
            while (
                place and start[planned[place - 1]] + limit[planned[place - 1]] < now + limit[job]
            ):
                planned[place] = planned[place - 1]
                place -= 1
            planned[place] = job
            for ahead in range(position, head, -1):
                waiting[ahead] = waiting[ahead - 1]
            head += 1
    return start
