"""The three things that happen to a job. Record them in the order of time."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history.arrays import COMPLETED, INTERRUPTED, NO_GROUP, NO_JOB, HistoryArrays
from ingest.history.features import FEATURE_COUNT, describe_job
from ingest.history.keys import ARRAY_SIZE, BY_KIND, BY_USER, KEY_COUNT

# In one instant: ends, then submissions, then starts, then the ends of what only just began.
END, SUBMIT, START, INSTANT_END = range(4)
EVENT = np.dtype([("moment", "f8"), ("elapsed_s", "f8"), ("job", "i4"), ("kind", "i4")])


@njit(cache=True, nogil=True)
def siblings_ended(history: HistoryArrays, job: int) -> int:
    """Grows whenever a like job of the same user ends."""
    return history.groups[history.group_of[job, BY_KIND]]["ended"]


@njit(cache=True, nogil=True, inline="always")
def _open_siblings(history: HistoryArrays, job: int, now: float) -> int:
    kind = history.groups[history.group_of[job, BY_KIND]]
    last = kind["last_submitted"]
    in_array = history.requests[job, ARRAY_SIZE] > 1
    own_tasks = in_array and last != NO_JOB and history.runs[last]["submit"] == now
    return kind["waiting"] + kind["running"] - own_tasks * kind["burst"]


@njit(cache=True, nogil=True)
def record_submit(history: HistoryArrays, job: int, now: float) -> None:
    history.runs[job]["submit"] = now
    history.runs[job]["siblings_at_submit"] = siblings_ended(history, job)
    history.runs[job]["open_siblings"] = _open_siblings(history, job, now)
    before = history.groups[history.group_of[job, BY_USER]]["last_submitted"]
    same_day = before != NO_JOB and history.runs[before]["submit"] // 86400 == now // 86400
    history.runs[job]["first_of_day"] = history.runs[before]["first_of_day"] if same_day else job
    if len(history.at_submit):
        describe_job(history, job, now, history.at_submit[job])
    for key in range(KEY_COUNT):
        if history.group_of[job, key] == NO_GROUP:
            continue
        group = history.groups[history.group_of[job, key]]
        last = group["last_submitted"]
        group["waiting"] += 1
        if last == NO_JOB or history.runs[last]["submit"] < now:
            group["burst"], group["before_burst"], group["last_submitted"] = 1, last, job
        elif history.runs[last]["submit"] == now:
            group["burst"], group["last_submitted"] = group["burst"] + 1, job


@njit(cache=True, nogil=True)
def record_start(history: HistoryArrays, job: int, now: float) -> None:
    run = history.runs[job]
    if len(history.at_start) and siblings_ended(history, job) > run["siblings_at_submit"]:
        describe_job(history, job, now, history.at_start[job])
        run["looked_again"] = True
    run["start"] = now
    for key in range(KEY_COUNT):
        if history.group_of[job, key] != NO_GROUP:
            group = history.groups[history.group_of[job, key]]
            group["waiting"] -= 1
            group["running"] += 1
            group["sum_of_starts"] += now


@njit(cache=True, nogil=True)
def record_end(history: HistoryArrays, job: int, now: float, elapsed_s: float) -> None:
    """Also for a job that leaves the queue without ever starting."""
    run = history.runs[job]
    run["end"] = now
    started = not np.isnan(run["start"])
    if started:
        run["log_elapsed"] = np.log(max(elapsed_s, 1.0))
    for key in range(KEY_COUNT):
        if history.group_of[job, key] == NO_GROUP:
            continue
        group = history.groups[history.group_of[job, key]]
        if not started:
            group["waiting"] -= 1
            continue
        group["running"] -= 1
        group["sum_of_starts"] -= run["start"]
        if run["outcome"] != INTERRUPTED:
            history.ended_before[job, key], group["last_ended"] = group["last_ended"], job
            group["ended"] += 1
        if run["outcome"] == COMPLETED:
            if key == BY_KIND:
                run["completed_before"] = group["last_completed"]
            group["last_completed"] = job
            group["completed"] += 1
            # Slurm lets a job run a little past its limit.
            within_limit = np.fmin(run["log_elapsed"], run["log_limit"])
            group["longest_completed"] = max(group["longest_completed"], within_limit)
            group["most_memory"] = np.fmax(group["most_memory"], run["log_memory"])
            limit = np.inf if np.isnan(run["log_limit"]) else run["log_limit"]
            group["highest_limit"] = max(group["highest_limit"], limit)


@njit(cache=True, nogil=True)
def record_events(history: HistoryArrays, events: NDArray[np.void]) -> None:
    for event in events:
        if event["kind"] == SUBMIT:
            record_submit(history, event["job"], event["moment"])
        elif event["kind"] == START:
            record_start(history, event["job"], event["moment"])
        else:
            record_end(history, event["job"], event["moment"], event["elapsed_s"])


@njit(cache=True, nogil=True)
def record_watching(
    history: HistoryArrays, events: NDArray[np.void], watched: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Record all, and return the features of the submissions at the ascending places `watched`."""
    features, done = np.empty((len(watched), FEATURE_COUNT), np.float32), 0
    for row, place in enumerate(watched):
        record_events(history, events[done : place + 1])
        describe_job(history, events[place]["job"], events[place]["moment"], features[row])
        done = place + 1
    record_events(history, events[done:])
    return features
