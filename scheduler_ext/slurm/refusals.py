"""Reads from scontrol's errors which updates Slurm, or the site's `slurm_job_modify`, refused."""

import re
from typing import NamedTuple

# Before 24.11, slurmctld holds an update this long for a job's DB index, and then refuses it.
DB_INDEX_WAIT_S = 5
UNNAMED_JOB = "?"  # scontrol failed as a whole
# scontrol names a job after the reason, and an array's tasks before it: 7_1,3 or 7_[1,3].
_ERROR_LINES = (
    re.compile(r"(?P<reason>.+) for job (?P<job_id>\d\S*)"),
    re.compile(r"(?P<job_id>\d[\d_,+\[\]-]*): (?P<reason>.+)"),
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
        """Whether slurmctld still waits for slurmdbd to number the job, and so refuses any update.

        That ends when slurmdbd answers. If slurmctld restarts first, it lasts as long as the job.
        """
        return "DB index" in self.reason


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
        return [Refusal(UNNAMED_JOB, " ".join(errors.split())[:300] or "scontrol failed")]
    return refusals
