"""A kind's real runs: those that completed, under a limit that would have allowed a full run.

Crashes, cancellations and short trials take no place among them, and so never push one out.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history.arrays import COMPLETED, NO_JOB, OUT_OF_MEMORY, RECENT, TIMED_OUT, HistoryArrays
from ingest.history.keys import BY_KIND, LIMIT
from ingest.history.sizes import Scaling, growth

# Times and memory are natural logarithms, and NaN where there is no such run.
REAL_RUNS = np.dtype(
    [
        ("runs", "f4"),  # at most RECENT, which are the runs behind `shortest` and `median`
        ("runs_too_long", "f4"),  # of those, the ones above the limit that is asked for now
        ("shortest", "f4"),
        ("median", "f4"),
        ("longest", "f4"),
        ("longest_that_fits", "f4"),  # within the limit that is asked for now
        ("most_memory", "f4"),
        # The most that any job was killed at since the last real run.
        ("timed_out_at", "f4"),
        ("out_of_memory_at", "f4"),
    ]
)
# A limit that is nearly right should be cut only on long evidence. Otherwise every lucky stretch
# would lower it for a user who follows the advice, and nothing would raise it again.
_RUNS_UNDER_A_TIGHT_LIMIT = 100
_TIGHT = np.log(0.5)  # a run has used this share of the limit
_MOST_SEARCHED = 2000  # runs, which bounds the time of one forecast


@njit(cache=True, nogil=True)
def describe_real_runs(
    history: HistoryArrays, kind: int, limit_s: float, scaling: Scaling, out: np.void
) -> None:
    """Fill one REAL_RUNS record, which comes as all NaN. `limit_s` is NaN for no limit."""
    limit = np.float32(np.inf if np.isnan(limit_s) else np.log(limit_s))
    full_run = min(limit, history.groups[kind]["longest_completed"])
    recent = np.empty(RECENT, np.float32)
    count = 0
    longest = -np.inf
    longest_that_fits = -np.inf
    job = history.groups[kind]["last_completed"]
    for _ in range(_MOST_SEARCHED):
        is_tight = longest_that_fits > limit + _TIGHT
        if job == NO_JOB or count >= (_RUNS_UNDER_A_TIGHT_LIMIT if is_tight else RECENT):
            break
        run = history.runs[job]
        elapsed = run["log_elapsed"] + growth(scaling, scaling.time_power, run)
        longest = max(longest, elapsed)
        if elapsed <= limit:
            longest_that_fits = max(longest_that_fits, elapsed)
        memory = run["log_memory"] + growth(scaling, scaling.memory_power, run)
        if count < RECENT:
            out["most_memory"] = np.fmax(out["most_memory"], memory)
        is_trial = run["log_limit"] < full_run
        if not is_trial:
            if count < RECENT:
                recent[count] = elapsed
            count += 1
        job = run["completed_before"]

    recent = recent[: min(count, RECENT)]
    out["runs"] = len(recent)
    out["runs_too_long"] = (recent > limit).sum()
    if count:
        sort_in_place(recent)
        out["shortest"] = recent[0]
        out["median"] = recent[(len(recent) - 1) // 2]
    if np.isfinite(longest):
        out["longest"] = longest
    if np.isfinite(longest_that_fits):
        out["longest_that_fits"] = longest_that_fits
    _describe_kills(history, kind, full_run, scaling, out)


@njit(cache=True, nogil=True, inline="always")
def cover_every_run(kind: np.void, limit_s: float, out: np.void) -> None:
    """Widen a REAL_RUNS record to all of a kind's runs, where those may be of several commands.

    The last few runs then say nothing about which of them comes next.
    """
    if kind["completed"] and not kind["longest_completed"] > np.float32(np.log(limit_s)):
        out["longest"] = np.fmax(out["longest"], kind["longest_completed"])
        out["longest_that_fits"] = np.fmax(out["longest_that_fits"], kind["longest_completed"])
    if kind["most_memory"]:
        out["most_memory"] = np.fmax(out["most_memory"], kind["most_memory"])


@njit(cache=True, nogil=True)
def _describe_kills(
    history: HistoryArrays, kind: int, full_run: float, scaling: Scaling, out: np.void
) -> None:
    job = history.groups[kind]["last_ended"]
    for _ in range(_MOST_SEARCHED):
        if job == NO_JOB:
            break
        run = history.runs[job]
        if run["outcome"] == COMPLETED and not run["log_limit"] < full_run:
            break
        memory = run["log_memory"] + growth(scaling, scaling.memory_power, run)
        out["most_memory"] = np.fmax(out["most_memory"], memory)
        if run["outcome"] == OUT_OF_MEMORY:
            out["out_of_memory_at"] = np.fmax(out["out_of_memory_at"], memory)
        if run["outcome"] == TIMED_OUT:
            elapsed = run["log_elapsed"] + growth(scaling, scaling.time_power, run)
            out["timed_out_at"] = np.fmax(out["timed_out_at"], elapsed)
        job = history.ended_before[job, BY_KIND]


@njit(cache=True, nogil=True)
def usual_limit_s(history: HistoryArrays, kind: int, otherwise: int) -> float:
    """The limit of the kind's last real run, or else of job `otherwise`. NaN if it had none."""
    job = history.groups[kind]["last_completed"]
    while job != NO_JOB:
        run = history.runs[job]
        if not run["log_limit"] < history.groups[kind]["longest_completed"]:
            return history.requests[job, LIMIT]
        job = run["completed_before"]
    return history.requests[otherwise, LIMIT]


@njit(cache=True, nogil=True, inline="always")
def sort_in_place(values: NDArray[np.float32]) -> None:
    """An insertion sort, which for so few values is several times as fast as numba's own."""
    for count in range(1, len(values)):
        value = values[count]
        place = count
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
