"""From a job's features to its held curve, compiled: the service and the replay both call this."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.asymmetric import combine
from abrsf.attention import Attended, Forest, attend, blank_forest, new_attended
from abrsf.readout import split_restricted_mean
from forecast.anchors import ANCHORS, ROW, write_anchors
from forecast.outlook import ARFBE, ARFWT, PERCENTILES, RECORD
from forecast.record import record_s
from ingest.history.arrays import COMPLETED, TIMED_OUT

LONGEST_S = float(np.exp(16))  # 103 days: the end of the grid of times
POINTS = 512
POINTS_A_LOG = np.float32(POINTS / 16)
# The grid's columns: the chance of ending there, that times the seconds, and the parts of that
# chance in which the job completes, and in which it fails or is cancelled.
_HELD, _HELD_SECONDS, COMPLETING, FAILING = range(4)
_NO_FORECAST_S = 86_400.0  # for a job with neither a model nor a limit


class ModelArrays(NamedTuple):
    forest: Forest
    rows: NDArray[np.void]  # of dtype anchors.ROW
    asymmetric_weights: NDArray[np.float64]  # W of ARFWT, and of ARFBE


class Workspace(NamedTuple):
    """One thread's scratch space, which holds the curves of the last job that it spread."""

    attended: Attended
    times: NDArray[np.float32]  # of each attended entry, carried over to this job
    grid: NDArray[np.float32]  # (POINTS, 4) weights by log time
    anchors: NDArray[np.float32]  # (2, ANCHORS) log seconds, then seconds
    needed: NDArray[np.float32]  # (POINTS,) see forecast.needed


def blank_model_arrays() -> ModelArrays:
    """No model yet, in a model's types. Its outlook is the request."""
    return ModelArrays(blank_forest(), np.empty(0, ROW), np.ones(2))


def new_workspace(model: ModelArrays) -> Workspace:
    attended = new_attended(model.forest)
    return Workspace(
        attended,
        np.zeros(len(attended.rows), np.float32),
        np.zeros((POINTS, 4), np.float32),
        np.zeros((2, ANCHORS), np.float32),
        np.zeros(POINTS, np.float32),
    )


@njit(cache=True, nogil=True)
def forecast_held(
    model: ModelArrays,
    features: NDArray[np.float32],
    limit_s: float,
    work: Workspace,
    outlook: NDArray[np.float32],
) -> None:
    """Write the job's outlook. `limit_s` may be NaN or inf."""
    if len(model.rows):
        spread(model, features, work)
        _read_percentiles(work, limit_s, outlook)
        below, above = held_mean_parts(work, limit_s)
        for place, which in enumerate((ARFWT, ARFBE)):
            estimate = combine(below, above, model.asymmetric_weights[place], which == ARFBE)
            outlook[which] = max(_within(estimate, limit_s), 1)
        outlook[RECORD] = record_s(features, limit_s)
    else:
        outlook[:] = max(limit_s, 1) if np.isfinite(limit_s) else _NO_FORECAST_S


@njit(cache=True, nogil=True)
def spread(model: ModelArrays, features: NDArray[np.float32], work: Workspace) -> None:
    """Attend, and lay the attended jobs out on the grid as this job would have them."""
    attended, grid, anchors = work.attended, work.grid, work.anchors
    attend(model.forest, features, attended)
    write_anchors(features, anchors[0])
    for anchor in range(ANCHORS):
        anchors[1, anchor] = np.exp(anchors[0, anchor])
    grid[:] = 0
    for tree in range(len(attended.leaves)):
        share = attended.tree_weights[tree]
        for entry in range(np.uint32(attended.starts[tree]), np.uint32(attended.starts[tree + 1])):
            row = model.rows[np.uint32(attended.rows[entry])]
            time_s = work.times[entry] = row["multiple"] * anchors[1, row["anchor"]]
            place = (row["log_multiple"] + anchors[0, row["anchor"]]) * POINTS_A_LOG
            point = np.uint32(min(max(place, 0), POINTS - 1))
            mass = share * attended.masses[entry]
            grid[point, _HELD] += mass
            grid[point, _HELD_SECONDS] += mass * time_s
            # Without branches, since the outcomes cannot be predicted.
            ending = np.uint32(COMPLETING + (row["outcome"] != COMPLETED))
            grid[point, ending] += mass * (row["outcome"] != TIMED_OUT)


@njit(cache=True, nogil=True, inline="always")
def _within(seconds: float, limit_s: float) -> float:
    return limit_s if seconds > limit_s else seconds


@njit(cache=True, nogil=True, error_model="numpy")
def _horizon(work: Workspace, limit_s: float) -> float:
    """Where the curve ends: at the limit, or without one, well past the longest attended job."""
    if np.isfinite(limit_s):
        return limit_s
    longest_s = float(work.times[: work.attended.starts[-1]].max())
    return min(2 * longest_s, LONGEST_S)


@njit(cache=True, nogil=True, error_model="numpy")
def _read_percentiles(work: Workspace, limit_s: float, outlook: NDArray[np.float32]) -> None:
    grid, percent, reached = work.grid, 0, 0.0
    for point in range(POINTS):
        reached += 100 * grid[point, _HELD]
        while percent < PERCENTILES and reached >= percent + 1:
            time_s = grid[point, _HELD_SECONDS] / grid[point, _HELD]
            outlook[percent] = max(_within(time_s, limit_s), 1)
            percent += 1
    outlook[percent:PERCENTILES] = max(_horizon(work, limit_s), 1)


@njit(cache=True, nogil=True)
def held_mean_parts(work: Workspace, limit_s: float) -> tuple[float, float]:
    return split_restricted_mean(work.attended, work.times, _horizon(work, limit_s))
