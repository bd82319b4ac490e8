"""The kernels over many jobs, shared among threads."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.readout import in_chunks
from forecast.advice import ADVICE, decide_limit, write_offers
from forecast.kernel import (
    ModelArrays,
    Workspace,
    forecast_held,
    held_mean_parts,
    new_workspace,
    spread,
)
from forecast.outlook import OUTLOOK_WIDTH


def forecast_jobs(
    model: ModelArrays,
    features: NDArray[np.float32],
    limits_s: NDArray[np.float64],
    threads: int,
    advise: bool = True,
) -> tuple[NDArray[np.float32], NDArray[np.void]]:
    """Each job's outlook, and if asked, its ADVICE record. A blank model has no advice."""
    outlooks = np.empty((len(features), OUTLOOK_WIDTH), np.float32)
    advice = np.zeros(len(features) if advise else 0, ADVICE)
    limits_s = np.array(limits_s, np.float64)

    def work(chunk: slice) -> None:
        space = new_workspace(model)
        forecast_rows(
            model, features[chunk], limits_s[chunk], space, outlooks[chunk], advice[chunk]
        )

    in_chunks(work, len(features), threads)
    return outlooks, advice


@njit(cache=True, nogil=True)
def forecast_rows(
    model: ModelArrays,
    features: NDArray[np.float32],
    limits_s: NDArray[np.float64],
    work: Workspace,
    outlooks: NDArray[np.float32],
    advice: NDArray[np.void],
) -> None:
    for job in range(len(features)):
        forecast_held(model, features[job], limits_s[job], work, outlooks[job])
        if len(advice):
            write_offers(model, features[job], limits_s[job], work, advice[job])


@njit(cache=True, nogil=True)
def decide_limits(
    advice: NDArray[np.void],
    rungs: NDArray[np.int64],
    limits_s: NDArray[np.float64],
    longest_s: NDArray[np.float64],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    verdicts, suggested_s = np.empty(len(advice), np.int64), np.empty(len(advice))
    for job in range(len(advice)):
        verdicts[job], suggested_s[job] = decide_limit(
            advice[job], rungs[job], limits_s[job], longest_s[job]
        )
    return verdicts, suggested_s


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
