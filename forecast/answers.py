"""What the model says about one job."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto

import numpy as np
from numpy.typing import NDArray


class Verdict(StrEnum):
    """What to do with the time limit."""

    SHORTEN = "shorten"
    EXTEND = "extend"  # the request will probably time out
    SET = "set"  # the job has no finite limit, and the record supports one
    ABOUT_RIGHT = "about_right"
    THIN_HISTORY = "thin_history"
    UNSUPPORTED = "unsupported"  # no other limit is within the site's risk
    RUNS_TO_LIMIT = "runs_to_limit"  # by design, as a checkpointing chain does


class Reason(IntEnum):
    """Why the advice is what it is."""

    PADDED = auto()
    NO_LIMIT = auto()
    WILL_TIME_OUT = auto()
    TOOK_LONGER = auto()  # most real runs of its kind took longer than this request
    ABOUT_RIGHT = auto()
    CHAINED = auto()
    NO_MODEL = auto()
    NEW_USER = auto()
    UNKNOWN_SCRIPT = auto()  # neither its name nor its folder tells what it runs
    FIRST_RUN = auto()
    NEVER_FINISHED = auto()
    ONLY_TRIALS = auto()
    NEW_SIZE = auto()
    AT_MAXIMUM = auto()  # it needs longer, and its partition allows no more
    TIMED_OUT_SINCE = auto()  # its last real run, and later than any of those ended
    MAY_TIME_OUT = auto()  # even the request is above the site's risk
    LONG_RUN = auto()
    MANY_OPEN = auto()
    FEW_RUNS = auto()
    ERRATIC = auto()


VERDICTS = {
    Reason.PADDED: Verdict.SHORTEN,
    Reason.NO_LIMIT: Verdict.SET,
    Reason.WILL_TIME_OUT: Verdict.EXTEND,
    Reason.TOOK_LONGER: Verdict.EXTEND,
    Reason.ABOUT_RIGHT: Verdict.ABOUT_RIGHT,
    Reason.CHAINED: Verdict.RUNS_TO_LIMIT,
    Reason.NO_MODEL: Verdict.THIN_HISTORY,
    Reason.NEW_USER: Verdict.THIN_HISTORY,
    Reason.UNKNOWN_SCRIPT: Verdict.THIN_HISTORY,
    Reason.FIRST_RUN: Verdict.THIN_HISTORY,
    Reason.NEVER_FINISHED: Verdict.THIN_HISTORY,
    Reason.ONLY_TRIALS: Verdict.THIN_HISTORY,
    Reason.NEW_SIZE: Verdict.THIN_HISTORY,
    Reason.AT_MAXIMUM: Verdict.UNSUPPORTED,
    Reason.TIMED_OUT_SINCE: Verdict.UNSUPPORTED,
    Reason.MAY_TIME_OUT: Verdict.UNSUPPORTED,
    Reason.LONG_RUN: Verdict.UNSUPPORTED,
    Reason.MANY_OPEN: Verdict.UNSUPPORTED,
    Reason.FEW_RUNS: Verdict.UNSUPPORTED,
    Reason.ERRATIC: Verdict.UNSUPPORTED,
}


@dataclass(frozen=True, slots=True)
class Wait:
    """How much longer a job will wait. That of a held or dependent job counts from its release."""

    typical_s: float  # half of such jobs have started by then
    latest_s: float  # nine in ten have
    as_of: float  # the moment at which the queue was looked at


@dataclass(frozen=True, slots=True)
class Option:
    """A time limit that the job's owner could ask for, and its chance of being too short."""

    limit_s: float
    risk: float
    wait_typical_s: float | None = None  # never longer than at a longer limit


@dataclass(frozen=True, slots=True)
class PastJob:
    """An ended job of the same user and script."""

    job_id: str
    name: str
    state: str
    end: float
    elapsed_s: float
    limit_s: float


@dataclass(frozen=True, slots=True)
class Forecast:
    """A job's forecast, with the advice that follows from it. None means "cannot say"."""

    outlook: NDArray[np.float32]  # the held curve: see forecast.outlook
    reason: Reason
    suggested_s: float | None  # whole minutes; the request where it is kept
    risk: float | None  # this job's chance of needing more than suggested_s
    timeout_risk: float | None  # its chance of timing out at the request
    options: tuple[Option, ...]  # shortest first, with the suggestion and the request among them
    typical_s: float | None  # median time to finish
    longest_run_s: float | None  # the longest that its kind has lately needed
    suggested_mem_mb: float | None  # for each node, as --mem; None keeps the request
    mem_risk: float | None  # its chance of needing more than suggested_mem_mb
    cpu_efficiency: float | None
    suggested_cpus: int | None  # set where most of the cores asked for will sit idle
    similar: tuple[PastJob, ...]  # newest first; never another user's
    # `Forecaster.with_waits` fills in these, and the options' waits.
    wait: Wait | None = None  # of the job as written
    sooner_s: float | None = None  # how much sooner the suggestion would start, where that is clear
    is_deferred: bool = False  # it is held, dependent, or has a --begin time

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[self.reason]

    @property
    def new_limit_s(self) -> float | None:
        """The suggestion, unless that is to keep the request."""
        is_new = self.verdict in (Verdict.SHORTEN, Verdict.EXTEND, Verdict.SET)
        return self.suggested_s if is_new else None
