"""Answers one user straight from the store, where no service keeps the whole history."""

import pandas as pd

from forecast.answers import Forecast
from forecast.forecaster import Forecaster
from forecast.model import Model
from forecast.settings import Settings
from forecast.window import last_moment, without_future
from ingest import Request, Store, job_table

_OWN_JOBS = 5000  # of one user; features read only the last few of each kind
_QUEUE_JOBS = 10_000  # that started, of anyone: they show how the queue has been moving


def jobs_for_one_user(store: Store, user: str, account: str = "") -> pd.DataFrame:
    """Return the few stored jobs that bear on one user's forecasts, which are quick to read."""
    own = store.jobs(user=user, newest=_OWN_JOBS)
    tables = [own, store.open_jobs(), store.jobs(newest=_QUEUE_JOBS, started=True)]
    if account := account or next(iter(own.account.dropna()[-1:]), ""):
        tables.append(store.jobs(account=account, newest=_OWN_JOBS))
    return without_future(job_table(pd.concat(tables)))


def local_forecast(
    store: Store, model: Model, request: Request, settings: Settings, is_deferred: bool = False
) -> Forecast:
    """Answer one question, with its waits, as of the store's last news."""
    jobs = jobs_for_one_user(store, request.user, request.account)
    now = max(model.through, last_moment(jobs)) + 1
    forecaster = Forecaster.of_few_jobs(model, jobs, settings, now)
    return forecaster.with_waits(forecaster.forecast(request, now), request, now, is_deferred)
