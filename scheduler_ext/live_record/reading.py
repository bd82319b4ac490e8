"""Puts the live record together from the decision log, the store, the metrics and the checks."""

from dataclasses import dataclass, replace

import pandas as pd

from ingest import WalltimeError, job_table
from ingest.store.sweeps import OUTLINE
from policies.auto_limits import longest_silence_s
from scheduler_ext.journal.actions import Action
from scheduler_ext.journal.decisions import SUBMIT_LAG_S
from scheduler_ext.journal.log_file import FILE_NAME
from scheduler_ext.live_record import answers, attention, start_times, weeks
from scheduler_ext.live_record.log_reader import LogReader, as_exceptions, reading_log
from scheduler_ext.live_record.readiness import later_stages
from scheduler_ext.live_record.record import Concern, LiveRecord, StageChange, Stages
from scheduler_ext.live_record.service_metrics import Metrics
from scheduler_ext.live_record.stored_jobs import with_families
from scheduler_ext.live_record.submissions import read_submissions
from scheduler_ext.live_record.updates import UpdateCounts
from scheduler_ext.state import State

_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class _Accounted:
    attempts: pd.DataFrame  # of the period, with the columns of OUTLINE and `family`
    known_until: float  # when accounting was last read
    is_readable: bool = False


def read_live_record(
    state: State, now: float, days: float = 30, ask_slurm: bool = True, last_night: bool = True
) -> LiveRecord | None:
    """Return the record, or None where no service has run on this folder for this cluster.

    A log or a store that cannot be read becomes an item of `attention`.

    Args:
        ask_slurm: False leaves out the checks of Slurm's settings for later stages.
        last_night: False leaves out how the last nightly run went, for that run's own report.

    Raises:
        WalltimeError: The configuration has a mistake.
    """
    if not _has_served(state):
        return None
    config = state.config
    metrics = Metrics.read(state)  # before the log, which then has all that this poll saw
    model, of_model = attention.current_model(state, now)
    concerns = [*attention.of_service(state, metrics, now, has_model=not of_model), *of_model]
    record = LiveRecord(now, days, config.stage, as_exceptions(config.stages), model=model)

    since = now - days * _DAY_S
    accounted = _Accounted(with_families(job_table(pd.DataFrame())[list(OUTLINE)]), now)
    try:
        if state.has_store():
            record, accounted = _with_store(record, state, since)
    except WalltimeError as error:
        fix = "Mend the store: until then, no job's end is counted here."
        concerns.append(Concern("store", str(error), fix, "the store of jobs cannot be read"))

    counts = UpdateCounts()
    looked_at = now - longest_silence_s(config.period_s)
    if metrics.polled_at:
        looked_at = metrics.polled_at - metrics.poll_s
    try:
        with reading_log(state, since) as log:
            record = _with_stages(record, log.stage_changes())
            counts.read(log, record.stage_changes[0].at if record.stage_changes else now)
            record = _with_updates(record, counts)
            record = _with_answers(record, log, state, accounted, looked_at)
    except WalltimeError as error:
        unnamed = "the decision log cannot be read, so counts are missing"
        fix = "Try again; if the log is damaged, restart the service, which keeps what it can read."
        concerns.append(Concern("log", f"{unnamed}: {error}", fix, unnamed))

    concerns += attention.of_updates(counts, now)
    if last_night:
        concerns += attention.of_last_night(metrics)
    readiness = later_stages(state, record.stage, metrics, record.shadow, ask_slurm)
    return replace(record, attention=attention.by_urgency(concerns), later_stages=readiness)


def _has_served(state: State) -> bool:
    """A service makes the log and the spool as it starts. They are about this machine's cluster."""
    try:
        (state.folder / FILE_NAME).stat()
    except FileNotFoundError, NotADirectoryError:
        if not state.spool_folder.exists():
            return False
    except PermissionError:
        raise WalltimeError(
            f"{state.folder} is private: run this as root or as Slurm's user"
        ) from None
    if not state.picked_cluster:
        return True
    if state.config.cluster:
        return state.picked_cluster == state.config.cluster
    return not state.is_of_another_cluster()


def _with_store(record: LiveRecord, state: State, since: float) -> tuple[LiveRecord, _Accounted]:
    store = state.store()
    now = record.as_of
    known_until = min(store.progress().read_at or now, now)
    runs = store.occupancy(weeks.week_starts(now)[0])
    by_week = weeks.by_week(runs, now, known_until)
    record = replace(record, weeks=by_week, load_unit=weeks.load_unit(runs))
    del runs
    attempts = with_families(store.outlines(since - SUBMIT_LAG_S))
    return record, _Accounted(attempts, known_until, is_readable=True)


def _with_stages(record: LiveRecord, changes: tuple[StageChange, ...]) -> LiveRecord:
    if not changes:
        return record
    configured = Stages(record.stage, record.exceptions)
    current = Stages(changes[-1].stage, changes[-1].exceptions)
    since = changes[-1].at
    for change in reversed(changes):
        if change.stage is not current.stage:
            break
        since = change.at
    return replace(
        record,
        stage=current.stage,
        exceptions=current.exceptions,
        stage_since=since,
        not_taken_up=None if configured == current else configured,
        stage_changes=changes,
    )


def _with_updates(record: LiveRecord, counts: UpdateCounts) -> LiveRecord:
    return replace(
        record,
        raised_when_near=counts.of(Action.RAISE_NEAR),
        whole_requests=counts.of(Action.GIVE_BACK),
        cuts_restored=counts.of(Action.RESTORE_CUT),
        boosts=counts.of(Action.BOOST),
        soft_limits=counts.of(Action.SOFT_LIMIT),
    )


def _with_answers(
    record: LiveRecord, log: LogReader, state: State, accounted: _Accounted, looked_at: float
) -> LiveRecord:
    attempts = accounted.attempts
    known_until = accounted.known_until
    jobs = read_submissions(log, attempts, looked_at)
    forecasts = pd.concat([log.starts(), start_times.told_at_submit(jobs)], ignore_index=True)
    # A job that was given a start time in the period may have been submitted before it.
    earlier = forecasts.submit[forecasts.submit < log.since - SUBMIT_LAG_S].unique()
    if len(earlier) and accounted.is_readable:
        older = state.store().submitted_at(earlier)[list(OUTLINE)]
        attempts = pd.concat([with_families(older), attempts], ignore_index=True)
    was_given = forecasts.was_given == 1
    return replace(
        record,
        advice=answers.advice(jobs),
        auto=answers.auto_limits(jobs),
        shadow=answers.shadow_answers(jobs, known_until),
        starts_given=start_times.judge(forecasts[was_given], attempts, known_until),
        starts_not_given=start_times.judge(forecasts[~was_given], attempts, known_until),
    )
