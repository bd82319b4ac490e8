"""The stretch of stored history that a model learns from."""

import time
from typing import TYPE_CHECKING

import pandas as pd

from forecast.settings import Settings

if TYPE_CHECKING:
    from ingest import Store

_CLOCKS_DIFFER_S = 86_400


def last_moment(jobs: pd.DataFrame) -> float:
    """The latest that a job table knows of, its running jobs' elapsed time included."""
    latest = jobs.end.fillna(jobs.start + jobs.elapsed_s).fillna(jobs.start).fillna(jobs.submit)
    return float(latest.max()) if len(jobs) else 0.0


def without_future(jobs: pd.DataFrame) -> pd.DataFrame:
    """One record stamped by a clock that had jumped ahead would make all others seem ancient."""
    ahead = jobs[["submit", "start", "end"]].gt(time.time() + _CLOCKS_DIFFER_S).any(axis=1)
    return jobs[~ahead].reset_index(drop=True) if ahead.any() else jobs


def training_window(store: Store, settings: Settings) -> pd.DataFrame:
    """At most `window_jobs` jobs, from the `window_days` before the newest job."""
    jobs = without_future(store.jobs(newest=settings.window_jobs))
    since = jobs.submit.max() - settings.window_days * 86_400
    return jobs[jobs.submit >= since].reset_index(drop=True)
