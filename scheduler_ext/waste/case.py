"""What is known of one kind of job, and the form that advice on one resource takes."""

import math
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from forecast import Forecast, Reason
from forecast.retries import Resource
from ingest import Request
from ingest.job_names import Naming, identity_of
from scheduler_ext.waste.measures import Waste

_CANNOT_JUDGE = (Reason.NO_MODEL, Reason.UNKNOWN_SCRIPT, Reason.FEW_RUNS, Reason.MANY_OPEN)


@dataclass(frozen=True)
class Case:
    """All that is known of one kind of job."""

    request: Request  # that of its newest job
    forecast: Forecast
    runs: pd.DataFrame  # its recent jobs that have started, as `KindRuns` gives them
    longest_s: float  # the most that its partition seems to allow; inf if that is not known
    most_node_mb: float
    risk: float  # the site's
    is_site_new: bool  # it has run too few jobs for any model to judge by
    wastes: Set[Waste]  # that were found. Less is advised only of what was unused.

    @property
    def nodes(self) -> float:
        return np.fmax(self.request.nodes, 1)

    @property
    def node_mb(self) -> float:
        return self.request.mem_mb / self.nodes

    @property
    def may_go_by_runs(self) -> bool:
        """Where jobs have no names, one kind mixes many scripts, and its runs say too little."""
        has_names = identity_of(self.request).naming is not Naming.NAMELESS
        return has_names and (self.is_site_new or self.forecast.reason in _CANNOT_JUDGE)

    @cached_property
    def completed(self) -> pd.DataFrame:
        """The runs that completed with at least today's request. The others may be trials."""
        runs = self.runs
        had_less = (runs.limit_s < self.request.limit_s) | (runs.mem_mb < self.request.mem_mb)
        return runs[runs.completed & ~had_less]


@dataclass(frozen=True, slots=True)
class Change:
    amount: float | None  # None: keep the request
    why: str  # whole sentences, or nothing
    is_task: bool = False  # `why` tells the owner what to do, though no line can


KEEP = Change(None, "")


def rounded_up(amount: float, resource: Resource) -> float:
    wanted = max(amount + resource.slack, resource.least)
    return math.ceil(wanted / resource.unit) * resource.unit
