"""How a release, a start and an end change the queue. Record them in the order of time."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history.arrays import NO_GROUP
from ingest.history.events import START, SUBMIT
from ingest.history.queue.arrays import QueueArrays

RELEASE = SUBMIT  # to the queue, a job arrives when it is released
SHORT_WAIT_S = 60.0  # nobody minds a minute more or less
STARTS_FADE_S = 6 * 3600.0
_PEAK_FADES_S = 180 * 86_400.0
# The weight of the newest job in each mean.
_RECENT = 0.25
_USUAL = 0.04


@njit(cache=True, nogil=True)
def log_wait(wait_s: float) -> float:
    """The scale on which waits are compared. It takes arrays too."""
    return np.log(wait_s + SHORT_WAIT_S)


@njit(cache=True, nogil=True)
def record_queue_events(queue: QueueArrays, events: NDArray[np.void]) -> None:
    jobs = queue.jobs
    groups = queue.groups
    counts = queue.counts[0]
    for event in events:
        job = jobs[event["job"]]
        now = event["moment"]
        if event["kind"] == RELEASE:
            job["release"] = now
            job["turn"] = counts["released"]
            counts["released"] += 1
            counts["waiting"] = _add(jobs, queue.waiting, counts["waiting"], event["job"])
            _count_waiting(groups, job, 1)
            continue
        if np.isnan(job["start"]) and not np.isnan(job["release"]):
            counts["waiting"] = _remove(jobs, queue.waiting, counts["waiting"], event["job"])
            _count_waiting(groups, job, -1)
        if event["kind"] == START:
            job["start"] = now
            counts["running"] = _add(jobs, queue.running, counts["running"], event["job"])
            _note_start(groups, job)
            continue
        job["end"] = now
        if not np.isnan(job["start"]):
            counts["running"] = _remove(jobs, queue.running, counts["running"], event["job"])
            _note_end(groups, job)


@njit(cache=True, nogil=True, inline="always")
def _add(jobs: NDArray[np.void], listed: NDArray[np.int32], count: int, number: int) -> int:
    """Return the list's new length."""
    listed[count] = number
    jobs[number]["place"] = count
    return count + 1


@njit(cache=True, nogil=True, inline="always")
def _remove(jobs: NDArray[np.void], listed: NDArray[np.int32], count: int, number: int) -> int:
    """Fill the job's place with the list's last job, and return the list's new length."""
    place = jobs[number]["place"]
    last = listed[count - 1]
    listed[place] = last
    jobs[last]["place"] = place
    return count - 1


@njit(cache=True, nogil=True, inline="always")
def _count_waiting(groups: NDArray[np.void], job: np.record, change: int) -> None:
    for number in job["groups"]:
        if number != NO_GROUP:
            group = groups[number]
            group["waiting"] += change
            group["waiting_size"] += change * job["size"]
            group["sum_of_releases"] += change * job["release"]


@njit(cache=True, nogil=True, inline="always")
def _count_running(group: np.record, job: np.record, change: int) -> None:
    group["running"] += change
    group["running_size"] += change * job["size"]
    group["sum_of_planned_ends"] += change * job["size"] * (job["start"] + job["limit_s"])


@njit(cache=True, nogil=True, inline="always")
def _note_start(groups: NDArray[np.void], job: np.record) -> None:
    wait_s = job["start"] - job["release"]
    wait = log_wait(wait_s)
    prompt = 1.0 if wait_s < SHORT_WAIT_S else 0.0
    for number in job["groups"]:
        if number == NO_GROUP:
            continue
        group = groups[number]
        _count_running(group, job, 1)
        since_s = job["start"] - group["last_start"]
        if since_s > 0:
            group["recent_starts"] *= np.exp(-since_s / STARTS_FADE_S)
            group["peak_size"] *= np.exp(-since_s / _PEAK_FADES_S)
        group["recent_starts"] += 1
        group["peak_size"] = max(group["peak_size"], group["running_size"])
        group["last_start"] = job["start"]
        group["last_wait"] = wait
        group["recent_wait"] = _moved(group["recent_wait"], wait, _RECENT)
        group["usual_wait"] = _moved(group["usual_wait"], wait, _USUAL)
        group["prompt_share"] = _moved(group["prompt_share"], prompt, _RECENT)


@njit(cache=True, nogil=True, inline="always")
def _note_end(groups: NDArray[np.void], job: np.record) -> None:
    run_s = job["end"] - job["start"]
    for number in job["groups"]:
        if number != NO_GROUP:
            group = groups[number]
            _count_running(group, job, -1)
            group["last_end"] = job["end"]
            group["recent_run_s"] = _moved(group["recent_run_s"], run_s, _RECENT)


@njit(cache=True, nogil=True, inline="always")
def _moved(mean: float, value: float, weight: float) -> float:
    """Return a moving mean with one more value. It begins as NaN."""
    return value if np.isnan(mean) else mean + weight * (value - mean)
