"""What a kind's own real runs demand of any advice, whatever the forest says."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history.arrays import TIMED_OUT
from ingest.history.features import column

FEWEST_RUNS = 3  # that show a habit

_NAMED = column("named")
_LAST = column("kind_last")
_LAST_OUTCOME = column("kind_last_outcome")
_LONGEST_OF_LAST = column("kind_longest")
_REAL_RUNS = column("real_runs")
_REAL_SHORTEST = column("real_shortest")
_REAL_MEDIAN = column("real_median")
_REAL_LONGEST = column("real_longest")
_REAL_LONGEST_THAT_FITS = column("real_longest_that_fits")


@njit(cache=True, nogil=True, inline="always")
def _has_habit(features: NDArray[np.float32]) -> bool:
    """Whether the real runs speak for this job. Without a name, they may be of any script."""
    return features[_NAMED] == 1 and features[_REAL_RUNS] >= FEWEST_RUNS


@njit(cache=True, nogil=True, inline="always")
def took_longer(features: NDArray[np.float32], request_s: float) -> bool:
    """Whether every real run needed more."""
    return _has_habit(features) and features[_REAL_SHORTEST] > np.log(request_s)


@njit(cache=True, nogil=True)
def recent_needs_s(features: NDArray[np.float32]) -> tuple[float, float]:
    """What every option must cover, and what the suggestion must cover; 0 where nothing is known.

    The forest reads a kind's last jobs however they ended. These keep it from advising less than
    the real runs took, and less than a limit that has just proved too short.
    """
    usual_s = np.fmax(np.exp(features[_REAL_MEDIAN]), 0.0)
    longest_s = np.fmax(np.exp(features[_REAL_LONGEST_THAT_FITS]), usual_s)
    if features[_REAL_MEDIAN] > features[_LONGEST_OF_LAST]:  # it sees only crashes and trials
        usual_s = longest_s
    elif not features[_NAMED]:  # those runs may be of any script
        usual_s = 0.0
    if features[_LAST_OUTCOME] == TIMED_OUT:
        usual_s = max(usual_s, np.exp(features[_LAST]))
    return usual_s, max(usual_s, longest_s)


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
    """What a longer limit must cover; 0 where nothing is known."""
    # Without a name, the longest run may be that of quite another script.
    run = features[_REAL_LONGEST] if features[_NAMED] else features[_REAL_MEDIAN]
    return np.fmax(np.exp(run), 0.0)
