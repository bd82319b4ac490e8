"""Chooses which changes to send to slurmctld, writes them down, and sends them.

Each update can abort a backfill cycle, so there are three speeds. A removal is sent at once. A
job's first values are sent at `updates_per_second`. Later revisions share a small allowance.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from ingest.slurm_command import NoAnswerError
from scheduler_ext.journal.marks import IN_FLIGHT_S, SITE_FACTOR, TIME_MIN, Checked, Marks
from scheduler_ext.service.planner import Wanted
from scheduler_ext.service.withdrawal import without_boost
from scheduler_ext.slurm.arrays import family_of
from scheduler_ext.slurm.queue import Change, QueuedJob, Send
from scheduler_ext.slurm.refusals import Refusal

# A soft limit that is revised may be removed later, so this keeps a steady queue under 2 a second.
REVISIONS_PER_SECOND = 0.8
_MOST_SAVED_REVISIONS = 30
_REMOVALS_IN_A_BATCH = 500


class Speed(IntEnum):
    REMOVAL = 0
    FIRST = 1
    REVISION = 2


class _Due(NamedTuple):
    speed: Speed
    job: QueuedJob
    change: Change


@dataclass(slots=True)
class Chosen:
    removals: list[Change] = field(default_factory=list)
    gains: list[Change] = field(default_factory=list)


class Updater:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._given: set[tuple[int, str]] = set()  # family and field
        # Boosts that did not show when sent: on a held job or a pinned priority they never will.
        self._unseen: dict[Change, float] = {}
        self._refused_until: dict[str, float] = {}  # by job id
        self._allowance: float = _MOST_SAVED_REVISIONS
        self._chosen_at = math.nan

    def start_afresh(self) -> None:
        """After a change of stage or policy, every job's next values count as its first."""
        self._given.clear()
        self._unseen.clear()
        self._refused_until.clear()

    def choose(self, wanted: Sequence[Wanted], most_gains: int, now: float) -> Chosen:
        """Every removal, and up to `most_gains` other changes. The next poll finds the rest."""
        self._forget(wanted, now)
        boosted = self._marks.families(SITE_FACTOR)
        due = [one for one in (self._due(each, boosted) for each in wanted) if one.change]
        due.sort(key=_urgency)
        chosen = Chosen()
        for speed, job, change in due:
            if speed is not Speed.REMOVAL and len(chosen.gains) >= most_gains:
                break
            if speed is not Speed.REMOVAL and job.job_id in self._refused_until:
                continue
            if speed is Speed.REVISION:
                if self._allowance < 1:
                    break
                self._allowance -= 1
            self._write_down(job, change, now)
            (chosen.removals if speed is Speed.REMOVAL else chosen.gains).append(change)
        self._marks.save()
        return chosen

    def send_removals(self, changes: Sequence[Change], send: Send, within_s: float) -> None:
        """Stops after `within_s`, so that the next poll can restore what Slurm cut meanwhile."""
        started = time.monotonic()
        for first in range(0, len(changes), _REMOVALS_IN_A_BATCH):
            if first and time.monotonic() - started > within_s:
                self._not_sent(changes[first:])
                return
            send(changes[first : first + _REMOVALS_IN_A_BATCH])

    def send_gains(
        self,
        changes: Sequence[Change],
        send: Send,
        per_second: float,
        pause: Callable[[float], None],
    ) -> None:
        batch = math.ceil(per_second)
        started = time.monotonic()
        for first in range(0, len(changes), batch):
            pause(started + first / per_second - time.monotonic())
            if time.monotonic() - started > len(changes) / per_second + 1:
                self._not_sent(changes[first:])
                return  # a slow controller: what the rest was decided on is out of date
            in_batch = changes[first : first + batch]
            try:
                self._note_refusals(in_batch, send(in_batch))
            except NoAnswerError:
                # Or the jobs that held this batch up would do so at every poll. Their marks stay,
                # since we cannot tell which updates got through.
                for change in in_batch:
                    self._refused_until[change.job_id] = self._chosen_at + IN_FLIGHT_S
                self._not_sent(changes[first + batch :])
                raise

    def _note_refusals(self, changes: Sequence[Change], refusals: Sequence[Refusal]) -> None:
        """A single job that refused a gain is left alone for a while, and has no such boost."""
        by_job = {refusal.job_id: refusal for refusal in refusals}
        for change in changes:
            if (refusal := by_job.get(change.job_id)) and change.job_id.isdecimal():
                wait_s = math.inf if refusal.is_for_good else IN_FLIGHT_S
                self._refused_until[change.job_id] = self._chosen_at + wait_s
                # SiteFactor is the last field that Slurm applies, so it never is after an error.
                self._marks.discard(int(change.job_id), SITE_FACTOR, change.site_factor or 0)

    def _forget(self, wanted: Sequence[Wanted], now: float) -> None:
        """Drops what is about jobs that have left the queue, and renews the allowance."""
        families = {one.job.family for one in wanted}
        self._given = {key for key in self._given if key[0] in families}
        shown = {one.job.job_id: one.job.site_factor for one in wanted}
        self._unseen = {
            change: at
            for change, at in self._unseen.items()
            if shown.get(change.job_id, change.site_factor) != change.site_factor
            and (now - at < IN_FLIGHT_S or shown[change.job_id] is None)
        }
        self._refused_until = {
            job_id: until
            for job_id, until in self._refused_until.items()
            if job_id in shown and now < until
        }
        if now > self._chosen_at:
            earned = (now - self._chosen_at) * REVISIONS_PER_SECOND
            self._allowance = min(self._allowance + earned, max(_MOST_SAVED_REVISIONS, earned))
        self._chosen_at = now

    def _due(self, wanted: Wanted, boosted: set[int]) -> _Due:
        job = wanted.job
        speeds = []
        if wanted.boost is None:
            site_factor = without_boost(job, self._marks, boosted)
        else:  # until Slurm shows a SiteFactor, we cannot tell whether the site has set one
            site_factor = None if job.site_factor in (None, wanted.boost) else wanted.boost
        if Change(job.job_id, site_factor) in self._unseen:
            site_factor = None
        if site_factor is not None:
            is_removal = wanted.boost is None
            speeds.append(Speed.REMOVAL if is_removal else self._speed_of_gain(job, SITE_FACTOR))

        time_min = None if wanted.time_min == job.time_min else wanted.time_min
        if time_min is not None:
            has_ours = self._marks.is_ours(job.family, TIME_MIN, job.time_min)
            is_removal = job.time_min > 0 and not (has_ours and wanted.is_soft_limit)
            speeds.append(Speed.REMOVAL if is_removal else self._speed_of_gain(job, TIME_MIN))

        change = Change(job.job_id, site_factor, time_min)
        if change and wanted.is_soft_limit:
            # The hook takes our TimeMin off at any update that does not name it.
            change = replace(change, time_min=wanted.time_min)
        return _Due(min(speeds, default=Speed.REVISION), job, change)

    def _speed_of_gain(self, job: QueuedJob, field_name: str) -> Speed:
        return Speed.REVISION if (job.family, field_name) in self._given else Speed.FIRST

    def _write_down(self, job: QueuedJob, change: Change, now: float) -> None:
        marks = self._marks
        if change.site_factor is not None:
            marks.add(job.family, SITE_FACTOR, change.site_factor, 0, now)
            self._given.add((job.family, SITE_FACTOR))
            self._unseen[Change(job.job_id, change.site_factor)] = now
        # An array's tasks may each have had another value, so none is kept to be given back.
        if change.time_min is not None and not job.is_array:
            owners = marks.owners_value(job.family, TIME_MIN, job.time_min)
            marks.add(job.family, TIME_MIN, change.time_min, owners, now)
            self._given.add((job.family, TIME_MIN))
            if marks.is_ours(job.family, TIME_MIN, change.time_min):
                marks.checked[job.family] = Checked(job.limit_s, job.partition, now)

    def _not_sent(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._unseen.pop(Change(change.job_id, change.site_factor), None)
        families = {family_of(change.job_id) for change in changes}
        self._given = {key for key in self._given if key[0] not in families}


def _urgency(due: _Due) -> tuple[Speed, bool, int]:
    """TimeMin first. Of removals, the next jobs to start; of the rest, the largest steps."""
    speed, job, change = due
    changes_time_min = change.time_min not in (None, job.time_min)
    step = 0 if change.site_factor is None else change.site_factor - (job.site_factor or 0)
    return speed, not changes_time_min, -(job.priority if speed is Speed.REMOVAL else abs(step))
