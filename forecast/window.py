"""The stretch of stored history that a model learns from."""

from typing import TYPE_CHECKING

import pandas as pd

from forecast.settings import Settings

if TYPE_CHECKING:
    from ingest import Store


def last_moment(jobs: pd.DataFrame) -> float:
    """The latest that a job table knows of, its running jobs' elapsed time included."""
    latest = jobs.end.fillna(jobs.start + jobs.elapsed_s).fillna(jobs.start).fillna(jobs.submit)
    return float(latest.max()) if len(jobs) else 0.0


def training_window(store: "Store", settings: Settings, now: float | None = None) -> pd.DataFrame:
    """At most `window_jobs` jobs, from the `window_days` before `now` or the newest job."""
    jobs = store.jobs(newest=settings.window_jobs)
    since = (jobs.submit.max() if now is None else now) - settings.window_days * 86_400
    return jobs[jobs.submit >= since].reset_index(drop=True)
