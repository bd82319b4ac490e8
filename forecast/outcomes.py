"""When a job has outrun its advice.

Calibration, the scores, the nightly check and the live service all judge by this definition.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast.promise import WORTH_SHORTENING, RiskRecord, is_enough
from ingest.history.arrays import COMPLETED

_STANDARD_ERRORS = 3  # by which a mean must pass a level before we are sure that it has


class Outcomes(NamedTuple):
    """What had become of some jobs at one moment. Each is (jobs,), and NaN before a job's start."""

    since_start_s: NDArray[np.float64]
    held_s: NDArray[np.float64]  # so far, for a running job
    completed: NDArray[np.bool_]
    user_days: NDArray[np.integer]  # the same for one user's jobs of one day, which miss together

    @classmethod
    def of_runs(cls, runs: NDArray[np.void], now: float) -> Self:
        """From a history's records."""
        since_start_s = now - runs["start"]
        ended = ~np.isnan(runs["end"])
        held_s = np.where(ended, np.rint(np.exp(runs["log_elapsed"], dtype=float)), since_start_s)
        completed = ended & (runs["outcome"] == COMPLETED)
        return cls(since_start_s, held_s, completed, runs["first_of_day"])

    @classmethod
    def of_jobs(cls, jobs: pd.DataFrame, now: float) -> Self:
        """From rows of a job table."""
        completed = (jobs.state == "COMPLETED").to_numpy()
        since_start_s = now - jobs.start.to_numpy()
        return cls(since_start_s, jobs.elapsed_s.to_numpy(), completed, user_days(jobs))

    def put_to_test(self, limits_s: NDArray) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which jobs have tested these limits, one a job, and which of those outran them.

        A job counts only once its limit would have run out: any sooner, the quick jobs would
        flatter us. One that failed or was cancelled before then says nothing.
        """
        due = limits_s <= self.since_start_s
        outran = due & (self.held_s > limits_s)
        return outran | (due & self.completed), outran


def user_days(jobs: pd.DataFrame) -> NDArray[np.integer]:
    owners = jobs.user.fillna(jobs.account).fillna("")
    return jobs.groupby([owners, jobs.submit // 86_400]).ngroup().to_numpy()


def is_shorter(limits_s: NDArray, requests_s: NDArray) -> NDArray[np.bool_]:
    """Any finite limit is shorter than none, which a request gives as NaN or inf."""
    return np.isfinite(limits_s) & ~(limits_s > WORTH_SHORTENING * requests_s)


def sure_mean(daily: pd.Series) -> float:
    """The least that the true mean can be, given one value for each user's day."""
    return float(daily.mean() - _STANDARD_ERRORS * daily.std() / np.sqrt(len(daily)))


def measure_risk(outcomes: Outcomes, suggested_s: NDArray, requests_s: NDArray) -> RiskRecord:
    shorter_s = np.where(is_shorter(suggested_s, requests_s), suggested_s, np.inf)
    tested, outran = outcomes.put_to_test(shorter_s)
    if not tested.any():
        return RiskRecord()
    daily = pd.Series(outran[tested]).groupby(outcomes.user_days[tested]).mean()
    sure_risk = 0.0
    if is_enough(int(tested.sum()), len(daily)):
        sure_risk = sure_mean(daily)
    return RiskRecord(int(tested.sum()), float(outran[tested].mean()), sure_risk)
