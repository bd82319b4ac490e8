"""Memory and CPU efficiency, by attention in a second, small forest that splits on them.

Jobs that run equally long need not use memory alike, so the forest of times would blur both.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.attention import Attended, Forest, attend, blank_forest
from abrsf.readout import nadaraya_watson
from forecast.limits import GROWTH
from forecast.needed import UNSEEN
from forecast.own_runs import FEWEST_RUNS
from forecast.promise import WORTH_SHORTENING
from ingest.history.features import column, columns_of

# Among all the features of run times, the few of usage would seldom be tried.
USAGE_COLUMNS = columns_of("request", "like", "like_gaps", "usage")
# NaN means that there is nothing to say. Memory is for each node.
USAGE_ADVICE = np.dtype([(name, "f8") for name in ("cpu_efficiency", "cpus", "mem_mb", "mem_risk")])

_SAMPLING_ERROR = 0.03  # of a peak, as a share: Slurm looks at a job's memory only now and then
_RISK_SEEN = 0.6  # the share of the real risk that sampled peaks and estimated weights show
_STEP_MB = 100
_IDLE_EFFICIENCY = 0.4  # below this, fewer cores are suggested
_DEVIATIONS = np.linspace(-8, 24, 321)  # the grid of the memory curve

_PAST_EFFICIENCIES = tuple(column(f"{key}_mean_efficiency") for key in ("user", "kind", "exact"))
_KIND_ENDED = column("kind_ended")
_KIND_EFFICIENCY = column("kind_mean_efficiency")
_CPUS = column("cpus")
_STEM_COMPLETED = column("stem_completed")
_REAL_RUNS = column("real_runs")
_KILLED_AT = column("real_out_of_memory_at")
_MEMORIES = column("kind_memories")
_MOST_MEMORY = column("kind_most_memory")
_MEAN_MEMORY = column("kind_mean_memory")
_MEMORY_SPREAD = column("kind_memory_spread")
_REAL_MOST_MEMORY = column("real_most_memory")


class UsageArrays(NamedTuple):
    forest: Forest
    efficiencies: NDArray[np.float32]  # less each row's own_efficiency
    deviations: NDArray[np.float32]  # of log memory from its job's memory_scale
    out_of_memory: NDArray[np.bool_]  # the deviation is then a lower bound


def blank_usage() -> UsageArrays:
    nothing = np.empty(0, np.float32)
    return UsageArrays(blank_forest(), nothing, nothing, np.empty(0, bool))


@njit(cache=True, nogil=True)
def own_efficiency(features: NDArray[np.float32]) -> float:
    """Half of each estimate is like jobs' own mean, so that a rare habit is not averaged away."""
    mean = 0.5
    for past in _PAST_EFFICIENCIES:
        if not np.isnan(features[past]):
            mean = features[past]
    return mean / 2


@njit(cache=True, nogil=True)
def memory_scale(features: NDArray[np.float32]) -> tuple[float, float]:
    """The centre and spread of like jobs' log memory; NaN where there are too few."""
    count = features[_MEMORIES]
    if not count > FEWEST_RUNS:
        return np.nan, np.nan
    return features[_MEAN_MEMORY], (features[_MEMORY_SPREAD] + _SAMPLING_ERROR) * (1 + 2 / count)


@njit(cache=True, nogil=True)
def usage_targets(
    features: NDArray[np.float32], efficiencies: NDArray[np.float32], memories: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Training rows' CPU efficiencies and log memories, as UsageArrays keeps them."""
    rests = np.empty(len(features), np.float32)
    deviations = np.empty(len(features), np.float32)
    for row in range(len(features)):
        centre, spread = memory_scale(features[row])
        rests[row] = efficiencies[row] - own_efficiency(features[row])
        deviations[row] = (memories[row] - centre) / spread
    return rests, deviations


@njit(cache=True, nogil=True)
def advise_usage(
    usage: UsageArrays,
    features: NDArray[np.float32],
    asked_mb: float,
    most_mb: float,
    risk: float,
    attended: Attended,
    out: np.record,
) -> None:
    """Fill one USAGE_ADVICE record, which comes with NaN in every field."""
    surviving = np.ones(len(_DEVIATIONS))
    if len(usage.efficiencies):
        attend(usage.forest, features, attended)
        efficiency = own_efficiency(features) + nadaraya_watson(attended, usage.efficiencies)
        out.cpu_efficiency = np.minimum(np.maximum(efficiency, 0.0), 1.0)
        write_memory_curve(usage, attended, surviving)
        surviving = np.minimum(surviving / _RISK_SEEN, 1)
    cpus = np.rint(np.exp(features[_CPUS]))
    # Other jobs' efficiency is no ground for telling this one to give up cores.
    is_measured = not np.isnan(features[_KIND_EFFICIENCY])
    if features[_KIND_ENDED] and not is_measured:
        out.cpu_efficiency = np.nan
    if features[_STEM_COMPLETED] and is_measured and out.cpu_efficiency <= _IDLE_EFFICIENCY:
        enough = max(np.ceil(GROWTH * cpus * out.cpu_efficiency), 1)
        out.cpus = enough if enough < cpus else np.nan

    centre, spread = memory_scale(features)
    needed_mb = np.nan
    if surviving[-1] <= risk:
        needed_mb = np.exp(centre + spread * _DEVIATIONS[np.argmax(surviving <= risk)])
    advised_mb = np.minimum(_memory_to_ask(features, needed_mb, asked_mb), most_mb)
    if np.isnan(advised_mb) or advised_mb == asked_mb:
        return
    out.mem_mb = advised_mb
    # The peak that killed a job is not known, and so nor is the risk of asking for more.
    if np.isnan(features[_KILLED_AT]):
        deviation = (np.log(advised_mb / (1 + _SAMPLING_ERROR)) - centre) / spread
        points_within = np.searchsorted(_DEVIATIONS, deviation + UNSEEN)
        out.mem_risk = max(surviving[max(points_within - 1, 0)], UNSEEN)


@njit(cache=True, nogil=True, error_model="numpy")
def write_memory_curve(usage: UsageArrays, attended: Attended, out: NDArray[np.float64]) -> None:
    """Kaplan-Meier's chance of passing each of _DEVIATIONS, with out-of-memory kills censored."""
    peaks = np.zeros(len(_DEVIATIONS) + 1)
    kills = np.zeros(len(_DEVIATIONS) + 1)
    step = _DEVIATIONS[1] - _DEVIATIONS[0]
    for tree in range(len(attended.leaves)):
        for entry in range(attended.starts[tree], attended.starts[tree + 1]):
            row = attended.rows[entry]
            if not np.isnan(usage.deviations[row]):
                steps = np.ceil((usage.deviations[row] - _DEVIATIONS[0]) / step)
                point = int(min(max(steps, 0), len(_DEVIATIONS)))
                weight = attended.tree_weights[tree] * attended.weights[entry]
                if usage.out_of_memory[row]:
                    kills[point] += weight
                else:
                    peaks[point] += weight
    at_risk = peaks.sum() + kills.sum()
    surviving = 1.0
    for point in range(len(_DEVIATIONS)):
        if peaks[point]:
            surviving *= 1 - peaks[point] / at_risk
        out[point] = surviving
        at_risk -= peaks[point] + kills[point]


@njit(cache=True, nogil=True)
def _memory_to_ask(features: NDArray[np.float32], needed_mb: float, asked_mb: float) -> float:
    """More after a kill, or less where that is worth it; otherwise NaN."""
    killed_mb = np.rint(np.exp(features[_KILLED_AT]))
    seen_mb = np.exp(np.fmax(features[_MOST_MEMORY], features[_REAL_MOST_MEMORY]))
    if killed_mb > 0:
        if WORTH_SHORTENING * asked_mb > killed_mb:  # its owner has raised it already
            return np.nan
        wanted_mb = np.fmax((1 + _SAMPLING_ERROR) * seen_mb, GROWTH * killed_mb)
        return np.ceil(np.fmax(needed_mb, wanted_mb) / _STEP_MB) * _STEP_MB
    if features[_REAL_RUNS] < FEWEST_RUNS:
        return np.nan
    wanted_mb = (1 + _SAMPLING_ERROR) * np.maximum(needed_mb, seen_mb)
    wanted_mb = np.ceil(wanted_mb / _STEP_MB) * _STEP_MB
    return wanted_mb if wanted_mb <= WORTH_SHORTENING * asked_mb else np.nan
