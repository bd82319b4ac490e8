"""Memory and CPU efficiency, by attention in a second, small forest that splits on them.

Jobs that run equally long need not use memory alike, so the forest of times would blur both.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.attention import Attended, Forest, attend, blank_forest
from abrsf.readout import nadaraya_watson
from forecast.advice import GROWTH, WORTH_SHORTENING
from ingest.history.arrays import OUT_OF_MEMORY
from ingest.history.features import FIRST_USAGE, column

# Among all the features of run times, the few of usage would seldom be tried.
USAGE_COLUMNS = np.r_[
    : column("user_ended"),
    column("like_ended") : column("kind_chained"),
    FIRST_USAGE : column("open_siblings"),
]
_PAST_EFFICIENCIES = tuple(column(f"{key}_mean_efficiency") for key in ("user", "kind", "exact"))
_KIND = column("kind_memories")
_LAST, _MEAN, _SPREAD = 1, 3, 4  # columns after it
_LAST_OUTCOME = column("kind_last_outcome")
_FEWEST_MEMORIES = 4
_LEAST_SPREAD = 0.03
_RISK_READ = 0.6  # of the promised risk: MaxRSS is sampled, and the weights are estimates
_MARGIN = 1.03
_STEP_MB = 100
_DEVIATIONS = np.linspace(-8, 24, 321)


class UsageArrays(NamedTuple):
    forest: Forest
    efficiencies: NDArray[np.float32]  # less each row's own_efficiency
    deviations: NDArray[np.float32]  # of log memory from its job's memory_scale
    out_of_memory: NDArray[np.bool_]  # the deviation is then a lower bound


def blank_usage() -> UsageArrays:
    nothing = np.empty(0, np.float32)
    return UsageArrays(blank_forest(), nothing, nothing, np.empty(0, bool))


@njit(cache=True, nogil=True)
def own_efficiency(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Half of each estimate is like jobs' own mean, so that a rare habit is not averaged away."""
    means = np.full(len(features), 0.5, np.float32)
    for row in range(len(features)):
        for past in _PAST_EFFICIENCIES:
            if not np.isnan(features[row, past]):
                means[row] = features[row, past]
    return means / np.float32(2)


@njit(cache=True, nogil=True)
def memory_scale(features: NDArray[np.float32]) -> tuple[float, float]:
    """The centre and spread of like jobs' log memory; NaN where there are too few."""
    count = features[_KIND]
    if not count >= _FEWEST_MEMORIES:
        return np.nan, np.nan
    return features[_KIND + _MEAN], (features[_KIND + _SPREAD] + _LEAST_SPREAD) * (1 + 2 / count)


@njit(cache=True, nogil=True)
def memory_deviations(
    features: NDArray[np.float32], log_memory: NDArray[np.float32]
) -> NDArray[np.float32]:
    deviations = np.empty(len(features), np.float32)
    for row in range(len(features)):
        centre, spread = memory_scale(features[row])
        deviations[row] = (log_memory[row] - centre) / spread
    return deviations


@njit(cache=True, nogil=True)
def forecast_usage(
    usage: UsageArrays,
    features: NDArray[np.float32],
    asked_mb: NDArray[np.float64],
    most_mb: NDArray[np.float64],
    risk: float,
    attended: Attended,
) -> NDArray[np.float64]:
    """(jobs, 2): CPU efficiency, and the memory to ask for on each node. NaN: nothing to say."""
    out, own = np.full((len(features), 2), np.nan), own_efficiency(features)
    for job in range(len(features)):
        needed_mb = np.nan
        if len(usage.efficiencies):
            attend(usage.forest, features[job], attended)
            efficiency = own[job] + nadaraya_watson(attended, usage.efficiencies)
            out[job, 0] = np.minimum(np.maximum(efficiency, 0.0), 1.0)
            centre, spread = memory_scale(features[job])
            if not np.isnan(centre):
                deviation = _upper_deviation(usage, attended, _RISK_READ * risk)
                needed_mb = _MARGIN * np.exp(centre + spread * deviation)
        advised_mb = np.minimum(
            _memory_to_ask(features[job], needed_mb, asked_mb[job]), most_mb[job]
        )
        out[job, 1] = np.nan if advised_mb == asked_mb[job] else advised_mb
    return out


@njit(cache=True, nogil=True, error_model="numpy")
def _upper_deviation(usage: UsageArrays, attended: Attended, risk: float) -> float:
    """Kaplan-Meier's quantile, with out-of-memory kills censored; NaN where it is not reached."""
    weights = np.zeros((len(_DEVIATIONS) + 1, 2))
    for tree in range(len(attended.leaves)):
        for entry in range(attended.starts[tree], attended.starts[tree + 1]):
            row = attended.rows[entry]
            if not np.isnan(usage.deviations[row]):
                steps = (usage.deviations[row] - _DEVIATIONS[0]) / (_DEVIATIONS[1] - _DEVIATIONS[0])
                point = int(min(max(np.ceil(steps), 0), len(_DEVIATIONS)))
                weight = attended.tree_weights[tree] * attended.weights[entry]
                weights[point, int(usage.out_of_memory[row])] += weight
    at_risk, surviving = weights.sum(), 1.0
    for point in range(len(_DEVIATIONS)):
        if weights[point, 0]:
            surviving *= 1 - weights[point, 0] / at_risk
            if surviving <= risk:
                return _DEVIATIONS[point]
        at_risk -= weights[point, 0] + weights[point, 1]
    return np.nan


@njit(cache=True, nogil=True)
def _memory_to_ask(features: NDArray[np.float32], needed_mb: float, asked_mb: float) -> float:
    last_mb = np.exp(features[_KIND + _LAST])
    if features[_LAST_OUTCOME] == OUT_OF_MEMORY:
        if asked_mb > 1.05 * last_mb:  # raised already
            return np.nan
        needed_mb = np.fmax(needed_mb, GROWTH * np.rint(last_mb))
    else:
        needed_mb = np.maximum(needed_mb, _MARGIN * last_mb)
        if not np.ceil(needed_mb / _STEP_MB) * _STEP_MB <= WORTH_SHORTENING * asked_mb:
            return np.nan
    return np.ceil(needed_mb / _STEP_MB) * _STEP_MB
