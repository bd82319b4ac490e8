"""How much was really in use at each moment of a log."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Logs have moments in which more seems to run than there is, as when a job's end was lost.
_TRUSTED_SHARE_OF_TIME = 0.995


@dataclass(frozen=True, slots=True)
class Use:
    """A step function: `amounts[i]` holds from `moments[i]` on. It starts and ends at 0."""

    moments: NDArray[np.float64]
    amounts: NDArray[np.float64]

    @classmethod
    def of(cls, starts: ArrayLike, ends: ArrayLike, sizes: ArrayLike) -> Self:
        """Add up sizes that each count from their start until their end."""
        sizes = np.broadcast_to(np.asarray(sizes, float), np.shape(starts))
        moments, which = np.unique(np.r_[-np.inf, starts, ends], return_inverse=True)
        return cls(moments, np.bincount(which, np.r_[0, sizes, -sizes]).cumsum())

    def at(self, moments: ArrayLike) -> NDArray[np.float64]:
        return self.amounts[np.searchsorted(self.moments, moments, side="right") - 1]

    def peak(self) -> float:
        """Return the most that was in use, apart from the very busiest moments."""
        amounts = self.amounts[1:-1]
        if not len(amounts):
            return 0
        lengths_s = np.diff(self.moments[1:]) * (amounts > 0)
        return float(
            np.quantile(amounts, _TRUSTED_SHARE_OF_TIME, weights=lengths_s, method="inverted_cdf")
        )


def use_by_group(
    groups: NDArray[np.integer],
    starts: NDArray[np.float64],
    ends: NDArray[np.float64],
    sizes: ArrayLike,
    moments: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return, for each job, how much its group had in use at that job's own one of `moments`."""
    everything = np.r_[starts, ends, moments]
    # Each group gets a stretch of one long time line to itself.
    offsets = groups * (np.ptp(everything) + 1 if len(everything) else 0)
    return Use.of(starts + offsets, ends + offsets, sizes).at(moments + offsets)
