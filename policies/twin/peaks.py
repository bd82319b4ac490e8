"""How large a pool was, judged by its peak use. It may have grown after the earlier jobs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from policies.replay.real_use import RealRuns

LEAST_GROWTH = 1.05  # peaks differ by less than this on a machine that stays the same


@dataclass(frozen=True, slots=True)
class Peak:
    partition: str | None  # one of the pool's, by which to name it; None for the only pool
    first: float
    last: float
    grown_at: float = -np.inf

    def at(self, moments: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(moments < self.grown_at, self.first, self.last)


def find_peak(runs: RealRuns, is_earlier: NDArray[np.bool_], partition: str | None) -> Peak:
    later = runs.only(~is_earlier).use()
    last = later.peak()
    first = runs.only(is_earlier).use().peak() or last
    if last <= LEAST_GROWTH * first:
        return Peak(partition, first, first)
    grown_at = later.moments[np.argmax(later.amounts > LEAST_GROWTH * first)]
    return Peak(partition, first, last, grown_at)
