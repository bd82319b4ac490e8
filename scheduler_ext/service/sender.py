"""Sends the service's updates, and follows what Slurm and the site's rules do with them."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence

from scheduler_ext.service.hard_limits import Raise
from scheduler_ext.service.metrics import Metrics
from scheduler_ext.service.pauses import Pause, begin_pause, read_pauses
from scheduler_ext.service.recorder import Recorder
from scheduler_ext.slurm.queue import Change, Queue
from scheduler_ext.slurm.refusals import Refusal
from scheduler_ext.slurm.side_effects import CheckedUpdates
from scheduler_ext.slurm.site import Site
from scheduler_ext.slurm.trial import Trial, try_updates
from scheduler_ext.state import State

_RETRY_S = 600  # a trial that failed, and the same complaint in the log
_RETRY_INCONCLUSIVE_S = 60
_UNTRIED = Trial("no update has been tried yet", is_conclusive=False)
_log = logging.getLogger("walltime")


class Sender:
    def __init__(self, state: State, queue: Queue, metrics: Metrics, recorder: Recorder) -> None:
        self._recorder = recorder
        self._state = state
        self._metrics = metrics
        self._updates = CheckedUpdates(queue)
        self._pauses: dict[Pause, str] = {}
        self._trial = _UNTRIED
        self._tried_rules: tuple | None = None
        self._tried_at = -math.inf
        self._complained_at: dict[str, float] = {}

    @property
    def against_boosts(self) -> str:
        return self._pauses.get(Pause.UPDATES) or self._trial.against_boosts

    @property
    def against_auto(self) -> str:
        """No limit may be shortened unless we can raise it again."""
        return self._pauses.get(Pause.UPDATES) or self._trial.against_limits

    @property
    def against_soft_limits(self) -> str:
        return self._pauses.get(Pause.SOFT_LIMITS) or self.against_auto

    def follow_pauses(self) -> None:
        pauses = read_pauses(self._state)
        for pause in pauses.keys() - self._pauses.keys():
            _log.error("%s. When you have looked into it, run `walltime resume`", pauses[pause])
        for pause in self._pauses.keys() - pauses.keys():
            _log.info("%s are resumed", pause.in_words)
        self._pauses = pauses
        self._updates.damage = pauses.get(Pause.UPDATES, "")
        self._metrics.paused.set(bool(pauses))

    def pause(self, pause: Pause, why: str) -> None:
        if pause not in self._pauses:
            begin_pause(self._state, pause, why)
            self.follow_pauses()

    def try_if_due(self, site: Site, now: float) -> None:
        """Before the first update, and whenever the site's rules may have changed."""
        script = site.folder / "job_submit.lua"
        rules = site.settings.get("BOOT_TIME"), script.stat().st_mtime if script.exists() else None
        retry_s = _RETRY_S if self._trial.is_conclusive else _RETRY_INCONCLUSIVE_S
        has_passed = self._trial == Trial()
        if rules == self._tried_rules and (has_passed or abs(now - self._tried_at) < retry_s):
            return
        before, self._trial = self._trial, try_updates()
        self._tried_rules = rules
        self._tried_at = now
        self._metrics.refusals.inc(self._trial.refusals)
        if self._trial == before:
            return
        if why := self._trial.against_limits:
            _log.error("no walltime=auto and no soft limits: %s", why)
        if why := self._trial.against_boosts:
            _log.error("no boosts: %s", why)
        if self._trial == Trial() and before is not _UNTRIED:
            _log.info("trial updates work again")

    def send_removals(self, changes: Sequence[Change]) -> list[Refusal]:
        """Removals, without which a job could come to harm."""
        refusals = self._send(changes, is_needed=True)
        self._recorder.note_sent(changes, refusals)
        return refusals

    def send_gains(self, changes: Sequence[Change]) -> list[Refusal]:
        refusals = self._send(changes, is_needed=False)
        if not self._updates.damage:  # from the first damage on, gains are dropped unsent
            self._recorder.note_sent(changes, refusals)
        return refusals

    def send_raises(self, raises: Sequence[Raise]) -> None:
        refusals = self._send([one.change for one in raises], is_needed=True)
        self._recorder.note_raises(raises, refusals)
        if refusals:
            job_id, reason = refusals[0]
            why = f"Slurm refused to raise the time limit of job {job_id} ({reason})"
            if self._trial.against_limits != why:
                self._trial = Trial(why, self._trial.against_boosts)
                self._tried_at = time.time()

    def _send(self, changes: Sequence[Change], is_needed: bool) -> list[Refusal]:
        refusals = self._updates.send(changes, is_needed)
        for field, label in _LABELS.items():
            count = sum(getattr(change, field) is not None for change in changes)
            self._metrics.updates.labels(label).inc(count)
        self._complain_of(refusals)
        if self._updates.damage:
            self.pause(Pause.UPDATES, self._updates.damage)
        return refusals

    def _complain_of(self, refusals: Sequence[Refusal]) -> None:
        self._metrics.refusals.inc(len(refusals))
        now = time.monotonic()
        self._complained_at = {
            reason: at for reason, at in self._complained_at.items() if now - at < _RETRY_S
        }
        examples = {reason: job_id for job_id, reason in refusals}
        for reason, count in Counter(reason for _, reason in refusals).items():
            if reason not in self._complained_at:
                self._complained_at[reason] = now
                job_id = examples[reason]
                _log.error("Slurm refused %d updates, such as of job %s: %r", count, job_id, reason)


_LABELS = {"site_factor": "site_factor", "time_min": "time_min", "limit_s": "time_limit"}
