"""What a kind's own real runs demand of any advice, whatever the forest says.

Where jobs have no names, one kind may mix many scripts, so its runs demand less.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history.features import column

FEWEST_RUNS = 3  # that show a habit
_MOST = 0.75  # of the real runs
_LONGEST_TRIAL_S = 3600  # as partitions for debugging allow
_TRIAL_SHARE = 0.25  # of the limit that is asked for now

_NAMED = column("named")
_STEM_COMPLETED = column("stem_completed")
_STEM_HIGHEST_LIMIT = column("stem_highest_limit")
_TIMED_OUT_AT = column("real_timed_out_at")
_REAL_RUNS_TOO_LONG = column("real_runs_too_long")
_LONGEST_OF_LAST = column("kind_longest")
_REAL_RUNS = column("real_runs")
_REAL_SHORTEST = column("real_shortest")
_REAL_MEDIAN = column("real_median")
_REAL_LONGEST = column("real_longest")
_REAL_LONGEST_THAT_FITS = column("real_longest_that_fits")


@njit(cache=True, nogil=True, inline="always")
def _has_habit(features: NDArray[np.float32]) -> bool:
    return features[_NAMED] == 1 and features[_REAL_RUNS] >= FEWEST_RUNS


@njit(cache=True, nogil=True, inline="always")
def shortest_run_s(features: NDArray[np.float32]) -> float:
    """0 unless the real runs show a habit."""
    return np.exp(features[_REAL_SHORTEST]) if _has_habit(features) else 0.0


@njit(cache=True, nogil=True, inline="always")
def risk_by_record(features: NDArray[np.float32]) -> float:
    """The chance of a timeout where most real runs needed more than the request, and otherwise 0.

    The forest would take such a job for a trial. This is Laplace's rule of succession.
    """
    too_long = features[_REAL_RUNS_TOO_LONG]
    runs = features[_REAL_RUNS]
    if features[_NAMED] and too_long >= max(_MOST * runs, 2):
        return (too_long + 1) / (runs + 2)
    return 0.0


@njit(cache=True, nogil=True, inline="always")
def has_had_only_trials(features: NDArray[np.float32], request_s: float) -> bool:
    """Whether its script has completed only under limits that are short, and far below this one."""
    highest_s = np.rint(np.exp(features[_STEM_HIGHEST_LIMIT]))
    is_short = highest_s <= min(_LONGEST_TRIAL_S, _TRIAL_SHARE * request_s)
    return features[_NAMED] == 1 and features[_STEM_COMPLETED] > 0 and is_short


@njit(cache=True, nogil=True, inline="always")
def timed_out_s(features: NDArray[np.float32]) -> float:
    """The longest timeout since the last real run, or 0."""
    return np.fmax(np.exp(features[_TIMED_OUT_AT]), 0.0)


@njit(cache=True, nogil=True, inline="always")
def has_outgrown_its_runs(features: NDArray[np.float32]) -> bool:
    """Whether it has since timed out later than any real run ended. Its need is then unknown."""
    is_explained = features[_REAL_LONGEST] > features[_TIMED_OUT_AT]
    return features[_NAMED] == 1 and timed_out_s(features) > 0 and not is_explained


@njit(cache=True, nogil=True)
def recent_needs_s(features: NDArray[np.float32]) -> tuple[float, float]:
    """What every option must cover, and what the suggestion must cover; 0 where nothing is known.

    The forest reads a kind's last jobs however they ended. These keep it from advising less than
    the real runs took, and less than a limit that has since proved too short.
    """
    usual_s = np.fmax(np.exp(features[_REAL_MEDIAN]), 0.0)
    longest_s = np.fmax(np.exp(features[_REAL_LONGEST_THAT_FITS]), usual_s)
    if features[_REAL_MEDIAN] > features[_LONGEST_OF_LAST]:  # it sees only crashes and trials
        usual_s = longest_s
    elif not features[_NAMED]:  # those runs may be of any script
        usual_s = 0.0
    return max(usual_s, timed_out_s(features)), max(longest_s, timed_out_s(features))


@njit(cache=True, nogil=True, inline="always")
def with_room_s(features: NDArray[np.float32], longest_run_s: float) -> float:
    """The fewer and the more varied a script's runs, the further the next may pass the longest.

    A pasted limit stays in its script. Without this room, a few lucky runs would lower it for good.
    """
    if not features[_NAMED]:
        return longest_run_s
    spread = np.fmax(longest_run_s / np.exp(features[_REAL_MEDIAN]), 1.0)
    return longest_run_s * (1 + spread * FEWEST_RUNS / max(features[_REAL_RUNS], FEWEST_RUNS))


@njit(cache=True, nogil=True)
def typical_run_s(features: NDArray[np.float32], median_s: float) -> float:
    """The median of the real runs, or else the forest's, within what those took."""
    if _has_habit(features) or features[_REAL_MEDIAN] > features[_LONGEST_OF_LAST]:
        return np.exp(features[_REAL_MEDIAN])
    if median_s == np.inf:
        return np.nan
    within_s = np.fmax(median_s, np.exp(features[_REAL_SHORTEST]))
    return np.fmin(within_s, np.exp(features[_REAL_LONGEST]))


@njit(cache=True, nogil=True)
def longest_to_cover_s(features: NDArray[np.float32]) -> float:
    """The run that a longer limit must cover; 0 where nothing is known."""
    run = features[_REAL_LONGEST] if features[_NAMED] else features[_REAL_MEDIAN]
    return np.fmax(np.exp(run), 0.0)
