"""What the hook did lately, in memory that the answerer's forks share."""

import mmap
import zlib

import numpy as np

from ingest import Request
from ingest.history.keys import kind_of
from scheduler_ext.journal.marks import LONGEST_SUBMIT_LAG_S
from scheduler_ext.journal.spool import AutoJob

DAY_S = 86_400


class RecentAdvice:
    """Who was advised on which kind of job in the last day.

    Two kinds that share a slot silence each other, which errs on the quiet side.
    """

    _SLOTS = 1 << 20

    def __init__(self) -> None:
        self._advised_at = memoryview(mmap.mmap(-1, 8 * self._SLOTS)).cast("q")

    def has(self, request: Request, now: float) -> bool:
        return abs(now - self._advised_at[kind_of(request) % self._SLOTS]) < DAY_S

    def add(self, request: Request, now: float) -> None:
        self._advised_at[kind_of(request) % self._SLOTS] = int(now)


class RecentAutoJobs:
    """The latest jobs that asked for `walltime=auto`, which the service may not have seen yet."""

    _SLOTS = 4096
    _RECORD = np.dtype(
        [("at", "f8"), ("user", "i8"), ("kind", "i8"), ("set_s", "f8"), ("whole_s", "f8")]
    )

    def __init__(self) -> None:
        memory = mmap.mmap(-1, self._RECORD.itemsize * self._SLOTS)
        self._jobs = np.frombuffer(memory, self._RECORD)

    def add(self, job: AutoJob, kind: int) -> None:
        record = job.at, _hashed(job.user), kind, job.set_s, job.whole_s
        self._jobs[self._jobs["at"].argmin()] = record

    def count_since(self, moment: float, kind: int) -> int:
        return int(np.sum((self._jobs["kind"] == kind) & (self._jobs["at"] >= moment)))

    def distinct_limit_s(self, job: AutoJob) -> float:
        """The job's limit, or a minute or so more if another request has just been given that one.

        The service must later find each job's request by its user, its limit and its submit time.
        """
        jobs = self._jobs
        recent = jobs[(jobs["user"] == _hashed(job.user)) & (jobs["at"] > job.at - _SAME_MOMENT_S)]
        taken = set(recent["set_s"][recent["whole_s"] != job.whole_s].tolist())
        limit_s = job.set_s
        while limit_s in taken:
            limit_s += 60
        return limit_s


_SAME_MOMENT_S = LONGEST_SUBMIT_LAG_S + 2  # Slurm counts whole seconds


def _hashed(text: str) -> int:
    return zlib.crc32(text.encode())
