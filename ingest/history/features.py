"""The features of a request as of a moment. Durations and sizes are natural logarithms.

A job's features are one row of float32, which the kernels here write as a record with named
fields. To add a feature, name it in one of the types below, and assign it where its neighbours
are assigned. Saved models find their features by name.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history import keys
from ingest.history.arrays import COMPLETED, NO_JOB, RECENT, TIMED_OUT, HistoryArrays
from ingest.history.real_runs import REAL_RUNS, cover_every_run, describe_real_runs, sort_in_place
from ingest.history.rows import LABELS, fields, log_age, named
from ingest.history.sizes import Scaling, fit_scaling, growth, is_out_of_reach
from ingest.job_names import Naming

_OF_REQUEST = fields(
    "limit", "cpus", "nodes", "gpus", "memory", "array_size", "size_hint", "waited", "hour_utc",
    "partition_label", "user_label", "stem_label", "kind_label", "request_label", "exact_label",
)  # fmt: skip
# Of the jobs under one key. A share is of the job's own limit.
_OF_GROUP = fields(
    "ended", "last", "second_last", "third_last", "trend", "median", "shortest", "longest",
    "spread", "last_share", "mean_share", "longest_share", "last_outcome", "failures", "timeouts",
    "since_end", "since_its_submit", "waiting", "running", "running_for", "since_submit",
    "previous",
)  # fmt: skip
# "Like" is the closest key that has an ended job. A gap is the first named minus the second.
_OF_LIKE = fields(
    "key", "last_limit_gap", "median_limit_gap", "longest_limit_gap", "shortest_limit_gap",
    "trend_limit_gap", "last_median_gap", "last_step", "range", "previous_last_gap",
)  # fmt: skip
_OF_USAGE = fields(
    "last_efficiency", "mean_efficiency", "memories", "last_memory", "most_memory", "mean_memory",
    "memory_spread",
)  # fmt: skip
# What the advice reads, and no forest does. The same goes for REAL_RUNS.
_FOR_ADVICE = fields(
    "open_siblings", "stem_completed", "named", "size_out_of_reach", "stem_highest_limit",
    "unknown_script",
)  # fmt: skip

_USAGE_KEYS = (keys.BY_USER, keys.BY_STEM, keys.BY_KIND, keys.BY_EXACT)
_CLOSEST_FIRST = (
    keys.BY_EXACT, keys.BY_REQUEST, keys.BY_KIND, keys.BY_LIMIT, keys.BY_STEM, keys.BY_USER,
)  # fmt: skip
_FEATURES = np.dtype(
    [
        ("request", _OF_REQUEST),
        ("groups", _OF_GROUP, keys.KEY_COUNT),
        ("like", _OF_GROUP),
        ("like_gaps", _OF_LIKE),
        ("kind_chained", np.float32),
        ("real", REAL_RUNS),
        ("usage", _OF_USAGE, len(_USAGE_KEYS)),
        ("for_advice", _FOR_ADVICE),
    ]
)

_KEY_NAMES = list(keys.KEYS)
# The columns of a row, in the order of _FEATURES.
FEATURE_NAMES = (
    *named("", _OF_REQUEST),
    *(name for key in _KEY_NAMES for name in named(f"{key}_", _OF_GROUP)),
    *named("like_", _OF_GROUP),
    *named("like_", _OF_LIKE),
    "kind_chained",
    *named("real_", REAL_RUNS),
    *(name for key in _USAGE_KEYS for name in named(f"{_KEY_NAMES[key]}_", _OF_USAGE)),
    *named("", _FOR_ADVICE),
)
FEATURE_COUNT = len(FEATURE_NAMES)
column = FEATURE_NAMES.index


def columns_of(*parts: str) -> NDArray[np.int64]:
    """The columns of some of the parts of a row, such as "request" and "usage"."""
    places = np.arange(FEATURE_COUNT, dtype=np.float32).view(_FEATURES)
    return np.concatenate([places[part].ravel().view(np.float32) for part in parts]).astype(int)


TIME_COLUMNS = columns_of("request", "groups", "like", "like_gaps", "kind_chained")

_OLDER_RUN_WEIGHT = 0.75  # in a mean, beside that of the run after it
_PROMPTLY_S = 600  # a script resubmits within this time; a person rarely does
_LINKS_OF_A_CHAIN = 2
_TIMEOUTS_ON_PURPOSE = 6


@njit(cache=True, nogil=True)
def describe_job(history: HistoryArrays, job: int, now: float, out: NDArray[np.float32]) -> None:
    """Write the features of a job whose submission has been recorded."""
    run = history.runs[job]
    waited_s = now - run["submit"]
    request = history.requests[job]
    describe(history, request, history.group_of[job], run["open_siblings"], waited_s, now, out)


@njit(cache=True, nogil=True, error_model="numpy")
def describe(
    history: HistoryArrays,
    request: NDArray[np.float64],
    groups: NDArray[np.int32],
    open_siblings: int,
    waited_s: float,
    now: float,
    out: NDArray[np.float32],
) -> None:
    """Write the features in the order of FEATURE_NAMES; NaN where there is nothing to go by."""
    out[:] = np.nan
    features = out.view(_FEATURES)[0]
    kind = groups[keys.BY_KIND]
    scaling = fit_scaling(history, groups, request[keys.SIZE_HINT])
    _describe_request(history, request, groups, waited_s, now, features.request)
    times = np.empty(RECENT, np.float32)
    for key in range(keys.KEY_COUNT):
        _describe_ended(history, groups[key], key, scaling, now, times, features.groups[key])
        _describe_open(history, groups[key], now, features.groups[key])
    _describe_like(features)
    features.kind_chained = _runs_to_limit_by_design(history, kind)
    describe_real_runs(history, kind, request[keys.LIMIT], scaling, features.real)
    if request[keys.NAMED] == Naming.BY_FOLDER.value:
        cover_every_run(history.groups[kind], request[keys.LIMIT], features.real)
    for place, key in enumerate(_USAGE_KEYS):
        _describe_usage(history, groups[key], key, scaling, features.usage[place])
    features.for_advice.open_siblings = open_siblings
    script = history.groups[groups[keys.BY_STEM]]
    features.for_advice.stem_completed = script["completed"]
    features.for_advice.stem_highest_limit = script["highest_limit"]
    features.for_advice.named = request[keys.NAMED] > Naming.NAMELESS.value
    features.for_advice.unknown_script = request[keys.NAMED] == Naming.UNKNOWN.value
    features.for_advice.size_out_of_reach = is_out_of_reach(scaling)


@njit(cache=True, nogil=True, inline="always")
def _describe_request(
    history: HistoryArrays,
    request: NDArray[np.float64],
    groups: NDArray[np.int32],
    waited_s: float,
    now: float,
    out: np.record,
) -> None:
    out.limit = _log_amount(request[keys.LIMIT])
    out.cpus = _log_amount(request[keys.CPUS])
    out.nodes = _log_amount(request[keys.NODES])
    out.gpus = _log_amount(request[keys.GPUS])
    out.memory = _log_amount(request[keys.MEMORY])
    out.array_size = _log_amount(request[keys.ARRAY_SIZE])
    out.size_hint = np.log1p(request[keys.SIZE_HINT])
    out.waited = log_age(waited_s)
    out.hour_utc = now % 86400 // 3600
    out.partition_label = request[keys.PARTITION] % LABELS
    out.user_label = _label(history, groups[keys.BY_USER])
    out.stem_label = _label(history, groups[keys.BY_STEM])
    out.kind_label = _label(history, groups[keys.BY_KIND])
    out.request_label = _label(history, groups[keys.BY_REQUEST])
    out.exact_label = _label(history, groups[keys.BY_EXACT])


@njit(cache=True, nogil=True, inline="always")
def _log_amount(amount: float) -> float:
    return np.log(amount) if amount > 0 else np.nan


@njit(cache=True, nogil=True, inline="always")
def _label(history: HistoryArrays, group: int) -> float:
    """A number that names the group, once one of its jobs has ended."""
    if history.groups[group]["ended"]:
        return history.groups[group]["key_hash"] % LABELS
    return np.nan


@njit(cache=True, nogil=True, error_model="numpy")
def _describe_ended(
    history: HistoryArrays,
    group: int,
    key: int,
    scaling: Scaling,
    now: float,
    times: NDArray[np.float32],
    out: np.record,
) -> None:
    """`times` is scratch space for RECENT values."""
    last = job = history.groups[group]["last_ended"]
    count = 0
    weight = 1.0
    longest_share = -np.inf
    weights = trend = steps = share = share_weights = failures = timeouts = 0.0
    while job != NO_JOB and count < RECENT:
        run = history.runs[job]
        times[count] = run["log_elapsed"] + growth(scaling, scaling.time_power, run)
        trend += weight * times[count]
        if count:
            steps += weight * abs(np.float64(times[count]) - times[count - 1])
        if run["outcome"] == TIMED_OUT:
            timeouts += weight
        elif run["outcome"] != COMPLETED:
            failures += weight
        if not np.isnan(run["log_limit"]):
            share += weight * (run["log_elapsed"] - run["log_limit"])
            share_weights += weight
            longest_share = max(longest_share, run["log_elapsed"] - run["log_limit"])
        weights += weight
        weight *= _OLDER_RUN_WEIGHT
        count += 1
        job = history.ended_before[job, key]
    out.ended = count
    if not count:
        return

    out.last = times[0]
    out.second_last = times[1] if count > 1 else np.nan
    out.third_last = times[2] if count > 2 else np.nan
    sort_in_place(times[:count])
    out.trend = trend / weights
    out.median = times[count // 2]
    out.shortest = times[0]
    out.longest = times[count - 1]
    out.spread = steps / (weights - 1)
    run = history.runs[last]
    out.last_share = run["log_elapsed"] - run["log_limit"]
    out.mean_share = share / share_weights
    out.longest_share = longest_share if share_weights else np.nan
    out.last_outcome = run["outcome"]
    out.failures = failures / weights
    out.timeouts = timeouts / weights
    out.since_end = log_age(now - run["end"])
    out.since_its_submit = log_age(now - run["submit"])


@njit(cache=True, nogil=True, inline="always")
def _describe_open(history: HistoryArrays, group: int, now: float, out: np.record) -> None:
    state = history.groups[group]
    waiting = state["waiting"]
    previous = state["last_submitted"]
    # The hook sees an array once, before any task exists; so nor may its tasks see each other.
    if previous != NO_JOB and history.runs[previous]["submit"] >= now:
        waiting -= state["burst"]
        previous = state["before_burst"]
    out.waiting = log_age(waiting)
    out.running = log_age(state["running"])
    if state["running"]:
        out.running_for = log_age(now - state["sum_of_starts"] / state["running"])
    if previous != NO_JOB:
        run = history.runs[previous]
        out.since_submit = log_age(now - run["submit"])
        if not np.isnan(run["start"]):
            is_running = np.isnan(run["end"])
            out.previous = log_age(now - run["start"]) if is_running else run["log_elapsed"]


@njit(cache=True, nogil=True, inline="always")
def _describe_like(features: np.record) -> None:
    for closeness, key in enumerate(_CLOSEST_FIRST):
        like = features.groups[key]
        if like.ended:
            features.like = like
            limit = features.request.limit
            gaps = features.like_gaps
            gaps.key = closeness
            gaps.last_limit_gap = like.last - limit
            gaps.median_limit_gap = like.median - limit
            gaps.longest_limit_gap = like.longest - limit
            gaps.shortest_limit_gap = like.shortest - limit
            gaps.trend_limit_gap = like.trend - limit
            gaps.last_median_gap = like.last - like.median
            gaps.last_step = abs(like.last - like.second_last)
            gaps.range = like.longest - like.shortest
            gaps.previous_last_gap = like.previous - like.last
            break


@njit(cache=True, nogil=True, inline="always")
def _runs_to_limit_by_design(history: HistoryArrays, kind: int) -> bool:
    """Most runs time out, one after another, and the next follows at once or is never longer.

    The tasks of an array that all timed out together are no such evidence.
    """
    job = history.groups[kind]["last_ended"]
    newer = NO_JOB
    count = timeouts = in_turn = links = 0
    while job != NO_JOB and count < RECENT:
        run = history.runs[job]
        if run["outcome"] == TIMED_OUT:
            timeouts += 1
            if newer == NO_JOB:
                newer = job
                in_turn = 1
            elif history.runs[newer]["start"] >= run["end"]:
                if not history.runs[newer]["log_limit"] > run["log_limit"]:
                    in_turn += 1
                    links += history.runs[newer]["submit"] <= run["end"] + _PROMPTLY_S
                newer = job
        count += 1
        job = history.ended_before[job, keys.BY_KIND]
    repeated = links >= _LINKS_OF_A_CHAIN or in_turn >= _TIMEOUTS_ON_PURPOSE
    return repeated and 3 * timeouts >= 2 * count


@njit(cache=True, nogil=True)
def _describe_usage(
    history: HistoryArrays, group: int, key: int, scaling: Scaling, out: np.record
) -> None:
    job = history.groups[group]["last_ended"]
    weight = 1.0
    memories = 0
    weights = efficiency = total = squares = 0.0
    for _ in range(RECENT):
        if job == NO_JOB:
            break
        run = history.runs[job]
        if not np.isnan(run["cpu_efficiency"]):
            if not weights:
                out.last_efficiency = run["cpu_efficiency"]
            efficiency += weight * run["cpu_efficiency"]
            weights += weight
            weight *= _OLDER_RUN_WEIGHT
        if not np.isnan(run["log_memory"]):
            memory = run["log_memory"] + growth(scaling, scaling.memory_power, run)
            if not memories:
                out.last_memory = memory
                out.most_memory = memory
            out.most_memory = max(out.most_memory, memory)
            memories += 1
            total += memory
            squares += memory**2
        job = history.ended_before[job, key]
    if weights:
        out.mean_efficiency = efficiency / weights
    if memories:
        out.memories = memories
        out.mean_memory = total / memories
        out.memory_spread = np.sqrt(max(squares / memories - (total / memories) ** 2, 0.0))
