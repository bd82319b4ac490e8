"""The queue's memory, laid out for compiled code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ingest.history.queue.keys import KEY_COUNT

# One a job. A job is released when it becomes eligible to start: at once, unless it is held,
# depends on another job or has a --begin time.
JOB = np.dtype(
    [
        ("eligible", "f8"),  # as its record says, whether or not that moment has come
        ("release", "f8"),  # these three are NaN until their event is recorded
        ("start", "f8"),
        ("end", "f8"),
        ("size", "f4"),
        ("limit_s", "f4"),
        ("groups", "i4", KEY_COUNT),
        ("place", "i4"),  # in the list of the waiting jobs, or of the running ones
        ("turn", "i4"),  # how many jobs were released before it
    ],
    align=True,
)
_ZERO_AT_FIRST = (
    "waiting",
    "waiting_size",
    "sum_of_releases",  # of the waiting jobs
    "running",
    "running_size",
    "sum_of_planned_ends",  # of the running jobs, each times its size
    "peak_size",  # the most that has run at once, slowly forgotten
    "recent_starts",  # a count that fades
)
UNKNOWN_AT_FIRST = (
    "last_start",
    "last_end",
    "last_wait",  # this and the two means below are on the scale of `log_wait`
    "recent_wait",
    "usual_wait",
    "prompt_share",  # of recent jobs, those that hardly waited
    "recent_run_s",
)
# One for each value of each key.
GROUP = np.dtype([(name, "f8") for name in (*_ZERO_AT_FIRST, *UNKNOWN_AT_FIRST)])
COUNTS = np.dtype([("waiting", "i4"), ("running", "i4"), ("released", "i4")])


class QueueArrays(NamedTuple):
    jobs: NDArray[np.void]
    groups: NDArray[np.void]
    # Job numbers in no order. `counts` says how many of each array are in use.
    waiting: NDArray[np.int32]
    running: NDArray[np.int32]
    counts: NDArray[np.void]  # one record
