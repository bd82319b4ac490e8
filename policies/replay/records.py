"""The simulator's memory, laid out for compiled code. Moments and durations are whole seconds."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from policies.kernel import STANDING_FIELDS, Records

# These kernels allocate nothing. Counting references to their arrays would double the run time.
kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
# For those that run once for each waiting job: a call copies every array's descriptor.
inlined_kernel = njit(error_model="numpy", _nrt=False, inline="always")

NONE = -1
NEVER = 1 << 60

# What the policy knows of run times. With UNAIDED there is no policy.
UNAIDED, REQUESTS, TRUTH, MODEL = range(4)
SOFT_OFF, SOFT_WAITING, SOFT_RUNNING = range(3)


def _record(**names_by_type: str) -> list[tuple[str, str]]:
    return [(name, kind) for kind, names in names_by_type.items() for name in names.split()]


# STANDING's fields come last, or numba would take a JOB for a subtype of it, and warn.
JOB = np.dtype(
    _record(
        i8="submit eligible start run_s hard_s cpus memory_mb fixed_priority forecast_at"
        " queued",  # when it joined the queue, and began to accrue age
        i4="row user association partition tier pool"
        " nodes gpus node_cpus node_memory node_gpus first_node"  # node_*: its share of each node
        " members_from members_to"  # its partition's part of Nodes.members
        " quotas_from quotas_to"  # its part of Quotas.of_jobs
        " array"  # NONE outside an array
        " after first_follower"  # the job that it depends on, and one that depends on it
        " next_held"  # links the jobs that a throttle or a dependency holds back
        " kind siblings_seen",  # siblings are of one kind
        b1="tested"  # by the backfill pass that is under way
        " unsafe",  # the service's guards would give it no soft limit
    )
    + STANDING_FIELDS,
    align=True,
)
STATE = np.dtype(
    _record(
        i8="sight soft_limits reservations"
        " most_tested most_tested_a_user most_started most_reserved_an_array"  # by one backfill
        " refresh_s interval_s window_s resolution_s calc_period_s"
        " now next_poll next_refresh next_backfill next_calc last_calc"
        " submitted arrived head fresh tail running holding logged due changed"  # places in arrays
        " polling paused stirred"  # stirred: something has changed since the last pass
        " backfills cut_short"  # passes so far, and whether the last one left a job untested
        " free_cpus first_number",  # the history's number for row 0
        f8="weight_age weight_fairshare max_age_s half_life_s",
    )
)
# The CPUs that some jobs compete for: interchangeable ones, or those of partitions' shared nodes.
POOL = np.dtype(
    _record(
        i8="number free_cpus down_cpus next_outage"
        " blocked planning steps considered reserved"  # of the pass that is under way
    )
)
# From this moment on, so many CPUs of a pool are down.
CHANGE = np.dtype(_record(i8="moment pool down_cpus next_outage"))
NODE = np.dtype(_record(i8="ready chance", i4="cpus memory gpus tenants bookings closed"))
ARRAY = np.dtype(_record(i4="room first_held last_held"))
# How many jobs of a user or an array one backfill pass has counted.
TALLY = np.dtype(_record(i8="backfill count"))
# What is left of a limit, for one of those that it applies to.
QUOTA = np.dtype(_record(i8="running jobs cpus nodes gpus memory_mb"))
# A user or an account in the fair-share tree.
ASSOCIATION = np.dtype(
    _record(
        f8="usage shares factor",
        i8="cpus children_from children_to"
        " users"  # at or below it
        " users_ahead",
    )
)

Ids = NDArray[np.int32]
Keys = NDArray[np.float64]


class Plans(NamedTuple):
    """Backfill's plans for interchangeable CPUs: `free[pool, i]` from `moments[pool, i]` on."""

    holders: Ids  # running jobs, and some that have ended
    moments: NDArray[np.int64]
    free: NDArray[np.int64]


class Quotas(NamedTuple):
    left: Records  # QUOTA
    of_jobs: Ids  # rows of `left`, for one class of jobs after another


class Nodes(NamedTuple):
    nodes: Records  # NODE: what is free now. No rows for a pool.
    members: Ids  # each partition's nodes, one partition after another
    tenants: Ids  # (nodes, CPUs): the jobs on a node
    next_node: Ids  # (nodes, CPUs): links each tenant's nodes
    bookings: NDArray[np.int64]  # (nodes, reservations, 2): from and until, in order


class Machine(NamedTuple):
    jobs: Records  # JOB, in submit order
    state: Records  # one STATE
    planned_end: Keys  # by job
    pools: Records  # POOL
    plans: Plans
    nodes: Nodes
    quotas: Quotas
    tested_of_user: Records  # TALLY
    reserved_of_array: Records  # TALLY


class FairTree(NamedTuple):
    associations: Records  # the root first, then each one's children together
    order: Ids  # each one's children, the most deserving first
    keys: Keys


class Replay(NamedTuple):
    machine: Machine
    queue: Ids  # waiting jobs are [head, tail), most urgent first; new ones from `fresh` on
    rank: Keys  # by job; lowest first
    arrivals: Ids  # in order of eligibility
    ending: Ids  # running jobs, as a heap by their true end
    true_end: Keys
    arrays: Records
    changes: Records  # CHANGE, in order
    tree: FairTree
    rules: Records
    summaries: Records  # by pool
    ended: Ids  # how many jobs of each kind have
    due: Ids  # the jobs that need a forecast
    outlook: NDArray[np.float32]
    events: Records  # not yet in the history; no rows unless a model needs them
