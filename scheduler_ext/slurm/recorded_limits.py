"""Asks accounting whether waiting jobs have a time limit, where squeue cannot tell.

squeue shows a partition's MaxTime for a job that has no limit. sacct says `Partition_Limit`.
"""

from collections.abc import Sequence
from contextlib import suppress

from ingest import WalltimeError
from scheduler_ext.slurm.commands import number, run
from scheduler_ext.slurm.queue import QueuedJob

_JOBS_IN_A_CALL = 1000
_TIMEOUT_S = 5  # a hung slurmdbd must not hold up the guards


class RecordedLimits:
    def __init__(self) -> None:
        # By id and submit time: a requeue can take a job's limit away, and renews that time.
        self._limits_s: dict[tuple[int, float], float] = {}

    def confirmed(self, jobs: Sequence[QueuedJob]) -> set[str]:
        """The ids of those jobs whose limit, as squeue shows it, is in accounting too."""
        keys = {(job.family, job.submit) for job in jobs}
        if unknown := sorted(keys - self._limits_s.keys())[-_JOBS_IN_A_CALL:]:
            with suppress(WalltimeError):
                self._limits_s |= _ask_sacct([family for family, _ in unknown])
        self._limits_s = {key: self._limits_s[key] for key in keys & self._limits_s.keys()}
        return {
            job.job_id
            for job in jobs
            if self._limits_s.get((job.family, job.submit)) == job.limit_s
        }


def _ask_sacct(job_ids: Sequence[int]) -> dict[tuple[int, float], float]:
    listing = run(
        "sacct", "--allusers", "--allocations", "--local", "--noheader", "--parsable2",
        "--format=JobIDRaw,Submit,TimelimitRaw", f"--jobs={','.join(map(str, job_ids))}",
        timeout_s=_TIMEOUT_S,
    )  # fmt: skip
    rows = (line.split("|") for line in listing.splitlines())
    return {(int(job_id), number(submit)): 60 * number(minutes) for job_id, submit, minutes in rows}
