"""The controller's jobs: reading them, and changing the three fields that we may change."""

import math
import pwd
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from ingest import spellings
from ingest.slurm_command import Finished, run_slurm
from scheduler_ext.slurm.arrays import as_scontrol_takes_it, count_tasks, joined_ids
from scheduler_ext.slurm.commands import duration_s, number, run, squeue
from scheduler_ext.slurm.refusals import Refusal, read_refusals

_FIELDS = (
    "JobID", "JobArrayID", "ArrayJobID", "State", "Reason", "UserName", "Account", "Partition",
    "QOS", "Reservation", "Name", "WorkDir", "Comment", "SubmitTime", "AccrueTime", "EndTime",
    "Deadline", "RestartCnt", "TimeLimit", "MinTime", "PriorityLong", "tres-alloc",
    "EligibleTime", "TimeUsed",
)  # fmt: skip
_WAITING_STATES = frozenset(
    ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
)
_RUNNING_STATES = frozenset(
    ("RUNNING", "CONFIGURING", "POWER_UP_NODE", "RESIZING", "SIGNALING", "STOPPED", "SUSPENDED")
)
UNFINISHED_STATES = _WAITING_STATES | _RUNNING_STATES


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
    eligible: float = math.nan  # NaN while held or dependent; in the future under --begin
    accrue: float = math.nan  # since when Slurm counts its age
    end: float = math.nan  # when a running job will reach its limit, or when a job ended
    elapsed_s: float = math.nan  # without suspended time
    has_deadline: bool = False
    was_requeued: bool = False
    limit_s: float = math.nan  # a job that has no limit shows the MaxTime of some partition
    time_min: int = 0  # minutes
    priority: int = 0
    site_factor: int | None = None  # Slurm shows it only for jobs that are eligible to start
    tres: Mapping[str, float] = field(default_factory=dict)  # the request, while it waits
    lists_all_tres: bool = True

    @property
    def waiting(self) -> bool:
        return self.state in _WAITING_STATES

    @property
    def running(self) -> bool:
        return self.state in _RUNNING_STATES

    @property
    def is_array(self) -> bool:
        return "_" in self.job_id

    @property
    def is_heterogeneous(self) -> bool:
        return "+" in self.job_id

    @property
    def gpus(self) -> float:
        typed = (n for name, n in self.tres.items() if name.startswith("gres/gpu:"))
        return self.tres.get("gres/gpu") or sum(typed)

    @property
    def task_count(self) -> int:
        return count_tasks(self.job_id.partition("[")[2][:-1])

    def request_fields(self) -> dict[str, Any]:
        """Return what it asks for, under the names that a Request and the job table share."""
        return {
            "user": self.user,
            "account": self.account,
            "partition": self.partition.partition(",")[0],
            "qos": self.qos.partition(",")[0],
            "name": self.name,
            "work_dir": self.work_dir,
            "comment": self.comment,
            "limit_s": self.limit_s,
            "cpus": self.tres.get("cpu", math.nan),
            "nodes": self.tres.get("node", math.nan),
            "gpus": self.gpus,
            "mem_mb": self.tres.get("mem", math.nan),
        }


@dataclass(frozen=True, slots=True)
class Change:
    """None leaves a field as it is."""

    job_id: str
    site_factor: int | None = None
    time_min: int | None = None
    limit_s: float | None = None
    # Slurm checks a limit that an operator has set against no MaxTime or MaxWall, now or later.
    # With an owner's name here, the limit of this waiting job is to count as that user's own.
    owner: str = ""
    exceeds_max_time: bool = False

    def __bool__(self) -> bool:
        return (self.site_factor, self.time_min, self.limit_s) != (None, None, None)


type Send = Callable[[Sequence[Change]], list[Refusal]]


class Queue(Protocol):
    def jobs(self) -> list[QueuedJob]:
        """Every job that the controller remembers, those that ended minutes ago included."""

    def update(self, changes: Sequence[Change]) -> list[Refusal]:
        """Carries on past a job that is refused or has gone."""


class CommandQueue:
    """Through squeue, sprio and scontrol. Root can have the updates sent as another `user`."""

    def __init__(self, user: pwd.struct_passwd | None = None) -> None:
        self._user = user

    def jobs(self) -> list[QueuedJob]:
        # Without --array, a task that was edited or requeued hides in the row of its array.
        # The tasks that Slurm has not split off an array share one raw id, and all else.
        first_rows: dict[str, dict[str, str]] = {}
        listed_ids: dict[str, list[str]] = {}
        for row in squeue(_FIELDS, "--array"):
            first_rows.setdefault(row["JobID"], row)
            listed_ids.setdefault(row["JobID"], []).append(row["JobArrayID"])
        site_factors = read_site_factors()
        job_ids = joined_ids(listed_ids)
        return [
            _job(row, job_ids[raw_id], site_factors.get(int(raw_id)))
            for raw_id, row in first_rows.items()
        ]

    def update(self, changes: Sequence[Change]) -> list[Refusal]:
        if not changes:
            return []
        self._set_as_owners([change for change in changes if change.owner])
        done = self._scontrol(changes)  # which leaves a limit alone that is set already
        return read_refusals(done.stderr) if done.returncode else []

    def _set_as_owners(self, changes: Sequence[Change]) -> None:
        """Does what it can: the site's rules may refuse owners what they allow us."""
        # An owner cannot raise a limit past MaxTime, but can lower it to one that is still past.
        if too_long := [change for change in changes if change.exceeds_max_time]:
            self._scontrol([Change(c.job_id, limit_s=(c.limit_s or 0) + 60) for c in too_long])
        for owner in {change.owner for change in changes}:
            self._scontrol(
                [change for change in changes if change.owner == owner], f"--uid={owner}"
            )

    def _scontrol(self, changes: Sequence[Change], *options: str) -> Finished:
        script = "".join(map(_update_line, changes))
        return run_slurm("scontrol", *options, stdin=script, user=self._user)


def read_site_factors() -> dict[int, int]:
    """By raw job id. Empty under priority/basic, where sprio fails."""
    listing = run("sprio", "--local", "--noheader", "--format=%i %S", check=False)
    return {int(job): int(factor) for job, factor in re.findall(r"(?m)^(\d+) (-?\d+)$", listing)}


def eligible_moment(shown: float, state: str, reason: str, priority: int) -> float:
    """Return NaN for a job that is held or dependent. Slurm may still show when it last was not."""
    is_kept_back = priority == 0 or reason.startswith("Dependency")
    return math.nan if state in _WAITING_STATES and is_kept_back else shown


@lru_cache(maxsize=4096)
def tres_amounts(text: str) -> Mapping[str, float]:
    """`cpu=4,mem=2G,gres/gpu=1`, with sizes in MB."""
    return {name: spellings.memory_mb(amount) for name, amount in spellings.tres(text).items()}


def _update_line(change: Change) -> str:
    words = ["update", f"JobId={as_scontrol_takes_it(change.job_id)}"]
    if change.site_factor is not None:
        words.append(f"SiteFactor={change.site_factor}")
    if change.time_min is not None:
        words.append(f"TimeMin={change.time_min}")
    if change.limit_s == math.inf:
        words.append("TimeLimit=UNLIMITED")
    elif change.limit_s is not None:
        words.append(f"TimeLimit={math.ceil(change.limit_s / 60)}")
    return " ".join(words) + "\n"


def _job(row: Mapping[str, str], job_id: str, site_factor: int | None) -> QueuedJob:
    def text(name: str) -> str:
        return "" if row[name] == "(null)" else spellings.as_recorded(row[name])

    priority = int(row["PriorityLong"])
    return QueuedJob(
        job_id=job_id,
        family=int(row["ArrayJobID"]),
        state=row["State"],
        reason=text("Reason"),
        user=text("UserName"),
        account=text("Account"),
        partition=row["Partition"],
        qos=text("QOS"),
        reservation=text("Reservation"),
        name=spellings.as_recorded(row["Name"]),
        work_dir=text("WorkDir"),
        comment=text("Comment"),
        submit=number(row["SubmitTime"]),
        eligible=eligible_moment(
            number(row["EligibleTime"]), row["State"], row["Reason"], priority
        ),
        accrue=number(row["AccrueTime"]),
        end=number(row["EndTime"]),
        elapsed_s=duration_s(row["TimeUsed"]),
        has_deadline=row["Deadline"] != "N/A",
        was_requeued=row["RestartCnt"] != "0",
        limit_s=duration_s(row["TimeLimit"]),
        time_min=_minutes(row["MinTime"]),
        priority=priority,
        site_factor=site_factor,
        tres=tres_amounts(row["tres-alloc"]),
    )


def _minutes(text: str) -> int:
    """-1 for a TimeMin too long for squeue to print, which cannot be one of ours."""
    seconds = duration_s(text)
    return int(seconds // 60) if math.isfinite(seconds) else -1
