"""The live record, as data. The names of the fields are those of `walltime status --json`.

Every count is of jobs, and an array is one job. Moments are seconds since the epoch.
"""

from dataclasses import dataclass

from scheduler_ext.config import Stage


@dataclass(frozen=True, slots=True)
class Concern:
    """Something that needs attention, or that a later stage lacks."""

    name: str
    found: str
    fix: str  # one sentence, which holds no name and no path of the site's
    anonymous_found: str = ""  # in place of `found`, where that may hold one


@dataclass(frozen=True, slots=True)
class PartitionStage:
    partition: str
    stage: Stage


@dataclass(frozen=True, slots=True)
class Stages:
    stage: Stage  # the site's
    exceptions: tuple[PartitionStage, ...] = ()


@dataclass(frozen=True, slots=True)
class StageChange:
    """A service took up these stages. The site's stays the same if only an exception changed."""

    at: float
    stage: Stage
    exceptions: tuple[PartitionStage, ...] = ()


@dataclass(frozen=True, slots=True)
class ModelInUse:
    number: int
    trained_at: float
    jobs: int


@dataclass(frozen=True, slots=True)
class Endings:
    """An array has timed out if any task has, and has completed if all have."""

    completed: int = 0
    timed_out: int = 0
    other: int = 0
    not_yet: int = 0


@dataclass(frozen=True, slots=True)
class ReasonCount:
    reason: str
    jobs: int


@dataclass(frozen=True, slots=True)
class Advice:
    """The five counts after `shown` add up to it. They say what the next like job did."""

    shown: int = 0
    followed: int = 0
    moved_to_auto: int = 0
    not_followed: int = 0
    no_like_job: int = 0
    without_limit: int = 0  # the advice named no time limit
    unseen: int = 0  # of those shown, too new to tell from a --test-only submission
    endings: Endings = Endings()  # of the jobs that followed
    given_back_s: float = 0  # how much less time they asked for, over all their tasks
    too_little_history: int = 0  # jobs that could not be advised for that reason


@dataclass(frozen=True, slots=True)
class AutoLimits:
    limits_set: int = 0
    unseen: int = 0  # of those, too new to tell from a --test-only submission
    endings: Endings = Endings()
    declined: tuple[ReasonCount, ...] = ()  # jobs that asked for it, and kept their limit


@dataclass(frozen=True, slots=True)
class ShadowAnswers:
    """What stage advise would have done with the jobs that were submitted in shadow."""

    advice: int = 0  # once a day for each kind of job
    tested: int = 0  # of those, the jobs that have shown whether the limit was enough
    too_short: int = 0
    auto_limits: int = 0


@dataclass(frozen=True, slots=True)
class Updates:
    """What became of one kind of update. Each job is in one count, and reasons are by frequency."""

    applied: int = 0  # sent, and not refused
    decided: int = 0  # and not known to have been sent
    withheld: tuple[ReasonCount, ...] = ()
    refused: tuple[ReasonCount, ...] = ()
    would_apply: int = 0  # at a later stage
    would_withhold: tuple[ReasonCount, ...] = ()


@dataclass(frozen=True, slots=True)
class StartTimes:
    """Each job counts by its first forecast."""

    in_time: int = 0  # started by the late bound
    late: int = 0  # waited past it, whether or not it has started since
    still_open: int = 0
    cancelled: int = 0  # before the bound, which is no evidence
    typical_factor: float | None = None  # the median ratio of wait and typical wait, or its inverse

    @property
    def judged(self) -> int:
        return self.in_time + self.late

    @property
    def jobs(self) -> int:
        return self.judged + self.still_open + self.cancelled


@dataclass(frozen=True, slots=True)
class Readiness:
    """What a stage lacks, apart from what the stages before it lack."""

    stage: Stage
    missing: tuple[Concern, ...]
    was_slurm_checked: bool


@dataclass(frozen=True, slots=True)
class Week:
    """From a Monday's midnight. The waits are of the jobs that started in it: None if none did."""

    start: float
    jobs: int  # here each task of an array counts
    mean_wait_s: float | None
    median_wait_s: float | None
    p90_wait_s: float | None
    load: float  # the mean in use, in the record's `load_unit`


@dataclass(frozen=True, slots=True)
class LiveRecord:
    as_of: float
    days: float  # the period of the counts
    stage: Stage  # the site's, as a service last took it up; as configured if none is on record
    exceptions: tuple[PartitionStage, ...] = ()
    stage_since: float | None = None  # None: no service has recorded a stage yet
    not_taken_up: Stages | None = None  # the configuration's stages, if no service has them yet
    stage_changes: tuple[StageChange, ...] = ()  # all of them, oldest first
    model: ModelInUse | None = None
    attention: tuple[Concern, ...] = ()  # the most pressing first
    advice: Advice = Advice()
    auto: AutoLimits = AutoLimits()
    raised_when_near: Updates = Updates()
    whole_requests: Updates = Updates()  # given back to `auto` jobs for any other reason
    cuts_restored: Updates = Updates()
    boosts: Updates = Updates()
    soft_limits: Updates = Updates()
    starts_given: StartTimes = StartTimes()
    starts_not_given: StartTimes = StartTimes()  # the service's own forecasts, told to nobody
    shadow: ShadowAnswers = ShadowAnswers()
    later_stages: tuple[Readiness, ...] = ()
    weeks: tuple[Week, ...] = ()  # oldest first
    load_unit: str = "CPUs"  # or "nodes"

    def uses(self, stage: Stage) -> bool:
        """Whether any partition has reached this stage."""
        stages = [self.stage, *(one.stage for one in self.exceptions)]
        return any(one.includes(stage) for one in stages)

    @property
    def is_log_unread(self) -> bool:
        """Whether the counts are zero only because the decision log could not be read."""
        return any(concern.name == "log" for concern in self.attention)
