"""Jobs by their kind, which is one user's jobs with like names and one size."""

import numpy as np
import pandas as pd

from ingest import Request
from ingest.history import keys
from ingest.jobs import NUMBER_COLUMNS
from scheduler_ext.waste.measures import have_timed_out

RECENT_DAYS = 90  # older runs say little about what a script needs now


def with_kinds(jobs: pd.DataFrame, now: float, days: float = RECENT_DAYS) -> pd.DataFrame:
    """Return the jobs that were open in the last days, with the columns `kind` and `script`."""
    recent = jobs[~(jobs.end < now - days * 86_400)]
    hashes = keys.hash_keys(keys.encode_jobs(recent))
    return recent.assign(kind=hashes[:, keys.BY_KIND], script=hashes[:, keys.BY_STEM])


class KindRuns:
    """Looks up each kind's jobs. Text columns are left out, since taking their rows is slow."""

    def __init__(self, jobs: pd.DataFrame, kinds: pd.Series) -> None:
        self._jobs = jobs
        self._places = kinds.groupby(kinds).indices
        # The copy joins the columns into one block, whose rows are taken at once.
        self._runs = (
            jobs[list(NUMBER_COLUMNS)]
            .assign(
                completed=jobs.state == "COMPLETED",
                timed_out=have_timed_out(jobs),
                out_of_memory=jobs.state == "OUT_OF_MEMORY",
            )
            .copy()
        )

    def of(self, kind: int) -> pd.DataFrame:
        """Return the job table's numbers, with `completed`, `timed_out` and `out_of_memory`."""
        return self._runs.take(np.asarray(self._places[kind]))

    def newest_request(self, kind: int) -> Request:
        job = self._jobs.iloc[self._places[kind][-1]].dropna().to_dict()
        return Request(**{name: job[name] for name in Request.__slots__ if name in job})
