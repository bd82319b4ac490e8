"""Records what a poll did, for `walltime status`.

While the service guards jobs, the `note_` methods only keep what they are handed. All work on it,
and so all that can fail or wait, is in `write`, which comes after the poll's updates.
"""

import math
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scheduler_ext.config import Config, Stage
from scheduler_ext.jobs.obstacles import Starts, obstacle_of
from scheduler_ext.journal.actions import (
    Action,
    Effect,
    Result,
    decided_effects,
    raise_action,
    refusal_phrase,
)
from scheduler_ext.journal.decisions import QueueDecision
from scheduler_ext.journal.record_log import JobAction, RecordLog
from scheduler_ext.journal.spool import Entry, StartForecast
from scheduler_ext.live_model import ModelSnapshot
from scheduler_ext.service.hard_limits import Raise
from scheduler_ext.service.planner import Wanted
from scheduler_ext.service.view import View
from scheduler_ext.slurm.arrays import first_task
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.slurm.refusals import Refusal, RefusedJobs
from scheduler_ext.state_folder import StateFolder

_MOST_UNWRITTEN = 200_000  # rows of each kind that are kept while the log cannot be written
_MOST_START_FORECASTS = 200  # in one poll; of more new jobs, a random sample is forecast
_DAY_S = 86_400


class _Sent(NamedTuple):
    wanted: Sequence[Wanted]  # what the changes were chosen from
    changes: Sequence[Change]
    refusals: Sequence[Refusal]


class Recorder:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._log: RecordLog | None = None
        self._wanted: Sequence[Wanted] = ()
        self._decided: list[tuple[QueuedJob, QueueDecision]] = []
        self._sent: list[_Sent] = []
        self._raised: list[tuple[Sequence[Raise], Sequence[Refusal]]] = []
        self._actions = deque[JobAction](maxlen=_MOST_UNWRITTEN)
        self._calls = deque[Entry](maxlen=_MOST_UNWRITTEN)
        self._starts = deque[StartForecast](maxlen=_MOST_UNWRITTEN)
        self._last_effects: dict[int, tuple[Effect, ...]] = {}  # by family
        self._forecast_families: set[int] = set()
        self._pruned_at = -math.inf

    def close(self) -> None:
        if self._log:
            self._log.close()

    @property
    def has_notes(self) -> bool:
        """Whether anything is still to be written."""
        noted = self._decided, self._sent, self._raised, self._actions, self._calls, self._starts
        return any(noted)

    def note_decision(self, job: QueuedJob, decision: QueueDecision) -> None:
        self._decided.append((job, decision))

    def note_wanted(self, wanted: Sequence[Wanted]) -> None:
        self._wanted = wanted

    def note_sent(self, changes: Sequence[Change], refusals: Sequence[Refusal]) -> None:
        self._sent.append(_Sent(self._wanted, changes, refusals))

    def note_raises(self, raises: Sequence[Raise], refusals: Sequence[Refusal]) -> None:
        self._raised.append((raises, refusals))

    def note_calls(self, calls: Sequence[Entry]) -> None:
        self._calls.extend(calls)

    def forecast_starts(self, view: View, model: ModelSnapshot) -> None:
        """Forecast new waiting jobs, so that start times are judged even where nobody asks."""
        if not model.forecaster or model.unusable(view.at):
            return
        waiting = view.waiting
        new = {
            job.family: job
            for job in reversed(waiting)
            if job.family not in self._forecast_families
            and job.eligible <= view.at
            and job.job_id in model.numbers
            and obstacle_of(job.reason).starts is Starts.IN_TURN
        }
        self._forecast_families &= {job.family for job in waiting}
        self._forecast_families |= new.keys()
        jobs = random.sample(list(new.values()), min(len(new), _MOST_START_FORECASTS))
        if not jobs:
            return
        waits = model.forecaster.waits([model.numbers[job.job_id] for job in jobs], view.at)
        for job, wait in zip(jobs, waits, strict=True):
            if wait:
                forecast = StartForecast(
                    at=view.at,
                    family=job.family,
                    job_id=first_task(job.job_id),
                    submit=job.submit,
                    typical_s=wait.typical_s,
                    latest_s=wait.latest_s,
                    was_given=False,
                )
                self._starts.append(forecast)

    def write(self, config: Config, now: float) -> None:
        """Write all that was noted. What a busy log does not take is tried again next time."""
        try:
            self._actions.extend(self._decided_actions())
            self._actions.extend(self._sent_actions(now))
            self._actions.extend(self._raise_actions(now))
        finally:
            self._decided.clear()
            self._sent.clear()
            self._raised.clear()
        log = self._log = self._log or RecordLog(self._state)
        log.add_stage(now, config.stage, config.stages)
        log.add_actions(self._actions)
        self._actions.clear()
        log.add_calls(self._calls)
        self._calls.clear()
        log.add_starts(self._starts)
        self._starts.clear()
        if time.monotonic() - self._pruned_at > _DAY_S:
            log.prune(now, config.service.keep_decisions_days)
            self._pruned_at = time.monotonic()

    def _decided_actions(self) -> Iterator[JobAction]:
        """Most decisions only revise a boost's size, which changes nothing that is counted."""
        for job, decision in self._decided:
            effects = tuple(
                decided_effects(
                    Stage(decision.stage), decision.boost > 0, decision.soft_s > 0, decision.reasons
                )
            )
            if self._last_effects.get(job.family) != effects:
                self._last_effects[job.family] = effects
                yield from (_action(decision.at, job, effect) for effect in effects)
        for family in self._last_effects.keys() - {one.job.family for one in self._wanted}:
            del self._last_effects[family]

    def _sent_actions(self, now: float) -> Iterator[JobAction]:
        indexed: Sequence[Wanted] = ()
        by_id: dict[str, Wanted] = {}
        for wanted, changes, refusals in self._sent:
            if wanted is not indexed:
                indexed = wanted
                by_id = {one.job.job_id: one for one in wanted}
            refused = RefusedJobs(refusals)
            for change in changes:
                one = by_id[change.job_id]
                refusal = refused.refusal_of(change.job_id)
                actions = []
                if one.boost and change.site_factor:
                    actions.append(Action.BOOST)
                if one.is_soft_limit and change.time_min:
                    actions.append(Action.SOFT_LIMIT)
                if refusal and not actions:
                    actions.append(Action.REMOVAL)
                yield from (_action(now, one.job, _sent(action, refusal)) for action in actions)

    def _raise_actions(self, now: float) -> Iterator[JobAction]:
        for raises, refusals in self._raised:
            refused = RefusedJobs(refusals)
            for one in raises:
                job = one.job
                effect = _sent(raise_action(one.why), refused.refusal_of(job.job_id))
                if not (job.waiting or job.running or job.state == "COMPLETING"):
                    effect = Effect(effect.action, Result.DECIDED)  # too late: the job had ended
                yield _action(now, job, effect)


def _sent(action: Action, refusal: Refusal | None) -> Effect:
    if refusal:
        return Effect(action, Result.REFUSED, refusal_phrase(refusal.reason))
    return Effect(action, Result.APPLIED)


def _action(at: float, job: QueuedJob, effect: Effect) -> JobAction:
    return JobAction(at, job.family, job.submit, job.was_requeued, *effect)
