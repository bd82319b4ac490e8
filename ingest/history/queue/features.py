"""The features of a job's wait as of a moment. Durations, counts and sizes are logarithms.

As in `ingest.history.features`, a row is written as a record, and models find features by name.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history import keys as request_keys
from ingest.history.arrays import NO_GROUP
from ingest.history.queue import keys
from ingest.history.queue.arrays import QueueArrays
from ingest.history.queue.events import STARTS_FADE_S, record_queue_events
from ingest.history.rows import LABELS, fields, log_age, named

_OF_REQUEST = fields(
    "limit", "width", "area", "nodes", "memory_share", "waited", "hour_utc", "weekday_utc",
    "partition_label", "qos_label", "user_label",
)  # fmt: skip
# Of the jobs under one key. Room is measured against the most that the group has run at once.
_OF_GROUP = fields(
    "waiting", "waiting_size", "waiting_for", "running_size", "planned_left", "load", "room",
    "since_start", "since_end", "last_wait", "recent_wait", "usual_wait", "prompt_share",
    "recent_run", "drain_by_runs", "drain_by_starts",
)  # fmt: skip
# Of the jobs in a pool or a partition that were released earlier, and still wait. An easier job is
# no larger and no longer than this one: while it waits, this one will probably wait too.
_OF_AHEAD = fields(
    "ahead", "own_ahead", "longest_wait", "own_longest_wait", "easier", "easier_longest_wait",
    "easier_shortest_wait", "smaller_longest_wait", "smaller_area",
)  # fmt: skip
# When there would be room if the running jobs reached their limits: for this job, for it and all
# those ahead, and for the largest of those. Backfill must end this job before the last of these.
_OF_PLAN = fields("room_in", "room_for_all_in", "room_for_largest_in", "gap", "own_next_end")

_SCOPES = (keys.BY_POOL, keys.BY_PARTITION)
_FEATURES = np.dtype(
    [
        ("request", _OF_REQUEST),
        ("groups", _OF_GROUP, keys.KEY_COUNT),
        ("ahead", _OF_AHEAD, len(_SCOPES)),
        ("plan", _OF_PLAN, len(_SCOPES)),
    ]
)
_KEY_NAMES = list(keys.KEYS)
QUEUE_FEATURE_NAMES = (
    *named("", _OF_REQUEST),
    *(name for key in _KEY_NAMES for name in named(f"{key}_", _OF_GROUP)),
    *(name for key in _SCOPES for name in named(f"{_KEY_NAMES[key]}_", _OF_AHEAD)),
    *(name for key in _SCOPES for name in named(f"{_KEY_NAMES[key]}_", _OF_PLAN)),
)
QUEUE_FEATURE_COUNT = len(QUEUE_FEATURE_NAMES)
queue_column = QUEUE_FEATURE_NAMES.index

# A job is described just before the event at `place` is recorded.
LOOK = np.dtype([("moment", "f8"), ("job", "i4"), ("place", "i4")])

_MOST_READ = 256  # of a longer list of jobs, only every nth is read
_PLAN_STEPS_A_LOG = 4
_PLAN_STEPS = 72  # which reaches two years


@njit(cache=True, nogil=True)
def record_and_describe(
    queue: QueueArrays,
    events: NDArray[np.void],
    requests: NDArray[np.float64],
    looks: NDArray[np.void],
) -> NDArray[np.float32]:
    """Record all events, and return a row for each look. Looks must ascend by place."""
    features = np.empty((len(looks), QUEUE_FEATURE_COUNT), np.float32)
    done = 0
    for row, look in enumerate(looks):
        record_queue_events(queue, events[done : look["place"]])
        done = look["place"]
        number = look["job"]
        describe_wait(queue, queue.jobs[number], requests[number], look["moment"], features[row])
    record_queue_events(queue, events[done:])
    return features


@njit(cache=True, nogil=True)
def describe_waits(
    queue: QueueArrays, jobs: NDArray[np.void], requests: NDArray[np.float64], now: float
) -> NDArray[np.float32]:
    """Return a row for each of these JOB records, which need not be among the queue's own."""
    features = np.empty((len(jobs), QUEUE_FEATURE_COUNT), np.float32)
    for row in range(len(jobs)):
        describe_wait(queue, jobs[row], requests[row], now, features[row])
    return features


@njit(cache=True, nogil=True, error_model="numpy")
def describe_wait(
    queue: QueueArrays,
    job: np.record,
    request: NDArray[np.float64],
    now: float,
    out: NDArray[np.float32],
) -> None:
    """Write one row. A job that has not been released is described as if it were released now."""
    out[:] = np.nan
    features = out.view(_FEATURES)[0]
    _describe_request(job, request, now, features.request)
    for key, group in enumerate(job["groups"]):
        if group != NO_GROUP:
            _describe_group(queue.groups[group], job, now, features.groups[key])
    for scope, key in enumerate(_SCOPES):
        if job["groups"][key] != NO_GROUP:
            ahead = _describe_ahead(queue, job, key, now, features.ahead[scope])
            _describe_plan(queue, job, key, *ahead, now, features.plan[scope])


@njit(cache=True, nogil=True, inline="always")
def _describe_request(
    job: np.record, request: NDArray[np.float64], now: float, out: np.record
) -> None:
    out.limit = np.log(job["limit_s"])
    out.width = np.log(job["size"])
    out.area = out.limit + out.width
    out.nodes = np.log1p(request[request_keys.NODES])
    out.memory_share = np.log1p(request[request_keys.MEMORY] / job["size"])
    out.waited = 0 if np.isnan(job["release"]) else log_age(now - job["release"])
    out.hour_utc = now % 86_400 / 3600
    out.weekday_utc = (now // 86_400 + 3) % 7  # the epoch began on a Thursday
    out.partition_label = request[request_keys.PARTITION] % LABELS
    out.qos_label = request[request_keys.QOS] % LABELS
    out.user_label = request[request_keys.USER] % LABELS


@njit(cache=True, nogil=True, error_model="numpy")
def _describe_group(group: np.record, job: np.record, now: float, out: np.record) -> None:
    size = job["size"]
    running_size = group["running_size"]
    out.waiting = log_age(group["waiting"])
    out.waiting_size = log_age(group["waiting_size"])
    if group["waiting"]:
        out.waiting_for = log_age(now - group["sum_of_releases"] / group["waiting"])
    out.running_size = log_age(running_size)
    if group["running"]:
        out.planned_left = log_age(group["sum_of_planned_ends"] / running_size - now)
    if np.isnan(group["last_start"]):
        return

    out.load = (running_size + size) / group["peak_size"]
    out.room = (group["peak_size"] - running_size) / size
    since_start_s = max(now - group["last_start"], 0)
    out.since_start = log_age(since_start_s)
    out.last_wait = group["last_wait"]
    out.recent_wait = group["recent_wait"]
    out.usual_wait = group["usual_wait"]
    out.prompt_share = group["prompt_share"]
    # A drain is how long the group's waiting jobs would take to start, at its recent pace.
    starts = group["recent_starts"] * np.exp(-since_start_s / STARTS_FADE_S)
    out.drain_by_starts = log_age((group["waiting"] + 1) * STARTS_FADE_S / max(starts, 0.1))
    if np.isnan(group["last_end"]):
        return

    out.since_end = log_age(now - group["last_end"])
    out.recent_run = log_age(group["recent_run_s"])
    rounds = (group["waiting_size"] + size) / max(running_size, size)
    out.drain_by_runs = log_age(group["recent_run_s"] * rounds)


@njit(cache=True, nogil=True, error_model="numpy")
def _describe_ahead(
    queue: QueueArrays, job: np.record, key: int, now: float, out: np.record
) -> tuple[float, float]:
    """Return the total size of the jobs ahead, and the size of the largest."""
    jobs = queue.jobs
    counts = queue.counts[0]
    turn = counts["released"] if np.isnan(job["release"]) else job["turn"]
    step = counts["waiting"] // _MOST_READ + 1
    ahead = own = easier = 0
    total_size = largest_size = smaller_area = 0.0
    longest_s = own_longest_s = smaller_longest_s = easier_longest_s = easier_shortest_s = np.nan
    for number in queue.waiting[: counts["waiting"] : step]:
        other = jobs[number]
        if other["groups"][key] != job["groups"][key] or other["turn"] >= turn:
            continue
        waited_s = max(now - other["release"], 0)
        ahead += step
        total_size += step * other["size"]
        largest_size = max(largest_size, other["size"])
        longest_s = np.fmax(longest_s, waited_s)
        if other["groups"][keys.BY_USER] == job["groups"][keys.BY_USER]:
            own += step
            own_longest_s = np.fmax(own_longest_s, waited_s)
        if other["size"] > job["size"]:
            continue
        smaller_area += step * other["size"] * other["limit_s"]
        smaller_longest_s = np.fmax(smaller_longest_s, waited_s)
        # The scheduler has not yet looked at a job of this very second.
        if other["limit_s"] <= job["limit_s"] and waited_s > 0:
            easier += step
            easier_longest_s = np.fmax(easier_longest_s, waited_s)
            easier_shortest_s = np.fmin(easier_shortest_s, waited_s)
    out.ahead = log_age(ahead)
    out.own_ahead = log_age(own)
    out.longest_wait = np.log1p(longest_s)
    out.own_longest_wait = np.log1p(own_longest_s)
    out.easier = log_age(easier)
    out.easier_longest_wait = np.log1p(easier_longest_s)
    out.easier_shortest_wait = np.log1p(easier_shortest_s)
    out.smaller_longest_wait = np.log1p(smaller_longest_s)
    out.smaller_area = log_age(smaller_area)
    return total_size, largest_size


@njit(cache=True, nogil=True, error_model="numpy")
def _describe_plan(
    queue: QueueArrays,
    job: np.record,
    key: int,
    size_ahead: float,
    largest_ahead: float,
    now: float,
    out: np.record,
) -> None:
    jobs = queue.jobs
    running = queue.counts[0]["running"]
    step = running // _MOST_READ + 1
    freed = np.zeros(_PLAN_STEPS, np.float32)  # by the logarithm of the time from now
    own_next_s = np.nan
    for number in queue.running[:running:step]:
        other = jobs[number]
        if other["groups"][key] == job["groups"][key]:
            left_s = other["start"] + other["limit_s"] - now
            plan_step = min(int(log_age(left_s) * _PLAN_STEPS_A_LOG), _PLAN_STEPS - 1)
            freed[plan_step] += step * other["size"]
            if other["groups"][keys.BY_USER] == job["groups"][keys.BY_USER]:
                own_next_s = np.fmin(own_next_s, max(left_s, 0))
    group = queue.groups[job["groups"][key]]
    free = group["peak_size"] - group["running_size"]
    out.room_in = _time_until_freed(freed, job["size"] - free)
    out.room_for_all_in = _time_until_freed(freed, job["size"] + size_ahead - free)
    if largest_ahead:
        out.room_for_largest_in = _time_until_freed(freed, largest_ahead - free)
        out.gap = out.room_for_largest_in - np.log(job["limit_s"])
    out.own_next_end = np.log1p(own_next_s)


@njit(cache=True, nogil=True, inline="always")
def _time_until_freed(freed: NDArray[np.float32], needed: float) -> float:
    """Return the logarithm of the time by which so much will be free, or the plan's end."""
    steps = 0
    while needed > 0 and steps < len(freed):
        needed -= freed[steps]
        steps += 1
    return steps / _PLAN_STEPS_A_LOG
