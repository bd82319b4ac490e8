"""The *needed* curve: for any time limit, the chance that a job which works would outrun it.

These are the forest's own figures. `forecast.calibration` corrects them by what really happened.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from forecast.kernel import COMPLETING, FAILING, POINTS, POINTS_A_LOG, ModelArrays, Workspace
from ingest.history.arrays import TIMED_OUT

SLACK_S = 120  # for a slow start, which costs a short job more than its whole run
# A job may be slower than all that it is likened to. This is the mean of that, as a share.
SLOWDOWN = 0.1
UNSEEN = 0.001  # the weight of the runs that we have not seen: no chance is stated below it


class Needed(NamedTuple):
    risks: NDArray[np.float32]  # (POINTS,) by log time
    median_s: float  # inf where most such jobs time out
    timeout_risk: float  # at the job's own request


@njit(cache=True, nogil=True, error_model="numpy")
def read_needed(model: ModelArrays, work: Workspace, request_s: float) -> Needed:
    """The curve of the job that `work` has spread, which holds until it spreads another.

    As in `forecast.outcomes`, a job that fails before a limit says nothing about that limit. One
    that timed out needed more than any.
    """
    carried_on = np.exp(-1 / (POINTS_A_LOG * SLOWDOWN))
    median_s = np.inf
    completed = failed = 0.0
    slowed = 1.0
    for point in range(POINTS):
        completed += work.grid[point, COMPLETING]
        failed += work.grid[point, FAILING]
        outran = max(1 - completed - failed, 0) + UNSEEN
        risk = outran / (outran + completed)
        if risk <= 0.5 and median_s == np.inf:
            median_s = np.exp((point + 0.5) / POINTS_A_LOG)
        slowed = carried_on * slowed + (1 - carried_on) * risk
        work.needed[point] = slowed
    return Needed(work.needed, median_s, _timeout_share(model, work, request_s))


@njit(cache=True, nogil=True, inline="always")
def curve_risk(needed: Needed, limit_s: float) -> float:
    """The forest's figure for a limit. It never rises with the limit."""
    points_within = int(np.log(max(limit_s - SLACK_S, 1)) * POINTS_A_LOG)
    return needed.risks[min(points_within, POINTS) - 1] if points_within else 1.0


@njit(cache=True, nogil=True)
def _timeout_share(model: ModelArrays, work: Workspace, limit_s: float) -> float:
    """The weight of the attended jobs that timed out, or that would under this job's own limit."""
    attended = work.attended
    share = 0.0
    for tree in range(len(attended.leaves)):
        for entry in range(attended.starts[tree], attended.starts[tree + 1]):
            timed_out = model.rows[attended.rows[entry]]["outcome"] == TIMED_OUT
            if timed_out or work.times[entry] > limit_s:
                share += attended.tree_weights[tree] * attended.weights[entry]
    return min(share, 1.0)
