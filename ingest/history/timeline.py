"""Lists what has happened to jobs as events, in the order in which to record them."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest.history.events import END, EVENT, INSTANT_END, START, SUBMIT


class Times(NamedTuple):
    """Each is (jobs,), and NaN for what has not happened."""

    submit: NDArray[np.float64]
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    elapsed_s: NDArray[np.float64]

    @classmethod
    def of_jobs(cls, jobs: pd.DataFrame) -> Self:
        """From rows of a job table. Clocks disagree, so causes are made to come first."""
        submit = jobs.submit.to_numpy()
        start = np.maximum(jobs.start.to_numpy(), submit)
        end = np.maximum(jobs.end.to_numpy(), np.fmax(start, submit))
        start[end == start] = np.nan  # as Slurm 22.05 records a job cancelled in the queue
        elapsed_s = jobs.elapsed_s.fillna(pd.Series(end - start, jobs.index)).to_numpy()
        return cls(submit, start, end, elapsed_s)

    @classmethod
    def of_runs(cls, runs: NDArray[np.void]) -> Self:
        """From a history's records."""
        elapsed_s = np.exp(runs["log_elapsed"], dtype=np.float64)
        return cls(runs["submit"], runs["start"], runs["end"], elapsed_s)

    @property
    def moments(self) -> NDArray[np.float64]:
        """(jobs, 3)."""
        return np.column_stack([self.submit, self.start, self.end])

    def from_release(self, eligible: NDArray[np.float64]) -> Self:
        """Return the times with each job's release in place of its submission.

        Slurm leaves Eligible empty until a job is released. A log may also lack it altogether.
        """
        recorded_since = np.fmin.reduce(self.submit[~np.isnan(eligible)], initial=np.inf)
        is_unrecorded = (self.submit < recorded_since) | ~np.isnan(self.start)
        release = np.where(np.isnan(eligible) & is_unrecorded, self.submit, eligible)
        release = np.maximum(release, self.submit)
        release = np.where(self.start < release, self.start, release)
        release[self.end < release] = np.nan
        return self._replace(submit=release)

    def waited_until(self, now: float) -> NDArray[np.float64]:
        """Return when each job started or was cancelled, or `now` if it had not by then."""
        return np.fmin(np.fmin(self.start, self.end), now)

    def as_events(self, numbers: NDArray[np.int64]) -> NDArray[np.void]:
        """(jobs, 3) events, in the order of `moments`."""
        found = np.empty((len(numbers), 3), EVENT)
        found["moment"] = self.moments
        found["job"] = numbers[:, None]
        found["elapsed_s"] = self.elapsed_s[:, None]
        found["kind"] = SUBMIT, START, END
        submits, starts, ends = found.T
        ends["kind"][self.end <= np.fmax(starts["moment"], submits["moment"])] = INSTANT_END
        return found


def in_order(found: NDArray[np.void], wanted: NDArray[np.bool_] | bool = True) -> NDArray[np.void]:
    """The wanted ones of (jobs, 3) events, if they have happened.

    Ties go by the jobs' own earlier moments, and so not by when accounting told of them.
    """
    jobs, stages = np.nonzero(~np.isnan(found["moment"]) & wanted)
    submits, starts, _ = found["moment"][jobs].T
    found = found[jobs, stages]
    starts = np.where(found["kind"] == END, starts, 0)
    return found[np.lexsort((starts, submits, found["kind"], found["moment"]))]
