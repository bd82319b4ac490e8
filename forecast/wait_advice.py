"""The waits that users are told: of jobs in the queue, and of a request at each of its limits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forecast.answers import Forecast, Wait
from forecast.model import Model
from forecast.waits.curve import LATE, TYPICAL, wait_quantiles
from ingest import History
from ingest.history import keys
from ingest.history.queue.events import SHORT_WAIT_S

# Jobs with short limits differ from the others in more ways than that, so most small differences
# between two forecasts are not caused by the limit. In replays, most of those this large are.
_CLEAR_FACTOR = 20


def waits_of_jobs(
    model: Model | None, history: History, numbers: NDArray[np.int64], now: float
) -> list[Wait | None]:
    """What remains for waiting jobs. One that is not yet eligible is taken as released now."""
    if not (model and model.forecasts_waits):
        return [None] * len(numbers)
    features = history.queue.describe_jobs(history.arrays, numbers, now)
    rows = wait_quantiles(model.waits, features).tolist()
    return [Wait(row[TYPICAL], row[LATE], now) for row in rows]


def waits_at_limits(
    model: Model,
    history: History,
    request: NDArray[np.float64],
    limits_s: Sequence[float],
    now: float,
) -> tuple[Wait, list[float]]:
    """Return the wait of an encoded request, and its typical wait at each of these other limits.

    The limits must ascend. A shorter limit is never given a longer wait.
    """
    requests = np.tile(request, (1 + len(limits_s), 1))
    requests[1:, keys.LIMIT] = limits_s
    quantiles_s = wait_quantiles(model.waits, history.queue.describe_requests(requests, now))
    as_written = Wait(float(quantiles_s[0, TYPICAL]), float(quantiles_s[0, LATE]), now)

    # Going outward from the request leaves its own wait as the forest has it.
    typical_s = quantiles_s[1:, TYPICAL]
    is_longer = np.array(limits_s) >= request[keys.LIMIT]  # none is, without a limit
    shorter_s = np.minimum.accumulate(typical_s[~is_longer][::-1])[::-1]
    longer_s = np.maximum.accumulate(typical_s[is_longer])
    ordered_s = np.r_[
        np.minimum(shorter_s, as_written.typical_s), np.maximum(longer_s, as_written.typical_s)
    ]
    return as_written, ordered_s.tolist()


def past_waits_s(
    model: Model, history: History, requests: NDArray[np.float64], moments: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each encoded request's typical wait, in the queue as it was at its moment.

    Each distinct moment costs a pass over the history.
    """
    queue = history.queue.from_the_beginning()
    typical_s = np.empty(len(requests))
    for moment in np.unique(moments):
        queue.catch_up(history.arrays, moment)
        features = queue.describe_requests(requests[moments == moment], moment)
        typical_s[moments == moment] = wait_quantiles(model.waits, features)[:, TYPICAL]
    return typical_s


def clear_saving_s(wait_s: float, shorter_wait_s: float) -> float | None:
    """Return the difference of two typical waits, if users may be told that they would gain it."""
    is_clear = wait_s + SHORT_WAIT_S >= _CLEAR_FACTOR * (shorter_wait_s + SHORT_WAIT_S)
    return wait_s - shorter_wait_s if is_clear else None


def with_waits(
    forecast: Forecast,
    model: Model | None,
    history: History,
    request: NDArray[np.float64],
    now: float,
    is_deferred: bool,
) -> Forecast:
    """Return the forecast with its waits. `request` is the encoded one that it was made for."""
    if not (model and model.forecasts_waits):
        return forecast
    limits_s = [option.limit_s for option in forecast.options]
    wait, typical_s = waits_at_limits(model, history, request, limits_s, now)
    by_limit = dict(zip(limits_s, typical_s, strict=True))
    options = (replace(one, wait_typical_s=by_limit[one.limit_s]) for one in forecast.options)
    sooner_s = None
    # A deferred job will meet another queue than this one.
    if forecast.new_limit_s in by_limit and not is_deferred:
        sooner_s = clear_saving_s(wait.typical_s, by_limit[forecast.new_limit_s])
    return replace(
        forecast, options=tuple(options), wait=wait, sooner_s=sooner_s, is_deferred=is_deferred
    )
