"""The simulator's memory, laid out for compiled code. Moments and durations are whole seconds."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from policies.kernel import STANDING_FIELDS, Records

# These kernels allocate nothing. Counting references to their arrays would double the run time.
kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)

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
        i8="submit eligible start run_s hard_s cpus fixed_priority forecast_at",
        i4="row user association partition tier rivals"  # rivals: those it competes with for nodes
        " nodes node_cpus node_memory node_gpus first_node"  # node_*: its share of each node
        " members_from members_to"  # its partition's part of Nodes.members
        " array next_task"  # array: NONE without a throttle
        " kind siblings_seen",  # siblings are of one kind
    )
    + STANDING_FIELDS,
    align=True,
)
STATE = np.dtype(
    _record(
        i8="sight soft_limits reservations depth"
        " refresh_s interval_s window_s resolution_s calc_period_s"
        " now next_poll next_refresh next_backfill next_calc last_calc"
        " submitted arrived head fresh tail running holding steps logged due"  # places in arrays
        " polling paused stirred"  # stirred: something has changed since the last pass
        " free_cpus first_number",  # the history's number for row 0
        f8="weight_age weight_fairshare max_age_s half_life_s",
    )
)
NODE = np.dtype(_record(i8="ready chance", i4="cpus memory gpus tenants bookings closed"))
ARRAY = np.dtype(_record(i4="room first_held last_held"))
ASSOCIATION = np.dtype(_record(f8="usage factor", i8="cpus account"))

Ids = NDArray[np.int32]
Keys = NDArray[np.float64]


class Pool(NamedTuple):
    """Interchangeable CPUs. The plan is a step function: `free[i]` from `moments[i]` on."""

    holders: Ids  # running jobs, and some that have ended
    moments: NDArray[np.int64]
    free: NDArray[np.int64]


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
    pool: Pool
    nodes: Nodes


class Shares(NamedTuple):
    associations: Records
    account_shares: Keys
    account_usage: Keys
    order: Ids
    keys: Keys


class Replay(NamedTuple):
    machine: Machine
    queue: Ids  # waiting jobs are [head, tail), most urgent first; new ones from `fresh` on
    rank: Keys  # by job; lowest first
    arrivals: Ids  # in order of eligibility
    ending: Ids  # running jobs, as a heap by their true end
    true_end: Keys
    arrays: Records
    shares: Shares
    rules: Records
    summaries: Records  # by `rivals`
    ended: Ids  # how many jobs of each kind have
    due: Ids  # the jobs that need a forecast
    outlook: NDArray[np.float32]
    events: Records  # not yet in the history; no rows unless a model needs them
