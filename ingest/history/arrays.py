"""The history's memory, laid out for compiled code."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

RECENT = 15  # how many of a group's last jobs the features read
NO_JOB = -1
NO_GROUP = 0  # stays empty: the group of a key that has never been seen

# How a run ended. An interruption (preemption, node failure) says nothing about the job.
COMPLETED, TIMED_OUT, OUT_OF_MEMORY, FAILED, INTERRUPTED = range(5)
OUTCOMES = {
    "COMPLETED": COMPLETED,
    "TIMEOUT": TIMED_OUT,
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
    **dict.fromkeys(("PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "REQUEUED", "RESIZING"), INTERRUPTED),
}

# One a job. Moments are NaN until their event is recorded; the rest is read only after `end` is.
RUN = np.dtype(
    [
        ("submit", "f8"),
        ("start", "f8"),
        ("end", "f8"),
        ("attempt", "u8"),  # a hash of its id, submit time and run
        ("log_elapsed", "f4"),
        ("log_limit", "f4"),
        ("log_memory", "f4"),
        ("log_size", "f4"),  # NaN without a size hint
        ("script", "i4"),  # the group of its user and name stem
        ("cpu_efficiency", "f4"),
        ("siblings_at_submit", "i4"),
        ("open_siblings", "i4"),  # waiting or running at its submission, outside its own array
        ("first_of_day", "i4"),  # its user's first job of that day: one day's jobs stand together
        ("completed_before", "i4"),  # links its kind's completed jobs, last ended first
        ("outcome", "i1"),
        ("looked_again", "?"),  # features were kept at its start too
    ],
    align=True,
)
# One for each value of each key.
GROUP = np.dtype(
    [
        ("key_hash", "i8"),
        ("sum_of_starts", "f8"),  # of the running jobs
        ("last_ended", "i4"),
        ("ended", "i4"),
        ("last_completed", "i4"),
        ("completed", "i4"),
        ("longest_completed", "f4"),  # log time, ever
        ("most_memory", "f4"),  # log MB, of any that completed; 0 where none was measured
        ("highest_limit", "f4"),  # log time, of any that completed; inf for no limit
        ("waiting", "i4"),
        ("running", "i4"),
        ("last_submitted", "i4"),
        ("burst", "i4"),  # jobs submitted in the same instant as the last one
        ("before_burst", "i4"),  # the last job submitted before that instant
    ],
    align=True,
)


class HistoryArrays(NamedTuple):
    requests: NDArray[np.float64]  # (jobs, FIELDS)
    group_of: NDArray[np.int32]  # (jobs, keys)
    ended_before: NDArray[np.int32]  # (jobs, keys): links each group's jobs, last ended first
    runs: NDArray[np.void]
    groups: NDArray[np.void]
    # (jobs, features), or no rows where features are not kept
    at_submit: NDArray[np.float32]
    at_start: NDArray[np.float32]


def grown(array: NDArray, rows: int, blank: object = None) -> NDArray:
    """`array` with room for `rows`. Growing by a quarter keeps appends linear in all."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if blank is not None:
        larger[len(array) :] = blank
    return larger
