"""Sends changes to slurmctld: the most urgent first, written down beforehand, at a limited rate."""

import math
import time
from collections.abc import Callable, Sequence

from scheduler_ext.config import ServiceConfig
from scheduler_ext.service.marks import IN_FLIGHT_S, SITE_FACTOR, TIME_MIN, Marks
from scheduler_ext.slurm.queue import Change, Queue, QueuedJob


class Updater:
    def __init__(self, queue: Queue, marks: Marks) -> None:
        self._queue, self._marks = queue, marks
        self._sent: dict[Change, float] = {}

    def choose(
        self, wanted: Sequence[tuple[QueuedJob, Change]], config: ServiceConfig, now: float
    ) -> list[Change]:
        """As many as fit before the next poll, which will find the rest again."""
        showing = {job.job_id for job, _ in wanted if job.site_factor}
        self._sent = {
            change: at
            for change, at in self._sent.items()
            if now - at < IN_FLIGHT_S and change.job_id not in showing
        }
        due = [pair for pair in wanted if self._is_due(*pair)]
        due.sort(key=lambda pair: self._urgency(*pair), reverse=True)
        del due[math.ceil(config.updates_per_second * config.poll_seconds) :]
        for job, change in due:
            if change.site_factor:
                self._marks.add(job.family, SITE_FACTOR, change.site_factor, 0, now)
            if change.time_min is not None:
                owners = self._marks.owners_value(job.family, TIME_MIN, job.time_min)
                self._marks.add(job.family, TIME_MIN, change.time_min, owners, now)
            if not job.site_factor:
                self._sent[Change(job.job_id, change.site_factor)] = now
        self._marks.save()
        return [change for _, change in due]

    def send(
        self, changes: list[Change], config: ServiceConfig, pause: Callable[[float], None]
    ) -> None:
        batch, started = math.ceil(config.updates_per_second), time.monotonic()
        for first in range(0, len(changes), batch):
            pause(started + first / config.updates_per_second - time.monotonic())
            if time.monotonic() - started > config.poll_seconds + 1:
                self._sent.clear()
                return  # a slow controller: what the rest was decided on is out of date
            self._queue.update(changes[first : first + batch])

    def _is_due(self, job: QueuedJob, change: Change) -> bool:
        # A boost never shows on a held job or a pinned priority: do not send it at every poll.
        unseen = not job.site_factor and change in self._sent
        return change != Change(job.job_id) and not unseen

    def _urgency(self, job: QueuedJob, change: Change) -> tuple[bool, bool, int]:
        """Taking a TimeMin off is a guard at work; everything else is only a gain."""
        takes_off = change.time_min is not None and change.time_min in (
            0,
            self._marks.owners_value(job.family, TIME_MIN, job.time_min),
        )
        step = 0 if change.site_factor is None else change.site_factor - (job.site_factor or 0)
        return takes_off, change.time_min is not None, abs(step)
