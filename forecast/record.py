"""A steady job's own record, as one time that its request cannot move.

The forest reads much into a changed request: that it is a trial, or will crash. That is true on
average, but as a ground for priority it would reward users for fiddling with their limits.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from forecast.outlook import SHORTEST_S
from ingest.history.features import column

_ENDED, _MEDIAN, _LONGEST = map(column, ("kind_ended", "kind_median", "kind_longest"))
_RUNS = tuple(
    column(f"kind_{name}")
    for name in ("last", "second_last", "third_last", "trend", "median", "shortest", "longest")
)
_LEAST_RUNS, _MOST_OVER_MEDIAN = 8, math.log(3)
_CRASH_CHANCE, _CRASH_S = 0.03, 60.0  # puts it on the scale of the forest's curves


@njit(cache=True, nogil=True)
def record_s(features: NDArray[np.float32], limit_s: float) -> float:
    """The root of E[T] / E[1/T] over its like jobs' recent runs; 0 without a steady record."""
    if features[_ENDED] < _LEAST_RUNS or features[_LONGEST] - features[_MEDIAN] > _MOST_OVER_MEDIAN:
        return 0.0
    total = urgency = 0.0
    for place in _RUNS:
        run_s = math.exp(features[place])
        run_s = max(limit_s if run_s > limit_s else run_s, SHORTEST_S)
        total += run_s
        urgency += (1 - _CRASH_CHANCE) / run_s + _CRASH_CHANCE / min(run_s, _CRASH_S)
    return math.sqrt(total / urgency)
