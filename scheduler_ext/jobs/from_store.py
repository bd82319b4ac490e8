"""A user's jobs from the state folder, as of the store's last news, where no service answers."""

import pandas as pd

from forecast import Forecaster, last_moment, without_future
from forecast.local import jobs_for_one_user
from ingest import WalltimeError
from scheduler_ext.jobs.accounted import MOST_JOBS, RECENT_S, accounted_jobs
from scheduler_ext.jobs.ids import leading_id
from scheduler_ext.jobs.listing import Listing, Source
from scheduler_ext.jobs.reporter import Reporter
from scheduler_ext.jobs.selection import UserJobs
from scheduler_ext.state import State


def listing_from_store(state: State, user: str, job_id: str = "") -> Listing:
    """Return the user's list of jobs, or only the job with this id, however long ago it ended."""
    state = state.for_advice().of_one_cluster()
    store = state.store()
    history = jobs_for_one_user(store, user)
    if history.empty:
        raise WalltimeError(f"the store in {state.folder} has no jobs: run `walltime ingest`")
    as_of = last_moment(history)

    own = without_future(store.jobs(user=user, newest=MOST_JOBS))
    if job_id:
        own = own[own.job_id.map(leading_id) == leading_id(job_id)]
    else:
        own = own[own.end.isna() | (own.end >= as_of - RECENT_S)]
    own = own.drop_duplicates("job_id", keep="last")  # of a requeued job, the last attempt
    own = _as_of(own, history, as_of)
    accounted = {job.job_id: job for job in accounted_jobs(own)}
    jobs = UserJobs((job for job in accounted.values() if job.waiting or job.running), accounted)

    forecaster = None
    numbers = {}
    notes = [*filter(None, [state.cluster_caveat()])]
    try:
        model = state.models().load() if state.promoted_at is not None else None
        why_none = state.without_model()
    except WalltimeError as error:
        model = None
        why_none = str(error)
    if not model:
        notes.append(f"no forecasts: {why_none}")
    elif accounted:
        forecaster = Forecaster.of_few_jobs(model, history, state.settings, as_of)
        waiting = own[own.start.isna() & own.end.isna()]
        numbers = dict(zip(waiting.job_id, forecaster.numbers(waiting).tolist(), strict=True))
    listing = Reporter(Source.STORE, as_of, as_of, forecaster, numbers).listing(user, jobs, job_id)
    listing.notes = notes
    return listing


def _as_of(own: pd.DataFrame, history: pd.DataFrame, moment: float) -> pd.DataFrame:
    """Fill in what an export may lack."""
    if history.eligible.isna().all():  # otherwise every waiting job would seem to be held
        own = own.assign(eligible=own.submit)
    return own.assign(elapsed_s=own.elapsed_s.fillna(own.end.fillna(moment) - own.start))
