"""How good the forecast waits turned out to be. The nightly check and `evaluate` both use this."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast.waits.curve import LATE, LEVELS, TYPICAL
from ingest.history.queue.events import log_wait
from ingest.history.timeline import Times

_RECENT_JOBS = 1000


@dataclass(frozen=True, slots=True)
class WaitScores:
    """Of waits from the moment at which a job became eligible, plus a minute."""

    method: str
    jobs: int  # that started
    pinball: float  # mean quantile loss in log time: lower is better
    typical_factor: float  # by which the median was off, as a geometric mean
    started_by_latest: float  # nine in ten are promised; a job that still waits may be late


class Waited(NamedTuple):
    """What some jobs had waited at one moment. Each is (jobs,)."""

    wait_s: NDArray[np.float64]  # so far, or until it was cancelled; NaN if it was never eligible
    start: NDArray[np.float64]  # NaN where the wait is only a lower bound

    @classmethod
    def of_jobs(cls, jobs: pd.DataFrame, now: float) -> Self:
        times = Times.of_jobs(jobs).from_release(jobs.eligible.to_numpy())
        wait_s = times.waited_until(now) - times.submit
        return cls(np.where(wait_s >= 0, wait_s, np.nan), times.start)

    def take(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(self.wait_s[rows], self.start[rows])

    def errors(self, quantiles_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """(jobs, LEVELS): above 0 where a job waited longer than its quantile."""
        return np.asarray(log_wait(self.wait_s)[:, None] - log_wait(quantiles_s))

    def pinball_losses(self, quantiles_s: NDArray[np.float64]) -> NDArray[np.float64]:
        """A job that has not started shows only the quantiles that it has passed."""
        errors = self.errors(quantiles_s)
        too_high = np.where(np.isnan(self.start)[:, None], 0, (LEVELS - 1) * errors)
        return np.maximum(LEVELS * errors, too_high).mean(axis=1)

    def recent_quantiles(self, moment: float) -> NDArray[np.float64]:
        """What to tell every job without a model: the waits of the last jobs to start before."""
        known = np.flatnonzero(self.start < moment)
        last = known[np.argsort(self.start[known], kind="stable")[-_RECENT_JOBS:]]
        return np.quantile(self.wait_s[last], LEVELS) if len(last) else np.zeros(len(LEVELS))


def score_waits(method: str, waited: Waited, quantiles_s: NDArray[np.float64]) -> WaitScores | None:
    """Return None where none of the jobs has started."""
    started = ~np.isnan(waited.start)
    if not started.any():
        return None
    errors = waited.errors(quantiles_s)
    was_late = errors[:, LATE] > 0
    return WaitScores(
        method,
        jobs=int(started.sum()),
        pinball=float(waited.pinball_losses(quantiles_s)[started].mean()),
        typical_factor=float(np.exp(np.abs(errors[started, TYPICAL]).mean())),
        started_by_latest=float(np.mean(~was_late[started | was_late])),
    )
