"""How much of its time limit each job used, with every job counted once whatever its size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

SHARE_BINS = np.linspace(0, 1, 21)
TIME_BINS_S = np.geomspace(4, 2**21, 39)  # two to a doubling, from 4 s to 24 days


@dataclass(frozen=True, slots=True)
class TimeUse:
    """Of the ended jobs that had a time limit."""

    jobs: int
    used_share: float  # of all requested time
    median_share: float
    by_share: dict[str, NDArray[np.int64]]  # jobs in each of SHARE_BINS, by how they ended
    by_time: NDArray[np.float64]  # (requested, used): jobs in each cell of TIME_BINS_S


def measure_time_use(ended: pd.DataFrame) -> TimeUse | None:
    """Of jobs that ran and ended. None if none of them had a time limit."""
    jobs = ended.loc[ended.limit_s.between(0, np.inf, "neither"), ["state", "elapsed_s", "limit_s"]]
    if jobs.empty:
        return None
    limit_s = jobs.limit_s.to_numpy()
    held_s = np.minimum(jobs.elapsed_s.to_numpy(), limit_s)
    completed = (jobs.state == "COMPLETED").to_numpy()
    timed_out = (jobs.state == "TIMEOUT").to_numpy()
    endings = {
        "Completed": completed,
        "Failed or cancelled": ~(completed | timed_out),
        "Timed out": timed_out,
    }
    shares = held_s / limit_s
    asked_s, used_s = np.clip([limit_s, held_s], TIME_BINS_S[0], TIME_BINS_S[-1])
    return TimeUse(
        jobs=len(jobs),
        used_share=float(held_s.sum() / limit_s.sum()),
        median_share=float(np.median(shares)),
        by_share={name: np.histogram(shares[on], SHARE_BINS)[0] for name, on in endings.items()},
        by_time=np.histogram2d(asked_s, used_s, TIME_BINS_S)[0],
    )
