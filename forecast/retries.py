"""What each attempt of a workflow's step should ask for, given that its engine retries.

A miss then costs one attempt and not the job. So the first attempt is tight, the second passes all
that has been seen, and the last has at least what the step used to ask for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

ATTEMPTS = 3
FEWEST_RUNS = 3  # that have completed
_COVERED = 0.95  # of the completed runs, by the first attempt before its room is added
_ROOM = 1.25
_GROWTH = 2


class Resource(NamedTuple):
    """How the amounts of one resource are rounded up."""

    unit: float
    slack: float  # added to every amount
    least: float


# In seconds. Nextflow stops a task by a signal that comes up to 90 s before the limit.
TIME = Resource(unit=60, slack=120, least=0)
# In MB on a node. Slurm samples memory too seldom to see a short job's peak, and the engine's own
# processes need some too.
MEMORY = Resource(unit=100, slack=0, least=500)


@dataclass(frozen=True, slots=True)
class Usage:
    """What a step's runs show of one resource."""

    resource: Resource
    runs: int  # that completed, and of which the amount is known
    typical: float
    usual_most: float  # what nearly all of those stayed within
    largest: float  # of any run, however it ended
    old_request: float  # the most that a run asked for; NaN if none says
    allowed: float  # the most that Slurm would accept; inf if that is not known


def measure_usage(
    used: pd.Series, completed: pd.Series, asked: pd.Series, resource: Resource, allowed: float
) -> Usage | None:
    """Sum up a step's runs, or return None if too few show its need. `used` may have NaN."""
    needs = used[completed].dropna()
    if len(needs) < FEWEST_RUNS:
        return None
    return Usage(
        resource=resource,
        runs=len(needs),
        typical=needs.median(),
        usual_most=needs.quantile(_COVERED, interpolation="higher"),
        largest=used.max(),
        old_request=asked[np.isfinite(asked)].max(),
        allowed=allowed,
    )


def plan_attempts(usages: Sequence[Usage]) -> list[list[int]]:
    """Return the amounts of each resource, for each of the ATTEMPTS.

    Slurm may refuse more than a step has ever asked for, and a retry raises every resource,
    whichever one ran out. So the whole old request is tried before any part of it is passed.
    """
    plans: list[list[int]] = [[] for _ in usages]
    has_tried_old_request = False
    for _ in range(ATTEMPTS):
        falls_short = False
        for usage, amounts in zip(usages, plans, strict=True):
            amount = _wanted(usage, amounts)
            if not (has_tried_old_request or _has_outgrown(usage, is_retry=bool(amounts))):
                amount = np.fmin(amount, usage.old_request)
            amounts.append(math.ceil(min(amount, np.fmax(usage.allowed, usage.old_request))))
            falls_short |= amounts[-1] < usage.old_request
        has_tried_old_request |= not falls_short
    return plans


def _wanted(usage: Usage, earlier: Sequence[int]) -> float:
    """Return what the attempt after those with the `earlier` amounts would ask for, if it may."""
    if not earlier:
        return _with_room(usage.usual_most, usage.resource)
    amount = max(_GROWTH * earlier[-1], _with_room(usage.largest, usage.resource))
    is_last = len(earlier) == ATTEMPTS - 1
    return np.fmax(amount, usage.old_request) if is_last else amount


def _has_outgrown(usage: Usage, is_retry: bool) -> bool:
    """Whether to ask for more than before, because a run has used the old request up.

    If Slurm refused a first attempt, no job of the step would run. So its maximum must be known.
    """
    return usage.largest >= usage.old_request and (is_retry or usage.allowed < math.inf)


def _with_room(amount: float, resource: Resource) -> float:
    wanted = max(_ROOM * amount + resource.slack, resource.least)
    return math.ceil(wanted / resource.unit) * resource.unit
