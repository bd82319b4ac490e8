"""The waits that users are told: of jobs in the queue, and of a request at each of its limits."""

import numpy as np
from numpy.typing import NDArray

from forecast.answers import Wait
from forecast.model import Model
from forecast.waits.curve import LATE, TYPICAL, wait_quantiles
from ingest import History


def waits_of_jobs(
    model: Model | None, history: History, numbers: NDArray[np.int64], now: float
) -> list[Wait | None]:
    """What remains for waiting jobs. One that is not yet eligible is taken as released now."""
    if not (model and model.forecasts_waits):
        return [None] * len(numbers)
    features = history.queue.describe_jobs(history.arrays, numbers, now)
    return [Wait(row[TYPICAL], row[LATE]) for row in wait_quantiles(model.waits, features).tolist()]
