"""What needs an admin's attention now, each with its fix."""

from collections.abc import Iterable, Iterator

from forecast import Models
from ingest import WalltimeError
from policies.auto_limits import longest_silence_s
from scheduler_ext.admin import doctor, queue_checks
from scheduler_ext.config import Config
from scheduler_ext.journal.actions import Action, Result
from scheduler_ext.live_record.record import Concern, ModelInUse
from scheduler_ext.live_record.service_metrics import Metrics
from scheduler_ext.live_record.updates import UpdateCounts
from scheduler_ext.live_record.words import moment, span
from scheduler_ext.phrases import counted
from scheduler_ext.state import State

_LATELY_S = 86_400
_LONGEST_INGEST_LAG_S = 900
# A restart of the service costs a call or two, and a busy controller loses one now and then.
_HARMLESS_HOOK_FAILURES = 2
_HARMLESS_SHARE_OF_CALLS = 0.01
_OF_PAUSE_CHECKS = {
    "paused": "the service has paused some updates, after it saw one do harm",
    "marks": "the service's list of the values that it has set cannot be read",
}
# The names of concerns, the most pressing first.
_URGENCY = (
    "service", "poll", "marks", "paused", "cuts", "model", "log", "store", "advice", "updates",
    "refusals", "night", "ingest", "hook",
)  # fmt: skip


def by_urgency(concerns: Iterable[Concern]) -> tuple[Concern, ...]:
    return tuple(sorted(concerns, key=lambda concern: _URGENCY.index(concern.name)))


def current_model(state: State, now: float) -> tuple[ModelInUse | None, list[Concern]]:
    """Loading a model takes compiled code, so only its description and checksums are read."""
    models = Models(state.cluster_folder / "models")
    try:
        number = models.current_version()
        if number is None:
            return None, [Concern("model", "there is no model yet", doctor.MODEL_FIX)]
        about = next((one for one in models.versions() if one.version == number), None)
        models.check_sums(number)
        if not about:
            models.check(number)  # which says what is wrong
    except (WalltimeError, OSError) as error:
        unnamed = "the current model is missing or damaged"
        return None, [Concern("model", str(error), doctor.MODEL_FIX, unnamed)]
    if not about:  # it was saved just now
        return None, []
    model = ModelInUse(number, about.trained_at, about.jobs)
    check = doctor.model_age(state.config, now - model.trained_at, model.jobs)
    if check.status == "ok":
        return model, []
    return model, [Concern("model", f"the model is too old: {check.found}", check.fix)]


def of_service(state: State, metrics: Metrics, now: float, has_model: bool) -> Iterator[Concern]:
    """Without a usable model the service gives no advice, which need not be said twice."""
    check = doctor.service(state)
    last_poll = f"its last poll was at {moment(metrics.polled_at)}" if metrics.polled_at else ""
    if check.status == "fail":
        found = "; ".join(filter(None, ["the service does not answer", last_poll]))
        yield Concern("service", found, "Run `systemctl start walltime`.")
    elif now - (metrics.polled_at or 0) > longest_silence_s(state.config.period_s):
        found = "; ".join(filter(None, ["the service is not reading the queue", last_poll]))
        yield Concern("poll", found, "Look for the cause in `journalctl -u walltime`.")
    for paused in queue_checks.pauses(state):
        fix = paused.fix if paused.name == "paused" else "Run `walltime doctor`."
        yield Concern(paused.name, paused.found, fix, _OF_PAUSE_CHECKS[paused.name])
    if check.status == "fail":
        return
    if check.status == "warn" and has_model:
        if metrics.is_withheld:
            unnamed = "advice is withheld, since the model is old or has missed its promised risk"
            yield Concern("advice", f"the service {check.found}", check.fix, unnamed)
        else:
            unnamed = "the service sets no walltime=auto limit and no soft limit"
            fix = "Run `walltime doctor`, and mend what fails."
            yield Concern("updates", f"the service {check.found}", fix, unnamed)
    yield from _of_running_service(state.config, metrics)


def _of_running_service(config: Config, metrics: Metrics) -> Iterator[Concern]:
    calls = metrics.hook_answers + metrics.hook_failures
    if metrics.hook_failures > max(_HARMLESS_HOOK_FAILURES, _HARMLESS_SHARE_OF_CALLS * calls):
        found = (
            f"the hook got no answer in {metrics.hook_failures:,} of the {counted(calls, 'call')} "
            "that it has reported to this service, which includes any made while it was stopped"
        )
        fix = "Run `walltime doctor`, and look for 'walltime' in slurmctld's log."
        yield Concern("hook", found, fix)
    lag_s = metrics.ingest_lag_s or 0
    if lag_s > max(_LONGEST_INGEST_LAG_S, 3 * config.service.ingest_seconds):
        found = f"the service has not read accounting for {span(lag_s)}"
        yield Concern("ingest", found, "Run `walltime ingest` to see why, and check slurmdbd.")


def of_last_night(metrics: Metrics) -> Iterator[Concern]:
    night = f"the nightly run of {moment(metrics.night_ended_at or 0)}"
    if metrics.night_refused:
        found = f"{night} refused its new model"
        yield Concern("night", found, "Run `walltime models` to see why.")
    elif metrics.night_failed:
        yield Concern("night", f"{night} failed", "Run `walltime nightly` to see why.")


def of_updates(counts: UpdateCounts, now: float) -> Iterator[Concern]:
    lately = counts.seen_since(now - _LATELY_S)
    if cuts := sum(jobs for one, jobs in lately.items() if one.action is Action.RESTORE_CUT):
        found = f"Slurm cut the time limit of {counted(cuts, 'job')} to our TimeMin"
        fix = "Run `walltime doctor`, and stay at stage order until you know the cause."
        yield Concern("cuts", f"{found}, most recently in the last day", fix)
    if refused := [one for one in lately if one.result is Result.REFUSED]:
        reasons = "; ".join(sorted({one.reason for one in refused}))
        fix = "Run `walltime doctor`, and let our updates pass your slurm_job_modify."
        if not any("slurm_job_modify" in one.reason for one in refused):
            fix = "Look for the jobs in `journalctl -u walltime`."
        yield Concern("refusals", f"updates were refused in the last day ({reasons})", fix)
