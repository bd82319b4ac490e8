"""One night's work. Each step is atomic, so a run may be killed anywhere and run again."""

import fcntl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

import forecast
import ingest
from forecast import Model, Models, Settings
from ingest import WalltimeError
from scheduler_ext.nightly import versions
from scheduler_ext.nightly.check import Check
from scheduler_ext.nightly.metrics import write_metrics
from scheduler_ext.nightly.outcome import Night
from scheduler_ext.nightly.promotion import check_candidate, jobs_to_check_on
from scheduler_ext.state import State

Say = Callable[[str], None]
# It is given the model that serves after the night.
WriteReport = Callable[[Model | None], Path]
# It is given the state, the jobs, and whether the jobs' cluster runs here.
StartReport = Callable[[State, pd.DataFrame, bool], WriteReport]
# It is given the state, the jobs, the model and `warn`, and returns how many mails it sent.
SendDigests = Callable[[State, pd.DataFrame, Model | None, Say], int]


def run_night(
    state: State,
    files: Sequence[Path],
    start_report: StartReport | None,
    say: Say,
    warn: Say,
    hints: ingest.Hints | None = None,
    send_digests: SendDigests | None = None,
) -> Night:
    """Raises WalltimeError on any failure, a refused model included.

    Args:
        files: To ingest in place of live accounting.
        start_report: Is called before training, and what it returns once the model is settled.
            None leaves the report as it is.
        say: Is told of each step that is done.
        warn: Is told what an admin must know even if the run succeeds.
        hints: What the files may not say of themselves.
        send_digests: Is called last, if the configuration asks for that.
    """
    night, began = Night(), time.monotonic()
    with _shortages_explained(state), _alone(state):
        try:
            _work(state, files, hints, start_report, send_digests, night, say, warn)
        except BaseException:
            night.seconds = time.monotonic() - began
            with suppress(OSError, WalltimeError):  # the first fault is the one to tell
                write_metrics(state, night, succeeded=False)
            raise
        night.seconds = time.monotonic() - began
        write_metrics(state, night, succeeded=True)
    return night


def _work(
    state: State,
    files: Sequence[Path],
    hints: ingest.Hints | None,
    start_report: StartReport | None,
    send_digests: SendDigests | None,
    night: Night,
    say: Say,
    warn: Say,
) -> None:
    models, store, settings = state.models(), state.store(), state.settings
    current = _sound_model(models, warn)
    version = versions.serving(models)
    if files:
        intake = ingest.ingest_files(store, files, hints)
    else:
        intake = ingest.ingest_live(store, state.accounting())
    night.new_jobs, night.rows_set_aside = intake.added.new, intake.tally.set_aside.total()
    say(f"Stored {night.new_jobs:,} new jobs and updated {intake.added.updated:,}.")
    for reason in intake.tally.reasons():
        say(f"Set aside {reason}")

    # The new jobs may have brought another cluster, and that may be the one that is meant.
    state = state.of_one_cluster()
    if state.models().folder != models.folder:
        models = state.models()
        current = _sound_model(models, warn)
        version = versions.serving(models)
    jobs = jobs_to_check_on(state.store(), settings)
    if not (jobs.end.notna() & (jobs.elapsed_s > 0)).any():
        raise WalltimeError(
            "no stored job has run and ended, so there is nothing to learn from yet. If the "
            "cluster has run jobs, check that `sacct --allusers` shows them to this user"
        )
    silent_days = (time.time() - forecast.last_moment(jobs)) / 86_400
    if not files and silent_days > state.config.model.max_age_days:
        warn(
            f"accounting has shown no job for {silent_days:.0f} days. If the cluster is in use, "
            "check that `sacct --allusers` shows its jobs to this user"
        )
    write_report = None
    if start_report:
        is_live = not files and not state.is_of_another_cluster()
        write_report = start_report(state, jobs, is_live)
    night.check, model = _candidate(jobs, settings, version, current)
    state.claim_cluster_folder()
    saved = models.save(replace(model, notes={"check": asdict(night.check), "replaced": version}))
    if versions.serving(models) != version:
        warn(f"model {saved} was not promoted: somebody chose another during the run")
    elif not night.check.refusal:
        models.promote(saved)
        night.promoted, current = saved, model
        say(f"Promoted model {saved}, refitted on all {model.jobs:,} jobs. {night.check.summary}")
    versions.prune(models)

    if write_report:
        night.report = str(write_report(current))
        say(f"The report is {night.report}")
    if send_digests and state.config.digest.nightly:
        try:
            night.digests_sent = send_digests(state, jobs, current, warn)
            say(f"Digests sent: {night.digests_sent:,}.")
        except WalltimeError as error:
            if not night.check.refusal:
                raise WalltimeError(f"all went well but the digest: {error}") from None
            warn(f"the digest: {error}")
    if refusal := night.check.refusal:
        stays = f"Model {version} stays" if current else "There is no model yet"
        raise WalltimeError(
            f"refused model {saved}: {refusal}. {stays}, and the next run tries again. Look for a "
            "change in walltime.toml or in accounting; `walltime train` promotes without a check"
        )


def _candidate(
    jobs: pd.DataFrame, settings: Settings, version: int | None, current: Model | None
) -> tuple[Check, Model]:
    """One that passes is refitted on everything. One that does not is kept as it was."""
    walk = forecast.Walk(jobs, settings)
    check, candidate = check_candidate(walk, version, current)
    if candidate and check.refusal:
        return check, candidate
    return check, walk.train(forecast.last_moment(jobs), previous=current)


def _sound_model(models: Models, warn: Say) -> Model | None:
    """A damaged one is replaced before anything else can fail."""
    try:
        return None if models.current_version() is None else models.load()
    except WalltimeError as error:
        problem = str(error).rpartition(": ")[0]  # without its remedy, which is what we do next
    try:
        earlier = versions.roll_back(models)
    except WalltimeError:
        warn(f"{problem}. No earlier model can serve, so tonight's starts afresh")
        return None
    warn(f"{problem}. Went back to model {earlier}")
    return models.load()


@contextmanager
def _alone(state: State) -> Iterator[None]:
    """The kernel lets go of the lock however the run ends.

    NFS grants an exclusive lock only on a file that is open for writing.
    """
    with state.private_file("nightly.lock").open("r+b") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WalltimeError(
                f"another nightly run is at work in {state.folder}. Let it finish; if it hangs, "
                f"`fuser {lock.name}` names its process on the machine that runs it"
            ) from None
        yield


@contextmanager
def _shortages_explained(state: State) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WalltimeError(
            f"{error.filename or state.folder}: {error.strerror or error}. Check its disk and "
            "permissions. No job is lost, and the next run catches up"
        ) from None
    except MemoryError:
        raise WalltimeError(
            f"out of memory. Allow the run more, or lower window_jobs in {state.config_file}"
        ) from None
