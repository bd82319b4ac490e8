"""Asks accounting whether waiting jobs have a time limit, where squeue cannot tell.

squeue shows a partition's MaxTime for a job that has no limit. sacct says `Partition_Limit`.
"""

from collections.abc import Sequence

from ingest import WalltimeError
from scheduler_ext.slurm.commands import JOBS_IN_A_CALL, number, sacct
from scheduler_ext.slurm.queue import QueuedJob


class RecordedLimits:
    def __init__(self) -> None:
        # By id and submit time: a requeue can take a job's limit away, and renews that time.
        self._limits_s: dict[tuple[int, float], float] = {}

    def confirmed(self, jobs: Sequence[QueuedJob]) -> set[str]:
        """The ids of those jobs whose limit, as squeue shows it, is in accounting too."""
        keys = {(job.family, job.submit) for job in jobs}
        unknown = sorted(keys - self._limits_s.keys())
        for key, minutes in _ask_sacct([family for family, _ in unknown]).items():
            self._limits_s[key] = 60 * number(minutes)
        self._limits_s = {key: self._limits_s[key] for key in keys & self._limits_s.keys()}
        return {
            job.job_id
            for job in jobs
            if self._limits_s.get((job.family, job.submit)) == job.limit_s
        }


def without_limit(jobs: Sequence[QueuedJob]) -> set[str]:
    """The ids of those jobs that have no limit in accounting.

    It asks afresh each time, since a change to a QOS can give a job a limit or take it away.
    """
    recorded = _ask_sacct(sorted({job.family for job in jobs}))
    return {
        job.job_id for job in jobs if recorded.get((job.family, job.submit)) == "Partition_Limit"
    }


def _ask_sacct(job_ids: Sequence[int]) -> dict[tuple[int, float], str]:
    """TimelimitRaw by id and submit time. It leaves out what one call does not tell."""
    if not job_ids:
        return {}
    try:
        rows = list(sacct(("JobIDRaw", "Submit", "TimelimitRaw"), job_ids[-JOBS_IN_A_CALL:]))
    except WalltimeError:
        return {}
    return {(int(job_id), number(submit)): minutes for job_id, submit, minutes in rows}
