"""What a job asks of the scheduler, and the groups of jobs that it competes with or resembles."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history import keys

# A job that asks for GPUs waits for GPUs. So those are its size, and it is in a pool of its own.
DEMAND_FIELDS = (
    "wants_gpus", "partition", "qos", "account", "user", "size", "limit_s", "size_band",
    "limit_band",
)  # fmt: skip
WANTS_GPUS, PARTITION, QOS, ACCOUNT, USER, SIZE, LIMIT, SIZE_BAND, LIMIT_BAND = range(
    len(DEMAND_FIELDS)
)

KEYS = {
    "pool": (WANTS_GPUS,),  # partitions often share their nodes
    "partition": (WANTS_GPUS, PARTITION),
    "qos": (WANTS_GPUS, QOS),
    "account": (WANTS_GPUS, ACCOUNT),
    "user": (WANTS_GPUS, USER),
    "shape": (WANTS_GPUS, PARTITION, QOS, SIZE_BAND, LIMIT_BAND),
    # Without the limit, or a job would seem to escape its owner's backlog by changing that.
    "batch": (WANTS_GPUS, USER, PARTITION, SIZE),
}
KEY_COUNT = len(KEYS)
BY_POOL, BY_PARTITION, BY_QOS, BY_ACCOUNT, BY_USER, BY_SHAPE, BY_BATCH = range(KEY_COUNT)

_KEY_FIELDS = np.array([np.isin(range(len(DEMAND_FIELDS)), key) for key in KEYS.values()])
_LONGEST_LIMIT_S = 365 * 86_400.0  # Slurm plans a job that has no limit for a year


@njit(cache=True, nogil=True)
def demands_of(requests: NDArray[np.float64]) -> NDArray[np.float64]:
    """(jobs, DEMAND_FIELDS) from encoded requests."""
    demands = np.empty((len(requests), len(DEMAND_FIELDS)))
    for job, request in enumerate(requests):
        demand = demands[job]
        demand[WANTS_GPUS] = request[keys.GPUS] > 0
        demand[PARTITION] = request[keys.PARTITION]
        demand[QOS] = request[keys.QOS]
        demand[ACCOUNT] = request[keys.ACCOUNT]
        demand[USER] = request[keys.USER]
        demand[SIZE] = 1
        for field in (keys.GPUS, keys.CPUS, keys.NODES):
            if 0 < request[field] < np.inf:
                demand[SIZE] = request[field]
                break
        demand[LIMIT] = np.fmin(request[keys.LIMIT], _LONGEST_LIMIT_S)
        demand[SIZE_BAND] = _band(demand[SIZE])
        demand[LIMIT_BAND] = _band(demand[LIMIT] / 3600)
    return demands


@njit(cache=True, nogil=True, inline="always")
def _band(amount: float) -> float:
    """Round up to a power of two."""
    return 2.0 ** np.ceil(np.log2(amount))


def hash_demands(demands: NDArray[np.float64]) -> NDArray[np.int64]:
    """(jobs, KEY_COUNT); 0 where a job has no value for the field that a key is named after."""
    hashes = keys.hash_fields(demands, _KEY_FIELDS)
    hashes[:, BY_PARTITION : BY_ACCOUNT + 1][np.isnan(demands[:, PARTITION : ACCOUNT + 1])] = 0
    return hashes
