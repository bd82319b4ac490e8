"""How much was really in use at each moment of a log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from policies.kernel import Records

_OVERRUN_S = 300  # how long it may take to stop a job at its limit
# Logs have moments in which more seems to run than there is, as when a job's end was lost.
TRUSTED_SHARE_OF_TIME = 0.995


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
        return cls(moments, np.bincount(which, np.r_[0, sizes, -sizes]).cumsum(dtype=float))

    def at(self, moments: ArrayLike) -> NDArray[np.float64]:
        return self.amounts[np.searchsorted(self.moments, moments, side="right") - 1]

    def peak(self) -> float:
        """Return the most that was in use, apart from the very busiest moments."""
        amounts = self.amounts[1:-1]
        if not len(amounts):
            return 0
        lengths_s = np.diff(self.moments[1:]) * (amounts > 0)
        return float(
            np.quantile(amounts, TRUSTED_SHARE_OF_TIME, weights=lengths_s, method="inverted_cdf")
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


@dataclass(frozen=True, slots=True)
class RealRuns:
    """Jobs as they are laid out for a replay, beside when they really ran."""

    jobs: Records  # JOB
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]

    @classmethod
    def of(cls, laid: Records, table: pd.DataFrame) -> Self:
        """Leaves out the jobs whose start is not recorded."""
        starts = table.start.to_numpy()
        # A job that ran far past its limit is more likely a record whose end was lost.
        ends = starts + np.minimum(table.elapsed_s.to_numpy(), laid["run_s"] + _OVERRUN_S)
        return cls(laid, starts, ends).only(~np.isnan(starts))

    def only(self, which: NDArray[Any] | slice) -> Self:
        return type(self)(self.jobs[which], self.starts[which], self.ends[which])

    def use(self) -> Use:
        return Use.of(self.starts, self.ends, self.jobs["size"])

    def by_pool(self) -> Iterator[tuple[NDArray[np.bool_], Self]]:
        for pool in np.unique(self.jobs["pool"]):
            inside = self.jobs["pool"] == pool
            yield inside, self.only(inside)
