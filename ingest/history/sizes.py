"""Size hints: an earlier run of a script is read as if it had had this job's size.

Time and memory are each taken to grow as a power of the size, which is fitted to the kind's
recent completed runs. Sizes, times and memory are natural logarithms here.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history import keys
from ingest.history.arrays import NO_JOB, RECENT, HistoryArrays

_STEEPEST_POWER = 4.0  # a steeper fit comes from noise between sizes that are nearly equal
_MOST_SEARCHED = 200  # completed runs, among which those with a hint are looked for
# How far above the largest size the fit is trusted, however narrow or wide the sizes have ranged.
_LEAST_REACH = np.log(1.25)
_MOST_REACH = np.log(4.0)


class Power(NamedTuple):
    within: float  # the sizes that have run
    above: float  # the largest of them


class Scaling(NamedTuple):
    """How to carry a script's runs over to one size. With a NaN size, nothing is scaled."""

    script: int  # the group of the job's user and name stem
    size: float
    smallest: float  # of the sizes that the powers were fitted to
    largest: float
    time_power: Power
    memory_power: Power


@njit(cache=True, nogil=True, error_model="numpy")
def fit_scaling(history: HistoryArrays, groups: NDArray[np.int32], size_hint: float) -> Scaling:
    script = int(groups[keys.BY_STEM])
    flat = Power(0.0, 0.0)
    if not size_hint > 0:
        return Scaling(script, np.nan, np.nan, np.nan, flat, flat)
    size = np.float64(np.float32(np.log(size_hint)))  # as precise as the runs' own
    sizes = np.empty(RECENT)
    times = np.empty(RECENT)
    memories = np.empty(RECENT)
    count = 0
    job = history.groups[groups[keys.BY_KIND]]["last_completed"]
    for _ in range(_MOST_SEARCHED):
        if job == NO_JOB or count == RECENT:
            break
        run = history.runs[job]
        if not np.isnan(run["log_size"]):
            sizes[count] = run["log_size"]
            times[count] = run["log_elapsed"]
            memories[count] = run["log_memory"]
            count += 1
        job = run["completed_before"]
    if not count:
        return Scaling(script, size, np.nan, np.nan, flat, flat)
    sizes = sizes[:count]
    time_power = _power(sizes, times[:count])
    memory_power = _power(sizes, memories[:count])
    return Scaling(script, size, sizes.min(), sizes.max(), time_power, memory_power)


@njit(cache=True, nogil=True, inline="always")
def growth(scaling: Scaling, power: Power, run: np.void) -> float:
    """What to add to an earlier run's log time or log memory; 0 for a run of another script.

    It takes no arrays, since counting references to them would triple the cost of every feature.
    """
    if np.isnan(scaling.largest) or run["script"] != scaling.script or np.isnan(run["log_size"]):
        return 0.0
    return _level(scaling, power, scaling.size) - _level(scaling, power, float(run["log_size"]))


@njit(cache=True, nogil=True)
def is_out_of_reach(scaling: Scaling) -> bool:
    """Whether the size is further above the largest run than the sizes so far can tell."""
    if np.isnan(scaling.size):
        return False
    reach = min(max(scaling.largest - scaling.smallest, _LEAST_REACH), _MOST_REACH)
    return not scaling.size - scaling.largest <= reach


@njit(cache=True, nogil=True)
def _level(scaling: Scaling, power: Power, size: float) -> float:
    """The fitted line, bent to the safe side where no run has tested it.

    Below the smallest size, only half of the fall is trusted, since fixed costs do not shrink.
    """
    within = min(max(size, scaling.smallest), scaling.largest)
    if size > within:
        return power.within * within + power.above * (size - within)
    return power.within * within + min(power.within, 1.0) / 2 * (size - within)


@njit(cache=True, nogil=True)
def _power(sizes: NDArray[np.float64], values: NDArray[np.float64]) -> Power:
    """Fixed costs flatten the slope, so the larger sizes say more of what lies above them."""
    within = _slope(sizes, values)
    larger = sizes >= sizes.mean()
    return Power(within, max(within, _slope(sizes[larger], values[larger]), 1.0))


@njit(cache=True, nogil=True)
def _slope(sizes: NDArray[np.float64], values: NDArray[np.float64]) -> float:
    """The least-squares slope over the known values; 0 where their sizes are all the same."""
    known = ~np.isnan(values)
    sizes = sizes[known]
    if not len(sizes) or sizes.min() == sizes.max():
        return 0.0
    offsets = sizes - sizes.mean()
    slope = (offsets * values[known]).sum() / (offsets**2).sum()
    return min(max(slope, 0.0), _STEEPEST_POWER)
