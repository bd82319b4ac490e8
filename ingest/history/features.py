"""The features of a request as of a moment. Durations and sizes are natural logarithms."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history import keys
from ingest.history.arrays import COMPLETED, NO_JOB, TIMED_OUT, HistoryArrays

RECENT = 15  # ended jobs read under each key

_OF_REQUEST = (
    "limit", "cpus", "nodes", "gpus", "memory", "array_size", "size_hint", "waited", "hour_utc",
    "partition_label", "user_label", "stem_label", "kind_label", "request_label", "exact_label",
)  # fmt: skip
_OF_GROUP = (
    "ended", "last", "second_last", "third_last", "trend", "median", "shortest", "longest",
    "spread", "last_share", "mean_share", "longest_share", "last_outcome", "failures", "timeouts",
    "since_end", "since_its_submit", "waiting", "running", "running_for", "since_submit",
    "previous",
)  # fmt: skip
# "like" is the closest key that has an ended job. A gap is the first named minus the second.
_OF_LIKE = (
    "key", "last_limit_gap", "median_limit_gap", "longest_limit_gap", "shortest_limit_gap",
    "trend_limit_gap", "last_median_gap", "last_step", "range", "previous_last_gap",
)  # fmt: skip
_OF_USAGE = (
    "last_efficiency", "mean_efficiency", "memories", "last_memory", "most_memory", "mean_memory",
    "memory_spread",
)  # fmt: skip
_CLOSEST_FIRST = (
    keys.BY_EXACT, keys.BY_REQUEST, keys.BY_KIND, keys.BY_LIMIT, keys.BY_STEM, keys.BY_USER,
)  # fmt: skip
_USAGE_KEYS = (keys.BY_USER, keys.BY_STEM, keys.BY_KIND, keys.BY_EXACT)
_LABEL_KEYS = (keys.BY_USER, keys.BY_STEM, keys.BY_KIND, keys.BY_REQUEST, keys.BY_EXACT)
FEATURE_NAMES = (
    *_OF_REQUEST,
    *(f"{key}_{name}" for key in (*keys.KEYS, "like") for name in _OF_GROUP),
    *(f"like_{name}" for name in _OF_LIKE),
    "kind_chained",
    *(f"{list(keys.KEYS)[key]}_{name}" for key in _USAGE_KEYS for name in _OF_USAGE),
    "size_covered_by",
)
FEATURE_COUNT = len(FEATURE_NAMES)
column = FEATURE_NAMES.index
_FIRST_GROUP, _GROUP_WIDTH = len(_OF_REQUEST), len(_OF_GROUP)
_FIRST_LIKE, _CHAINED = column("like_ended"), column("kind_chained")
FIRST_USAGE, _USAGE_WIDTH = _CHAINED + 1, len(_OF_USAGE)
_PROMPTLY_S = 600  # a script resubmits within this time; a person rarely does
_LINKS_OF_A_CHAIN, _TIMEOUTS_ON_PURPOSE = 2, 6
_LABELS = 2**24  # as many whole numbers as a float32 tells apart


@njit(cache=True, nogil=True)
def describe_job(history: HistoryArrays, job: int, now: float, out: NDArray[np.float32]) -> None:
    """Write the features of a job whose submission has been recorded."""
    waited_s = now - history.runs[job]["submit"]
    describe(history, history.requests[job], history.group_of[job], waited_s, now, out)


@njit(cache=True, nogil=True, error_model="numpy")
def describe(
    history: HistoryArrays,
    request: NDArray[np.float64],
    groups: NDArray[np.int32],
    waited_s: float,
    now: float,
    out: NDArray[np.float32],
) -> None:
    """Write the features in the order of FEATURE_NAMES; NaN where there is nothing to go by."""
    out[:] = np.nan
    for place, field in enumerate(range(keys.LIMIT, keys.ARRAY_SIZE + 1)):
        if request[field] > 0:
            out[place] = np.log(request[field])
    out[6], out[7] = np.log1p(request[keys.SIZE_HINT]), _log_age(waited_s)
    out[8], out[9] = now % 86400 // 3600, request[keys.PARTITION] % _LABELS
    for place, key in enumerate(_LABEL_KEYS):
        if history.groups[groups[key]]["ended"]:
            out[10 + place] = history.groups[groups[key]]["key_hash"] % _LABELS
    ordered = np.empty(RECENT, np.float32)
    for key in range(keys.KEY_COUNT):
        first = _FIRST_GROUP + key * _GROUP_WIDTH
        _describe_ended(history, groups[key], key, now, ordered, out[first:])
        _describe_open(history, groups[key], now, out[first + 17 :])
    _describe_like(out)
    out[_CHAINED] = _runs_to_limit_by_design(history, groups[keys.BY_KIND])
    for place, key in enumerate(_USAGE_KEYS):
        _describe_usage(history, groups[key], key, out[FIRST_USAGE + place * _USAGE_WIDTH :])
    if not np.isnan(request[keys.SIZE_HINT]):
        out[-1] = _run_of_next_size(history, groups[keys.BY_STEM], request[keys.SIZE_HINT])


@njit(cache=True, nogil=True, inline="always")
def _log_age(seconds: float) -> np.float32:
    return np.log(np.float32(1 + max(seconds, 0.0)))


@njit(cache=True, nogil=True, inline="always")
def _describe_ended(
    history: HistoryArrays,
    group: int,
    key: int,
    now: float,
    ordered: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    last = job = history.groups[group]["last_ended"]
    count, weight, weights, longest_share = 0, 1.0, 0.0, -np.inf
    trend = steps = share = shares = failures = timeouts = newer = 0.0
    while job != NO_JOB and count < RECENT:
        run = history.runs[job]
        elapsed = run["log_elapsed"]
        if count < 3:
            out[1 + count] = elapsed
        place = count
        while place and ordered[place - 1] > elapsed:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = elapsed
        trend += weight * elapsed
        steps += weight * abs(elapsed - newer) if count else 0
        timeouts += weight * (run["outcome"] == TIMED_OUT)
        failures += weight * (run["outcome"] != TIMED_OUT and run["outcome"] != COMPLETED)
        if not np.isnan(run["log_limit"]):
            share += weight * (elapsed - run["log_limit"])
            shares += weight
            longest_share = max(longest_share, elapsed - run["log_limit"])
        weights += weight
        count, weight, newer = count + 1, weight * 0.75, elapsed
        job = history.ended_before[job, key]
    out[0] = count
    if count:
        run = history.runs[last]
        out[4], out[5] = trend / weights, ordered[count // 2]
        out[6], out[7], out[8] = ordered[0], ordered[count - 1], steps / (weights - 1)
        out[9], out[10] = run["log_elapsed"] - run["log_limit"], share / shares
        out[11] = longest_share if shares else np.nan
        out[12], out[13], out[14] = run["outcome"], failures / weights, timeouts / weights
        out[15], out[16] = _log_age(now - run["end"]), _log_age(now - run["submit"])


@njit(cache=True, nogil=True, inline="always")
def _describe_open(
    history: HistoryArrays, group: int, now: float, out: NDArray[np.float32]
) -> None:
    state = history.groups[group]
    waiting, previous = state["waiting"], state["last_submitted"]
    # The hook sees an array once, before any task exists; so nor may its tasks see each other.
    if previous != NO_JOB and history.runs[previous]["submit"] >= now:
        waiting, previous = waiting - state["burst"], state["before_burst"]
    out[0], out[1] = _log_age(waiting), _log_age(state["running"])
    if state["running"]:
        out[2] = _log_age(now - state["sum_of_starts"] / state["running"])
    if previous != NO_JOB:
        run = history.runs[previous]
        out[3] = _log_age(now - run["submit"])
        if not np.isnan(run["start"]):
            out[4] = _log_age(now - run["start"]) if np.isnan(run["end"]) else run["log_elapsed"]


@njit(cache=True, nogil=True, inline="always")
def _describe_like(out: NDArray[np.float32]) -> None:
    for closeness, key in enumerate(_CLOSEST_FIRST):
        first = _FIRST_GROUP + key * _GROUP_WIDTH
        if out[first]:
            for place in range(_GROUP_WIDTH):
                out[_FIRST_LIKE + place] = out[first + place]
            last, second_last, trend = out[first + 1], out[first + 2], out[first + 4]
            median, shortest, longest = out[first + 5], out[first + 6], out[first + 7]
            gaps = out[_FIRST_LIKE + _GROUP_WIDTH :]
            gaps[0] = closeness
            for place, value in enumerate((last, median, longest, shortest, trend)):
                gaps[1 + place] = value - out[0]
            gaps[6], gaps[7], gaps[8] = last - median, abs(last - second_last), longest - shortest
            gaps[9] = out[first + _GROUP_WIDTH - 1] - last
            break


@njit(cache=True, nogil=True, inline="always")
def _runs_to_limit_by_design(history: HistoryArrays, group: int) -> bool:
    """Most runs time out, one after another, and the next follows at once or is never longer.

    The tasks of an array that all timed out together are no such evidence.
    """
    job, newer = history.groups[group]["last_ended"], NO_JOB
    count = timeouts = in_turn = links = 0
    while job != NO_JOB and count < RECENT:
        run = history.runs[job]
        if run["outcome"] == TIMED_OUT:
            timeouts += 1
            if newer == NO_JOB:
                newer, in_turn = job, 1
            elif history.runs[newer]["start"] >= run["end"]:
                if not history.runs[newer]["log_limit"] > run["log_limit"]:
                    in_turn += 1
                    links += history.runs[newer]["submit"] <= run["end"] + _PROMPTLY_S
                newer = job
        count, job = count + 1, history.ended_before[job, keys.BY_KIND]
    repeated = links >= _LINKS_OF_A_CHAIN or in_turn >= _TIMEOUTS_ON_PURPOSE
    return repeated and 3 * timeouts >= 2 * count


@njit(cache=True, nogil=True, inline="always")
def _describe_usage(history: HistoryArrays, group: int, key: int, out: NDArray[np.float32]) -> None:
    job = history.groups[group]["last_ended"]
    weight, weights, efficiency = 1.0, 0.0, 0.0
    memories, total, squares = 0, 0.0, 0.0
    for _ in range(RECENT):
        if job == NO_JOB:
            break
        run = history.runs[job]
        if not np.isnan(run["cpu_efficiency"]):
            if not weights:
                out[0] = run["cpu_efficiency"]
            efficiency += weight * run["cpu_efficiency"]
            weights, weight = weights + weight, weight * 0.75
        if not np.isnan(run["log_memory"]):
            memory = np.float64(run["log_memory"])
            if not memories:
                out[3] = out[4] = memory
            out[4] = max(out[4], memory)
            memories, total, squares = memories + 1, total + memory, squares + memory**2
        job = history.ended_before[job, key]
    if weights:
        out[1] = efficiency / weights
    if memories:
        out[2], out[5] = memories, total / memories
        out[6] = np.sqrt(max(squares / memories - (total / memories) ** 2, 0.0))


@njit(cache=True, nogil=True, inline="always")
def _run_of_next_size(history: HistoryArrays, group: int, size: float) -> float:
    """The last completed run with the smallest size hint that is no smaller than this; or NaN."""
    job, next_size, elapsed = history.groups[group]["last_ended"], np.inf, np.nan
    for _ in range(RECENT):
        if job == NO_JOB:
            break
        run, its_size = history.runs[job], history.requests[job, keys.SIZE_HINT]
        if run["outcome"] == COMPLETED and size <= its_size < next_size:
            next_size, elapsed = its_size, run["log_elapsed"]
        job = history.ended_before[job, keys.BY_STEM]
    return elapsed
