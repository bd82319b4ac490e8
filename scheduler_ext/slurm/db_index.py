"""Keeps jobs that have no DB index from holding up the updates of other jobs.

Before Slurm 24.11, slurmctld refuses every update of a new job until slurmdbd has numbered it, and
waits five seconds before each refusal. That ends when slurmdbd answers. If slurmctld restarts
first, it lasts as long as the job.
"""

import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

from ingest.slurm_command import TIMEOUT_S, NoAnswerError
from scheduler_ext.slurm.queue import Change, Send
from scheduler_ext.slurm.refusals import Refusal, RefusedJobs

DB_INDEX_WAIT_S = 5
# So few that scontrol ends in time even if slurmctld waits before every one of them.
_SMALL_BATCH = TIMEOUT_S // DB_INDEX_WAIT_S - 2


class _LastTry(NamedTuple):
    at: float
    refusal: Refusal


class UnindexedJobs:
    """Remembers which jobs Slurm has refused for that reason, and tries them last."""

    def __init__(self) -> None:
        self._last_tries: dict[str, _LastTry] = {}  # by job id

    def send(self, changes: Sequence[Change], send: Send, is_needed: bool) -> list[Refusal]:
        """Tries one such job in its turn. While Slurm refuses it, the others count as refused."""
        usual = [change for change in changes if change.job_id not in self._last_tries]
        unindexed = [change for change in changes if change.job_id in self._last_tries]
        unindexed.sort(key=lambda change: self._last_tries[change.job_id].at)
        refusals = self._send_and_note(usual, send, is_needed)
        if not unindexed:
            return refusals

        first, *others = unindexed
        refusals += self._send_and_note([first], send, is_needed)
        if first.job_id in self._last_tries:
            return refusals + [self._last_tries[change.job_id].refusal for change in others]
        return refusals + self._send_and_note(others, send, is_needed)

    def _send_and_note(
        self, changes: Sequence[Change], send: Send, is_needed: bool
    ) -> list[Refusal]:
        try:
            refusals = send(changes)
        except NoAnswerError:
            if not is_needed or len(changes) <= _SMALL_BATCH:
                raise
            refusals = []
            for batch in itertools.batched(changes, _SMALL_BATCH, strict=False):
                refusals += send(batch)

        refused = RefusedJobs(refusal for refusal in refusals if refusal.lacks_db_index)
        for change in changes:
            if refusal := refused.refusal_of(change.job_id):
                self._last_tries[change.job_id] = _LastTry(time.monotonic(), refusal)
            else:
                self._last_tries.pop(change.job_id, None)
        return refusals
