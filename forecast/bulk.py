"""The held curve for many jobs at once."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.readout import in_chunks
from forecast.batches import arrange
from forecast.kernel import (
    ModelArrays,
    Workspace,
    forecast_held,
    held_mean_parts,
    new_workspace,
    spread,
)
from forecast.outlook import OUTLOOK_WIDTH


def held_outlooks(
    model: ModelArrays, features: NDArray[np.float32], limits_s: NDArray[np.float64], threads: int
) -> NDArray[np.float32]:
    """(jobs, OUTLOOK_WIDTH), for callers that need no advice."""
    limits_s = np.array(limits_s, np.float64)
    rows, places = arrange(features, limits_s[:, None])
    features = features[rows]
    limits_s = limits_s[rows]
    outlooks = np.empty((len(rows), OUTLOOK_WIDTH), np.float32)

    def work(chunk: slice) -> None:
        space = new_workspace(model)
        _held_outlooks(model, features[chunk], limits_s[chunk], space, outlooks[chunk])

    in_chunks(work, len(features), threads)
    return outlooks[places]


@njit(cache=True, nogil=True)
def _held_outlooks(
    model: ModelArrays,
    features: NDArray[np.float32],
    limits_s: NDArray[np.float64],
    work: Workspace,
    outlooks: NDArray[np.float32],
) -> None:
    for job in range(len(features)):
        forecast_held(model, features[job], limits_s[job], work, outlooks[job])


def held_means(
    model: ModelArrays, features: NDArray[np.float32], limits_s: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(2, jobs): the mean time held, in the two parts that ARFWT and ARFBE combine."""
    return _held_means(model, features, limits_s, new_workspace(model))


@njit(cache=True, nogil=True)
def _held_means(
    model: ModelArrays,
    features: NDArray[np.float32],
    limits_s: NDArray[np.float64],
    work: Workspace,
) -> NDArray[np.float64]:
    parts = np.empty((2, len(features)))
    for job in range(len(features)):
        spread(model, features[job], work)
        parts[0, job], parts[1, job] = held_mean_parts(work, limits_s[job])
    return parts
