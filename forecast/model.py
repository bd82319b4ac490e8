"""A trained model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forecast.calibration import Calibration
from forecast.ceilings import Ceilings
from forecast.kernel import ModelArrays
from forecast.usage import UsageArrays
from forecast.waits.curve import WaitArrays


@dataclass(frozen=True, slots=True)
class Model:
    arrays: ModelArrays
    usage: UsageArrays
    waits: WaitArrays
    evidence: NDArray[np.void]  # of dtype calibration.EVIDENCE, for the next model to build on
    calibration: Calibration
    ceilings: Ceilings
    never_recorded: NDArray[np.int64]  # the request's fields that this site's accounting lacks
    trained_at: float  # by the clock
    through: float  # the moment of history that it has seen up to
    jobs: int  # in its training window
    tuned_through: float  # as `through`, for its attention and W
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that are saved with it

    @property
    def forecasts_waits(self) -> bool:
        """False where the history showed too few waits, or an earlier release saved the model."""
        return len(self.waits.waits_s) > 0
