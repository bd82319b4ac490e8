"""A trained model."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forecast.calibration import Calibration
from forecast.kernel import ModelArrays
from forecast.usage import UsageArrays


class Trials(NamedTuple):
    """Offers for the newest jobs, from a forest that had not seen them. Calibration starts here."""

    attempts: NDArray[np.uint64]
    offers_s: NDArray[np.float32]


class Ceilings(NamedTuple):
    """Partitions whose longest request several users share, which is then likely their maximum."""

    partitions: NDArray[np.float64]  # their codes, ascending; -1 where none is recorded
    limits_s: NDArray[np.float64]

    def longest_s(self, partitions: NDArray[np.float64]) -> NDArray[np.float64]:
        codes = np.fmax(partitions, -1)
        places = np.searchsorted(self.partitions, codes)
        known = np.append(self.partitions, np.nan)[places] == codes
        return np.where(known, np.append(self.limits_s, np.inf)[places], np.inf)


@dataclass(frozen=True, slots=True)
class Model:
    arrays: ModelArrays
    usage: UsageArrays
    trials: Trials
    calibration: Calibration  # as of `through`
    ceilings: Ceilings
    trained_at: float  # by the clock
    through: float  # the moment of history that it has seen up to
    jobs: int  # in its training window
    tuned_through: float  # as `through`, for its attention and W
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that are saved with it
