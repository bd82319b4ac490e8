"""Decides the reply to one question of the hook: advice, a limit for `auto`, jobs, or nothing."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from forecast import Forecast
from ingest import WalltimeError
from ingest.history.keys import kind_of
from ingest.spellings import as_recorded
from policies.auto_limits import NOT_ADVISED
from policies.speaking_up import why_not_worth_saying
from scheduler_ext.advice_reasons import reason_in_words
from scheduler_ext.advice_text import advice_json, advice_lines, submit_lines
from scheduler_ext.config import Config, Stage
from scheduler_ext.hook import own_time_min
from scheduler_ext.hook.auto import AutoRules, as_auto_job
from scheduler_ext.hook.job_lister import JobLister, starts_given
from scheduler_ext.hook.job_probe import as_reply_text, job_asked_for
from scheduler_ext.hook.protocol import Action, Question, Reply
from scheduler_ext.hook.recent import RecentAdvice
from scheduler_ext.hook.submission import Submission, resolve
from scheduler_ext.journal.marks import Marks
from scheduler_ext.journal.spool import (
    AUTO_DECLINED,
    WOULD_SET_LIMIT,
    Answer,
    AutoJob,
    Figures,
    LimitEdit,
    Outcome,
    StartForecast,
)
from scheduler_ext.live_model import ModelSnapshot
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.time_text import spoken_time

_AUTO_KEPT = "walltime=auto left the time limit as it is"
_KNOWN_WISHES = "auto, explain, off and size:N"


class Response(NamedTuple):
    """The reply, and what to write to the spool."""

    reply: Reply
    answer: Answer | None = None
    auto_job: AutoJob | None = None
    limit_edit: LimitEdit | None = None
    figures: Figures | None = None
    starts: tuple[StartForecast, ...] = ()


class _Decision(NamedTuple):
    outcome: Outcome
    detail: str  # for the log
    lines: tuple[str, ...] = ()  # for the user
    limit_s: int | None = None
    figures: Figures | None = None


@dataclass(frozen=True, slots=True)
class Advisor:
    config: Config
    guard: JobGuard
    marks: Marks
    recent: RecentAdvice
    model: ModelSnapshot
    auto: AutoRules
    jobs: JobLister | None  # None if the service failed to make one

    def answer(
        self, question: Question, now: float, release: Callable[[Reply], None] = lambda reply: None
    ) -> Response:
        """Calls `release` with a reply that is certain early.

        Then slurmctld need not wait for a forecast that is only logged.
        """
        if question.get("event") == "modify":
            reply, edit = own_time_min.at_update(question, self.config, self.guard, self.marks)
            return Response(reply, limit_edit=edit)
        if question.get("event") == "auto-status":
            return Response(Reply(text=self.auto.against_all))
        if question.get("event") != "submit":  # `walltime doctor` is asking
            return Response(Reply(text=self.model.withheld(now)))
        # This comes first, since Slurm may go on to refuse the job that carries the question.
        if (job_id := job_asked_for(question)) is not None:
            return self._job_listing(question, job_id, now)
        try:
            job = resolve(question, self.guard.site, self.guard.limits)
        except WalltimeError, ValueError:
            return Response(Reply(Action.UNKNOWN))  # mostly Slurm will say what is wrong with it

        reply = own_time_min.at_submit(job, self.config, self.guard)
        if job.wishes.unknown and not (job.wants_json or job.wants_silence):
            unknown = ", ".join(repr(word[:40]) for word in job.wishes.unknown[:3])
            reply = _adding(reply, f"unknown wish {unknown}; walltime= takes {_KNOWN_WISHES}")
        decision = self._decide(job, now, reply, release)
        if decision.limit_s is not None:
            reply = replace(reply, action=Action.SET_LIMIT, amount=decision.limit_s // 60)
        answer = Answer(now, job.request, decision.outcome, decision.detail, decision.limit_s)
        lines = () if job.wants_silence else decision.lines
        auto_job = self._note(job, decision, now)
        return Response(_adding(reply, *lines), answer, auto_job, figures=decision.figures)

    def _job_listing(self, question: Question, job_id: str, now: float) -> Response:
        """Return the answer to `walltime jobs`."""
        # Slurm has authenticated this name. Nothing else in the question may choose the user.
        user = as_recorded(question.get("user_name", ""))
        if not (user and self.jobs):
            return Response(Reply(Action.UNKNOWN))
        listing = self.jobs.listing(user, job_id, now, self.model, self.guard, self.marks)
        return Response(Reply(text=as_reply_text(listing)), starts=starts_given(listing))

    def _decide(
        self, job: Submission, now: float, so_far: Reply, release: Callable[[Reply], None]
    ) -> _Decision:
        request, wishes = job.request, job.wishes
        if why := self.model.withheld(now):
            line = json.dumps({"error": why}) if job.wants_json else f"no advice: {why}"
            lines = (line,) if wishes.explain else ()
            return _Decision(Outcome.WITHHELD, why, (*lines, *_auto_kept(job, why)))
        if wishes.off and not wishes.explain:
            why = "its comment says walltime=off"
            return _Decision(Outcome.QUIET, why, _auto_kept(job, why))

        shadow = not self.config.stage_of(job.partitions).includes(Stage.ADVISE)
        silenced = self._why_silenced(job, now)
        if not (wishes.explain or wishes.auto) and (shadow or silenced):
            release(so_far)
        forecaster = self.model.forecaster
        assert forecaster
        forecast = forecaster.forecast(request, now, job.longest_s)
        summary = _summary(forecast)
        if wishes.explain:
            forecast = forecaster.with_waits(forecast, request, now, job.is_deferred)
            advice = advice_lines(request, forecast, job.memory)
            if job.wants_json:
                fields = advice_json(request, forecast, job.memory)
                advice = [json.dumps({"lines": advice, "json": fields})]
            kept = _auto_kept(job, "its comment says walltime=explain")
            told = _wait_told(job, forecast)
            return _Decision(Outcome.EXPLAINED, summary, (*advice, *kept), figures=told)
        if wishes.auto:
            return self._decide_auto(job, forecast, now, shadow, so_far)

        least_saving_s = self.config.advice.min_saving_minutes * 60
        if why := why_not_worth_saying(forecast, request.limit_s, least_saving_s) or silenced:
            return _Decision(Outcome.QUIET, f"{summary}; {why}")
        figures = Figures(forecast.new_limit_s)
        if shadow:
            return _Decision(Outcome.SHADOW, f"would have advised: {summary}", figures=figures)
        self.recent.add(request, now)
        forecast = forecaster.with_waits(forecast, request, now, job.is_deferred)
        said = tuple(submit_lines(request, forecast, job.memory))
        return _Decision(Outcome.ADVISED, summary, said, figures=figures)

    def _decide_auto(
        self, job: Submission, forecast: Forecast, now: float, shadow: bool, so_far: Reply
    ) -> _Decision:
        rules = replace(self.auto, against_all="") if shadow else self.auto
        chosen = rules.limit(job, forecast, now)
        why_not = chosen.why_not
        if why_not == NOT_ADVISED:
            why_not = reason_in_words(job.request, forecast)
        if job.has_time_min and so_far.action is not Action.KEEP:
            why_not = "the job gives its own --time-min"
        if why_not or chosen.limit_s is None:
            detail = f"{_summary(forecast)}; {AUTO_DECLINED}: {why_not}"
            return _Decision(Outcome.QUIET, detail, _auto_kept(job, why_not))

        minutes = chosen.limit_s // 60
        if shadow:
            would = f"{WOULD_SET_LIMIT} to {minutes} min"
            kept = _auto_kept(job, f"walltime only watches this partition, and {would}")
            return _Decision(Outcome.SHADOW, would, kept, figures=Figures(chosen.limit_s))
        line = f"time limit set to {minutes} min, as walltime=auto asks"
        if job.request.limit_s == math.inf:
            line += "; it will be raised if the job needs more"
        elif chosen.limit_s < job.request.limit_s:
            line += f"; it will be raised as needed, up to {spoken_time(job.request.limit_s)}"
        detail = f"{_summary(forecast)}; limit set to {minutes} min"
        return _Decision(Outcome.LIMIT_SET, detail, (line,), chosen.limit_s)

    def _note(self, job: Submission, decision: _Decision, now: float) -> AutoJob | None:
        """A job whose limit stays is noted too, so that it is not taken for a shortened one."""
        limit_s = decision.limit_s or job.request.limit_s
        if not job.wishes.auto or job.wishes.explain or not limit_s >= 60:
            return None
        auto_job = as_auto_job(job, limit_s, now)
        self.auto.recent.add(auto_job, kind_of(job.request))
        return auto_job

    def _why_silenced(self, job: Submission, now: float) -> str:
        advice, request = self.config.advice, job.request
        quiet_accounts = map(str.lower, advice.quiet_accounts)
        if request.user in advice.quiet_users or request.account in quiet_accounts:
            return "the site has turned advice off for its owner"
        if not (job.reads_advice and job.is_plain):
            return "its owner opted out, a program submitted it, or it is no plain batch job"
        if self.recent.has(request, now):
            return "already advised today"
        return ""


def _auto_kept(job: Submission, why: str) -> tuple[str, ...]:
    """Whoever asks for `auto` is told what came of it."""
    return (f"{_AUTO_KEPT}: {why}",) if job.wishes.auto and not job.wants_json else ()


def _wait_told(job: Submission, forecast: Forecast) -> Figures | None:
    """The wait of a held or dependent job counts from its release, and so names no start time."""
    if not forecast.wait or job.is_deferred or job.wants_silence:
        return None
    return Figures(typical_s=forecast.wait.typical_s, latest_s=forecast.wait.latest_s)


def _adding(reply: Reply, *lines: str) -> Reply:
    said = [reply.text, *(f"walltime: {line}" for line in lines if line)]
    return replace(reply, text="\n".join(filter(None, said)))


def _summary(forecast: Forecast) -> str:
    verdict = forecast.verdict.replace("_", " ")
    if forecast.new_limit_s is None:
        return verdict
    risk = "" if forecast.risk is None else f" at {forecast.risk:.0%} risk"
    return f"{verdict} to {forecast.new_limit_s / 60:.0f} min{risk}"
