"""Carries an attended job's time over to the job in question.

A job that ran as long as its predecessor says "as long as the last one", not "3 hours". So each
training row keeps its time as a multiple of the landmark that it came closest to, and a forecast
applies that multiple to its own job's landmark.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ingest.history.arrays import TIMED_OUT
from ingest.history.features import column

SECOND, LIMIT, LAST, SECOND_LAST, MEDIAN = range(5)
ANCHORS = 5
ROW = np.dtype(
    [("log_multiple", "f4"), ("multiple", "f4"), ("anchor", "u1"), ("outcome", "i1")], align=True
)

_LIMIT, _LONGEST = column("limit"), column("like_longest")
_LAST, _SECOND_LAST, _MEDIAN = map(column, ("like_last", "like_second_last", "like_median"))
_CLOSE = 0.2  # in log time
_LOG_START_UP_S = np.log(300)  # shorter runs are crashes and trials, whatever their limit
_LOG_HOUR_S = np.log(3600)


@njit(cache=True, nogil=True)
def write_anchors(features: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """A job's landmarks, in log seconds. One that is missing takes the nearest thing known."""
    out[SECOND] = 0
    out[LIMIT] = _known(features[_LIMIT], _known(features[_LONGEST], _LOG_HOUR_S))
    out[LAST] = _known(features[_LAST], out[LIMIT])
    out[SECOND_LAST] = _known(features[_SECOND_LAST], out[LAST])
    out[MEDIAN] = _known(features[_MEDIAN], out[LIMIT])


@njit(cache=True, nogil=True, inline="always")
def _known(value: float, otherwise: float) -> float:
    return otherwise if np.isnan(value) else value


@njit(cache=True, nogil=True)
def anchors_of(features: NDArray[np.float32]) -> NDArray[np.float32]:
    anchors = np.empty((len(features), ANCHORS), np.float32)
    for row in range(len(features)):
        write_anchors(features[row], anchors[row])
    return anchors


def anchor_rows(
    anchors: NDArray[np.float32],
    log_times: NDArray[np.float32],
    outcomes: NDArray[np.int8],
    ended: NDArray[np.bool_],
) -> NDArray[np.void]:
    """One ROW for each training row."""
    distance = np.abs(log_times[:, None] - anchors[:, LIMIT:])
    far = np.where(log_times > _LOG_START_UP_S, LIMIT, SECOND)
    near = np.where(outcomes == TIMED_OUT, LIMIT, LIMIT + distance.argmin(axis=1))
    rows = np.zeros(len(anchors), ROW)
    rows["anchor"] = np.where(ended & (distance.min(axis=1) < _CLOSE), near, far)
    rows["log_multiple"] = log_times - anchors[np.arange(len(rows)), rows["anchor"]]
    rows["multiple"], rows["outcome"] = np.exp(rows["log_multiple"]), outcomes
    return rows
