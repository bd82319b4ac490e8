"""What ended jobs asked for, against what they used."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast.scores import held_seconds

SHARE_BINS = np.linspace(0, 1, 21)
TIME_BINS_S = np.geomspace(4, 2**21, 39)  # two to a doubling, from 4 s to 24 days


@dataclass(frozen=True, slots=True)
class Waste:
    """Of the ended jobs that had a time limit. Hours are in `unit`."""

    jobs: int
    unit: str
    used_share: float  # of all requested time, whatever the jobs' sizes
    median_share: float
    requested_h: float
    used_h: float
    timeouts: int
    timeout_h: float
    by_share: dict[str, NDArray[np.int64]]  # jobs in each of SHARE_BINS, by how they ended
    by_time: NDArray[np.float64]  # (requested, used): jobs in each cell of TIME_BINS_S


def widths(jobs: pd.DataFrame) -> tuple[str, pd.Series]:
    """The unit that a log's hours can be counted in, and how many of it each job holds."""
    for unit, width in (("node-hours", jobs.nodes), ("CPU-hours", jobs.cpus)):
        if (width > 0).mean() > 0.5:
            return unit, width.where(width > 0, 1)
    return "hours", pd.Series(1.0, jobs.index)


def ended_within_limits(jobs: pd.DataFrame) -> pd.DataFrame:
    return jobs[
        jobs.end.notna() & (jobs.elapsed_s > 0) & jobs.limit_s.between(0, np.inf, "neither")
    ]


def measure_waste(jobs: pd.DataFrame) -> Waste | None:
    """None where no job with a time limit has ended."""
    unit, width = widths(jobs)
    jobs = ended_within_limits(jobs[["state", "end", "elapsed_s", "limit_s"]])
    if jobs.empty:
        return None
    held_s, limit_s = held_seconds(jobs), jobs.limit_s.to_numpy()
    hours_a_second = width[jobs.index].to_numpy() / 3600
    completed, timed_out = ((jobs.state == state).to_numpy() for state in ("COMPLETED", "TIMEOUT"))
    endings = {
        "Completed": completed,
        "Failed or cancelled": ~(completed | timed_out),
        "Timed out": timed_out,
    }
    shares = held_s / limit_s
    asked_s, used_s = np.clip([limit_s, held_s], TIME_BINS_S[0], TIME_BINS_S[-1])
    return Waste(
        jobs=len(jobs),
        unit=unit,
        used_share=float(held_s.sum() / limit_s.sum()),
        median_share=float(np.median(shares)),
        requested_h=float(limit_s @ hours_a_second),
        used_h=float(held_s @ hours_a_second),
        timeouts=int(timed_out.sum()),
        timeout_h=float((held_s * timed_out) @ hours_a_second),
        by_share={name: np.histogram(shares[on], SHARE_BINS)[0] for name, on in endings.items()},
        by_time=np.histogram2d(asked_s, used_s, TIME_BINS_S)[0],
    )
