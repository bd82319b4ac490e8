"""The one function that advises. The hook, `suggest`, `evaluate`, the night and the report call it.

Advice depends only on a model and on a job's features, so a batch and a single job agree.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.attention import Attended, new_attended
from abrsf.readout import in_chunks
from forecast.answers import Reason
from forecast.calibration import Calibration, uncalibrated
from forecast.ceilings import asked
from forecast.kernel import ModelArrays, Workspace, blank_model_arrays, forecast_held, new_workspace
from forecast.limits import TIME_ADVICE, advise_time
from forecast.model import Model
from forecast.needed import read_needed
from forecast.outlook import OUTLOOK_WIDTH
from forecast.settings import Settings
from forecast.usage import USAGE_ADVICE, UsageArrays, advise_usage, blank_usage

_NO_GUIDE_TO_USAGE = (Reason.NEW_USER, Reason.UNKNOWN_SCRIPT, Reason.ONLY_TRIALS, Reason.NEW_SIZE)


class Advice(NamedTuple):
    """One row of each for a job."""

    outlooks: NDArray[np.float32]  # the held curve: see forecast.outlook
    time: NDArray[np.void]  # of dtype TIME_ADVICE
    usage: NDArray[np.void]  # of dtype USAGE_ADVICE


class _Jobs(NamedTuple):
    features: NDArray[np.float32]
    requests_s: NDArray[np.float64]  # NaN: no limit
    longest_s: NDArray[np.float64]
    asked_mb: NDArray[np.float64]  # on each node
    most_mb: NDArray[np.float64]


def advise(
    model: Model | None,
    features: NDArray[np.float32],
    requests: NDArray[np.float64],
    settings: Settings,
    longest_s: float | None = None,
) -> Advice:
    """Advise each job of a batch. Without a model, every request stands.

    Args:
        features: (jobs, features), as the history described each job at its submission.
        requests: (jobs, keys.FIELDS).
        longest_s: The longest limit that Slurm would accept, if the caller knows it.
    """
    arrays = model.arrays if model else blank_model_arrays()
    usage = model.usage if model else blank_usage()
    calibration = model.calibration if model else uncalibrated()
    requests_s, asked_mb = asked(requests)
    most_s, most_mb = model.ceilings.of(requests) if model else (requests_s, asked_mb)
    if longest_s is not None:
        most_s = np.full(len(requests), longest_s)
    jobs = _Jobs(features, requests_s, most_s, asked_mb, most_mb)
    advice = Advice(
        np.empty((len(requests), OUTLOOK_WIDTH), np.float32),
        _all_nan(len(requests), TIME_ADVICE),
        _all_nan(len(requests), USAGE_ADVICE),
    )

    def work(chunk: slice) -> None:
        scratch = new_workspace(arrays), new_attended(usage.forest)
        places = np.arange(len(requests))[chunk]
        _advise(arrays, usage, calibration, settings.risk, jobs, places, *scratch, advice)

    in_chunks(work, len(requests), settings.workers)
    return advice


def _all_nan(count: int, fields: np.dtype) -> NDArray[np.void]:
    return np.full(count * fields.itemsize // 8, np.nan).view(fields)


@njit(cache=True, nogil=True)
def _advise(
    arrays: ModelArrays,
    usage: UsageArrays,
    calibration: Calibration,
    risk: float,
    jobs: _Jobs,
    places: NDArray[np.int64],
    work: Workspace,
    attended: Attended,
    out: Advice,
) -> None:
    for job in places:
        features = jobs.features[job]
        request_s = jobs.requests_s[job]
        time = out.time[job]
        forecast_held(arrays, features, request_s, work, out.outlooks[job])
        if not len(arrays.rows):
            time.reason = Reason.NO_MODEL
            time.suggested_s = request_s
            continue
        request_s = np.inf if np.isnan(request_s) else request_s
        needed = read_needed(arrays, work, request_s)
        held_s = out.outlooks[job]
        advise_time(
            needed, held_s, calibration, features, request_s, jobs.longest_s[job], risk, time
        )
        if time.reason not in _NO_GUIDE_TO_USAGE:
            asked_mb = jobs.asked_mb[job]
            advise_usage(
                usage, features, asked_mb, jobs.most_mb[job], risk, attended, out.usage[job]
            )
