"""What the model says about one job."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray


class Verdict(StrEnum):
    """What to do with the time limit, and why."""

    SHORTEN = "shorten"
    EXTEND = "extend"  # the request will probably time out
    SET = "set"  # the job has no finite limit, and the record supports one
    ABOUT_RIGHT = "about_right"
    THIN_HISTORY = "thin_history"
    UNSUPPORTED = "unsupported"  # like jobs vary too much, or recent advice missed too often
    RUNS_TO_LIMIT = "runs_to_limit"  # by design, as a checkpointing chain does


@dataclass(frozen=True, slots=True)
class PastJob:
    """An ended job of the same user."""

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
    verdict: Verdict
    suggested_s: float | None  # whole minutes; the request where it is kept
    risk: float | None  # of needing more than suggested_s
    timeout_risk: float | None  # of needing more than the request
    typical_s: float | None  # median time to finish; None where it is more than we have seen
    suggested_mem_mb: float | None  # for each node, as --mem; None keeps the request
    cpu_efficiency: float | None
    suggested_cpus: int | None  # set where most of the cores asked for will sit idle
    similar: tuple[PastJob, ...]  # newest first; never another user's
