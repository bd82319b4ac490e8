"""Jobs as the (features, time, censoring, characteristics) of survival analysis."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ingest.history import events
from ingest.history.features import FEATURE_NAMES
from ingest.history.state import History, cpu_efficiency


@dataclass(frozen=True, slots=True)
class Observations:
    """One row for each attempt that started, indexed by job id."""

    features: pd.DataFrame  # as they were at submit
    time_s: pd.Series  # elapsed
    event: pd.Series  # True: it completed. False: censored by a timeout, a failure, or running on.
    characteristics: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        outcomes = self.time_s.to_frame().assign(event=self.event.to_numpy(np.int8))
        return pd.concat([outcomes, self.features, self.characteristics], axis=1).reset_index()


def observations(jobs: pd.DataFrame) -> Observations:
    """From a job table."""
    history, started = History(jobs), (jobs.start.notna() & jobs.elapsed_s.notna()).to_numpy()
    happened = history.unrecorded_events(jobs, np.arange(len(jobs)))
    watched = np.flatnonzero((happened["kind"] == events.SUBMIT) & started[happened["job"]])
    features = events.record_watching(history.arrays, happened, watched)
    ran = jobs.iloc[happened["job"][watched]].set_index("job_id")
    measured = ran.assign(cpu_efficiency=cpu_efficiency(ran))
    return Observations(
        pd.DataFrame(features, ran.index, list(FEATURE_NAMES), copy=False),
        ran.elapsed_s.rename("time_s"),
        (ran.state == "COMPLETED").rename("event"),
        measured[["peak_mem_mb", "cpu_efficiency", "peak_gpu_utilisation", "energy_j"]],
    )
