"""What `walltime jobs` shows, as data. The names of the fields are those of `--json`."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

from scheduler_ext.job_events import Event

RECENT_DAYS = 7  # for which an ended job is listed


class Phase(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    ENDED = "ended"


class Source(StrEnum):
    SERVICE = "service"
    STORE = "store"


@dataclass(slots=True)
class JobReport:
    """One job, or the task that stands for an array. None is "cannot say", or "does not apply"."""

    job_id: str
    name: str
    phase: str  # a Phase
    state: str  # Slurm's word
    tasks: dict[str, int] | None = None  # an array's, counted by state
    partition: str | None = None
    submit: float | None = None
    limit_s: float | None = None  # for a `walltime=auto` job, what its limit will be raised to
    cpus: float | None = None
    nodes: float | None = None
    mem_mb: float | None = None  # for each node

    # A waiting job:
    reason: str | None = None  # Slurm's code
    why: str | None = None
    remedy: str | None = None
    starts: str | None = None  # an obstacles.Starts
    stuck_tasks: int | None = None  # how many of an array's tasks never start, for this reason
    begin: float | None = None
    wait_typical_s: float | None = None  # from now; from its release, if it waits for one
    wait_latest_s: float | None = None

    # A running job:
    elapsed_s: float | None = None  # also of an ended one
    left_typical_s: float | None = None
    left_latest_s: float | None = None
    limit_risk: float | None = None
    warning: str | None = None

    # An ended job:
    end: float | None = None
    peak_mem_mb: float | None = None
    allocated_cpus: float | None = None
    cpu_efficiency: float | None = None  # of `allocated_cpus`, or of `cpus` if that is None
    next_options: list[str] | None = None  # for sbatch; empty where the request should stay
    next_reason: str | None = None
    suggested_s: float | None = None
    suggested_mem_mb: float | None = None
    suggested_cpus: int | None = None

    # Values of walltime's that the job has now:
    auto_limit_s: float | None = None
    soft_limit_s: float | None = None
    boost: int | None = None


@dataclass(slots=True)
class Listing:
    """Some of a user's jobs. The counts include those that are not among `jobs`."""

    user: str
    source: str  # a Source
    as_of: float  # when the jobs were last seen
    now: float  # what the forecasts count from
    jobs: list[JobReport] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # of lines, by Phase
    waiting_reasons: dict[str, int] = field(default_factory=dict)  # the commonest codes
    events: list[Event] | None = None  # for one job, if the decision log could be read
    notes: list[str] = field(default_factory=list)  # on what is missing, and why

    def as_json(self) -> dict[str, Any]:
        events = None if self.events is None else list(map(_as_dict, self.events))
        return _as_dict(self) | {"jobs": list(map(_as_dict, self.jobs)), "events": events}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        listing = _from_dict(cls, content)
        listing.jobs = [_from_dict(JobReport, job) for job in content["jobs"]]
        if content["events"] is not None:
            listing.events = [_from_dict(Event, event) for event in content["events"]]
        return listing


def _as_dict(record: Any) -> dict[str, Any]:
    """`dataclasses.asdict` copies every value, which takes too long for the hook."""
    return {name: getattr(record, name) for name in record.__slots__}


def _from_dict[Record](kind: type[Record], content: dict[str, Any]) -> Record:
    """Unknown fields are dropped, since the service may be of a later release than the command."""
    known = {one.name for one in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in content.items() if name in known})
