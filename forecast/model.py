"""A trained model."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forecast.calibration import Calibration
from forecast.ceilings import Ceilings
from forecast.kernel import ModelArrays
from forecast.usage import UsageArrays


class Trials(NamedTuple):
    """Offers for the newest jobs, from a forest that had not seen them. Calibration starts here."""

    attempts: NDArray[np.uint64]
    offers_s: NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Model:
    arrays: ModelArrays
    usage: UsageArrays
    trials: Trials
    calibration: Calibration  # as of `through`
    ceilings: Ceilings
    never_recorded: NDArray[np.int64]  # the request's fields that this site's accounting lacks
    trained_at: float  # by the clock
    through: float  # the moment of history that it has seen up to
    jobs: int  # in its training window
    tuned_through: float  # as `through`, for its attention and W
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that are saved with it
