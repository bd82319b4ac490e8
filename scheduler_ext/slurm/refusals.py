"""Reads from scontrol's errors which updates Slurm, or the site's `slurm_job_modify`, refused."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scheduler_ext.slurm.arrays import family_of, tasks_of

# scontrol names a job after the reason, and an array's tasks before it: 7_1,3 or 7_[1,3].
# It ends a long list of tasks with three dots.
_ERROR_LINES = (
    re.compile(r"(?P<reason>.+) for job (?P<job_id>\d\S*)"),
    re.compile(r"(?P<job_id>\d[\d_,+.\[\]-]*): (?P<reason>.+)"),
)
_GONE = re.compile("Invalid job id|already finished|already complet", re.IGNORECASE)


class Refusal(NamedTuple):
    job_id: str
    reason: str

    @property
    def is_for_good(self) -> bool:
        """Slurm refuses every update of a scrontab job, so such a job never had a value of ours."""
        return "scrontab" in self.reason

    @property
    def lacks_db_index(self) -> bool:
        """Whether slurmctld refuses all updates of the job until slurmdbd has numbered it."""
        return "DB index" in self.reason


class RefusedJobs:
    """Finds the refusal of a job, however scontrol and squeue group an array's tasks."""

    def __init__(self, refusals: Iterable[Refusal] = ()) -> None:
        # By family, and then by task. None stands for the whole family.
        self._refusals: dict[int, dict[int | None, Refusal]] = {}
        self._of_any_job: Refusal | None = None
        for refusal in refusals:
            try:
                family = family_of(refusal.job_id)
                tasks = _tasks(refusal.job_id)
            except ValueError:  # scontrol failed as a whole, or the site's rules printed the line
                self._of_any_job = refusal
                continue
            self._refusals.setdefault(family, {}).update(dict.fromkeys(tasks or [None], refusal))

    def refusal_of(self, job_id: str) -> Refusal | None:
        if not (by_task := self._refusals.get(family_of(job_id))):
            return self._of_any_job
        for task in _tasks(job_id):
            if task in by_task:
                return by_task[task]
        return by_task.get(None, self._of_any_job)


def _tasks(job_id: str) -> Sequence[int | None]:
    """Empty for a job that is no array, and for a list of tasks that Slurm cut short."""
    if "_" not in job_id or "..." in job_id:
        return []
    return tasks_of(job_id)


def is_gone(reason: str) -> bool:
    """A job that has ended since we read the queue has refused nothing."""
    return bool(_GONE.search(reason))


def read_refusals(errors: str) -> list[Refusal]:
    refusals = []
    names_a_job = False
    for line in errors.splitlines():
        if found := next(filter(None, (form.fullmatch(line) for form in _ERROR_LINES)), None):
            names_a_job = True
            if not is_gone(found["reason"]):
                refusals.append(Refusal(found["job_id"], found["reason"]))
    if not names_a_job:
        return [Refusal("?", " ".join(errors.split())[:300] or "scontrol failed")]
    return refusals
