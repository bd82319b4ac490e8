"""The controller's jobs: reading them, and changing the two fields that we may change."""

import math
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

from ingest import WalltimeError, spellings
from scheduler_ext.slurm.commands import duration_s, number, run

_FIELDS = (
    "JobID", "JobArrayID", "ArrayJobID", "State", "Reason", "UserName", "Account", "Partition",
    "QOS", "Reservation", "Name", "WorkDir", "Comment", "SubmitTime", "EligibleTime", "Deadline",
    "TimeLimit", "MinTime", "PriorityLong", "tres-alloc",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class QueuedJob:
    """One record of the controller: a job, or all of an array's tasks that it has not split off."""

    job_id: str  # as Slurm shows and takes it: 17, 11_3, 11_[4-9], 14+1
    family: int  # the id that an array's tasks share, and inherit our values under
    state: str = "PENDING"
    reason: str = "Priority"
    user: str = ""
    account: str = ""
    partition: str = ""  # may be a list
    qos: str = ""
    reservation: str = ""
    name: str = ""
    work_dir: str = ""
    comment: str = ""
    submit: float = math.nan
    eligible: float = math.nan
    has_deadline: bool = False
    limit_s: float = math.nan  # a job that has no limit shows its partition's MaxTime
    time_min: int = 0  # minutes
    priority: int = 0
    site_factor: int | None = None  # Slurm shows it only for jobs that are eligible to start
    tres: Mapping[str, float] = field(default_factory=dict)  # the request, while it waits
    lists_all_tres: bool = True

    @property
    def waiting(self) -> bool:
        return self.state == "PENDING"

    @property
    def gpus(self) -> float:
        typed = (n for name, n in self.tres.items() if name.startswith("gres/gpu:"))
        return self.tres.get("gres/gpu") or sum(typed)

    @property
    def task_count(self) -> int:
        return count_tasks(self.job_id.partition("[")[2][:-1])


@dataclass(frozen=True, slots=True)
class Change:
    """None leaves a field as it is."""

    job_id: str
    site_factor: int | None = None
    time_min: int | None = None


class Queue(Protocol):
    def jobs(self) -> list[QueuedJob]:
        """Every job that the controller remembers, those that ended minutes ago included."""

    def update(self, changes: Sequence[Change]) -> None:
        """Carries on past a job that refuses or has gone: only `jobs` tells what took effect."""


class CommandQueue:
    """Through squeue, sprio and scontrol."""

    def jobs(self) -> list[QueuedJob]:
        # Names and comments may hold any character, so only an unguessable word can split them.
        mark = f"|{secrets.token_hex(8)}|"
        layout = ",".join(f"{name}:0{mark}" for name in _FIELDS)
        listing = run("squeue", "--all", "--local", "-h", "--states=all", f"--Format={layout}")
        values = spellings.as_recorded(listing).split(mark)
        if len(values) % len(_FIELDS) != 1:
            raise WalltimeError("squeue's answer is cut short")
        site_factors = read_site_factors()
        rows = zip(*[iter(values)] * len(_FIELDS), strict=False)
        return [_job(dict(zip(_FIELDS, row, strict=True)), site_factors) for row in rows]

    def update(self, changes: Sequence[Change]) -> None:
        # scontrol refuses a step, as in 11_[1-9:2]; the whole range names the same tasks.
        lines = [
            f"update JobId={re.sub(':[0-9]+', '', change.job_id)}"
            + ("" if change.site_factor is None else f" SiteFactor={change.site_factor}")
            + ("" if change.time_min is None else f" TimeMin={change.time_min}")
            for change in changes
        ]
        run("scontrol", script="\n".join([*lines, ""]), check=False)


def count_tasks(indices: str) -> int:
    """Of `1-9:2%4`; 1 for a job that is no array."""
    return sum(map(len, spellings.array_tasks(indices)[0])) if indices else 1


def read_site_factors() -> dict[int, int]:
    """By raw job id. Empty under priority/basic, where sprio fails."""
    listing = run("sprio", "--local", "--noheader", "--format=%i %S", check=False)
    return {int(job): int(factor) for job, factor in re.findall(r"(?m)^(\d+) (-?\d+)$", listing)}


@lru_cache(maxsize=4096)
def tres_amounts(text: str) -> Mapping[str, float]:
    """`cpu=4,mem=2G,gres/gpu=1`, with sizes in MB."""
    return {name: spellings.memory_mb(amount) for name, amount in spellings.tres(text).items()}


def _job(row: Mapping[str, str], site_factors: Mapping[int, int]) -> QueuedJob:
    def text(name: str) -> str:
        return "" if row[name] == "(null)" else row[name]

    return QueuedJob(
        job_id=re.sub(r"%\d+", "", row["JobArrayID"]),
        family=int(row["ArrayJobID"]),
        state=row["State"],
        reason=row["Reason"],
        user=row["UserName"],
        account=text("Account"),
        partition=row["Partition"],
        qos=text("QOS"),
        reservation=text("Reservation"),
        name=row["Name"],
        work_dir=text("WorkDir"),
        comment=text("Comment"),
        submit=number(row["SubmitTime"]),
        eligible=number(row["EligibleTime"]),
        has_deadline=row["Deadline"] != "N/A",
        limit_s=duration_s(row["TimeLimit"]),
        time_min=_minutes(row["MinTime"]),
        priority=int(row["PriorityLong"]),
        site_factor=site_factors.get(int(row["JobID"])),
        tres=tres_amounts(row["tres-alloc"]),
    )


def _minutes(text: str) -> int:
    """-1 for a TimeMin too long for squeue to print, which cannot be one of ours."""
    seconds = duration_s(text)
    return int(seconds // 60) if math.isfinite(seconds) else -1
