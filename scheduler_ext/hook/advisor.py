"""Decides the reply to one question of the hook: advice, a limit for `auto`, or nothing."""

import json
import math
import mmap
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from forecast import Forecast, Verdict
from ingest import WalltimeError
from ingest.history.keys import name_stem
from scheduler_ext.advice_text import advice_json, advice_lines
from scheduler_ext.config import Config, Stage
from scheduler_ext.hook.protocol import Action, Question, Reply
from scheduler_ext.hook.submission import Submission, resolve
from scheduler_ext.service.decisions import Answer, Outcome
from scheduler_ext.service.live_model import ModelSnapshot
from scheduler_ext.service.marks import TIME_MIN, Marks
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.site import Site

DAY_S = 86_400
_NEW_LIMIT = (Verdict.SHORTEN, Verdict.EXTEND, Verdict.SET)


class RecentAdvice:
    """Who was advised on which kind of job in the last day, in memory that forks share.

    Two kinds that share a slot silence each other, which errs on the quiet side.
    """

    _SLOTS = 1 << 20

    def __init__(self) -> None:
        self._advised_at = memoryview(mmap.mmap(-1, 8 * self._SLOTS)).cast("q")

    def has(self, user: str, name: str, now: float) -> bool:
        return abs(now - self._advised_at[self._slot(user, name)]) < DAY_S

    def add(self, user: str, name: str, now: float) -> None:
        self._advised_at[self._slot(user, name)] = int(now)

    def _slot(self, user: str, name: str) -> int:
        return zlib.crc32(f"{user}\0{name_stem(name)}".encode()) % self._SLOTS


@dataclass(frozen=True, slots=True)
class Advisor:
    config: Config
    site: Site
    limits: Limits
    marks: Marks
    recent: RecentAdvice
    model: ModelSnapshot

    def answer(
        self, question: Question, now: float, release: Callable[[], None] = lambda: None
    ) -> tuple[Reply, Answer | None]:
        """The reply, and what to log of it.

        Calls `release` as soon as the reply is sure to be empty, so that slurmctld need not wait
        for a forecast that is only logged.
        """
        if question.get("event") == "modify":
            family, time_min = (int(float(question[key])) for key in ("family", "time_min"))
            ours = self.marks.owners_value(family, TIME_MIN, time_min) != time_min
            return Reply(Action.DROP_TIME_MIN if ours else Action.KEEP), None
        if question.get("event") != "submit":
            return Reply(text=self.model.withheld(now)), None  # `walltime doctor` is asking
        try:
            job = resolve(question, self.site, self.limits)
        except (WalltimeError, ValueError):
            return Reply(), None  # Slurm will say what is wrong with it
        reply, outcome, detail = self._decide(job, now, release)
        limit_s = reply.minutes * 60 if reply.action is Action.SET_LIMIT else None
        return reply, Answer(now, job.request, outcome, detail, limit_s)

    def _decide(
        self, job: Submission, now: float, release: Callable[[], None]
    ) -> tuple[Reply, Outcome, str]:
        request, wishes = job.request, job.wishes
        if why := self.model.withheld(now):
            text = json.dumps({"error": why}) if job.wants_json else f"no advice: {why}"
            return Reply(text=f"walltime: {text}" if wishes.explain else ""), Outcome.WITHHELD, why
        if wishes.off and not wishes.explain:
            return Reply(), Outcome.QUIET, "its comment says walltime=off"

        shadow = not self.config.stage_of(job.partitions).includes(Stage.ADVISE)
        silenced = self._why_silenced(job, now)
        if not wishes.explain and (shadow or (silenced and not wishes.auto)):
            release()
        assert self.model.forecaster
        forecast = self.model.forecaster.forecast(request, now, job.longest_s)
        if wishes.explain:
            lines = advice_lines(request, forecast)
            if job.wants_json:
                lines = [json.dumps({"lines": lines, "json": advice_json(request, forecast)})]
            return _say(lines), Outcome.EXPLAINED, _summary(forecast)

        if wishes.auto:
            if not (minutes := _auto_minutes(job, forecast)):
                return Reply(), Outcome.QUIET, f"{_summary(forecast)}; walltime=auto kept its limit"
            if shadow:
                return Reply(), Outcome.SHADOW, f"would have set its limit to {minutes} min"
            text = f"walltime: time limit set to {minutes} min, as walltime=auto asks"
            reply = Reply(Action.SET_LIMIT, minutes, text if job.reads_advice else "")
            return reply, Outcome.LIMIT_SET, f"{_summary(forecast)}; limit set to {minutes} min"

        if why := self._why_not_worth_saying(job, forecast) or silenced:
            return Reply(), Outcome.QUIET, f"{_summary(forecast)}; {why}"
        if shadow:
            return Reply(), Outcome.SHADOW, f"would have advised: {_summary(forecast)}"
        self.recent.add(request.user, request.name, now)
        return _say(advice_lines(request, forecast)), Outcome.ADVISED, _summary(forecast)

    def _why_not_worth_saying(self, job: Submission, forecast: Forecast) -> str:
        advice, request = self.config.advice, job.request
        if forecast.verdict not in _NEW_LIMIT or forecast.suggested_s is None:
            return "nothing to act on"
        saving_s = request.limit_s - forecast.suggested_s
        if forecast.verdict is Verdict.SHORTEN and saving_s < advice.min_saving_minutes * 60:
            return "the saving is too small to mention"
        return ""

    def _why_silenced(self, job: Submission, now: float) -> str:
        advice, request = self.config.advice, job.request
        quiet_accounts = map(str.lower, advice.quiet_accounts)
        if request.user in advice.quiet_users or request.account in quiet_accounts:
            return "the site has turned advice off for its owner"
        if not (job.reads_advice and job.is_plain):
            return "its owner opted out, a program submitted it, or it is no plain batch job"
        return "already advised today" * self.recent.has(request.user, request.name, now)


def _auto_minutes(job: Submission, forecast: Forecast) -> int | None:
    if forecast.verdict not in _NEW_LIMIT or forecast.suggested_s is None or not job.is_plain:
        return None
    most_s = min(job.longest_s, job.request.limit_s if job.has_own_limit else math.inf)
    limit_s = min(max(forecast.suggested_s, job.shortest_s), most_s)
    # No risk is stated for a limit that was cut to fit the partition: it is above the site's.
    if limit_s == job.request.limit_s or (limit_s < job.request.limit_s and forecast.risk is None):
        return None
    return math.ceil(limit_s / 60) if job.shortest_s <= limit_s < math.inf else None


def _say(lines: list[str]) -> Reply:
    return Reply(text="\n".join(f"walltime: {line}" for line in lines if line))


def _summary(forecast: Forecast) -> str:
    verdict = forecast.verdict.replace("_", " ")
    if forecast.verdict not in _NEW_LIMIT or forecast.suggested_s is None:
        return verdict
    risk = "" if forecast.risk is None else f" at {forecast.risk:.0%} risk"
    return f"{verdict} to {forecast.suggested_s / 60:.0f} min{risk}"
