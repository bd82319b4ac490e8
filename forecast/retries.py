"""What each attempt of a workflow's step should ask for, given that its engine retries.

A miss then costs one attempt and not the job. So the first attempt is tight, the second passes all
that has been seen, and the last has at least what the step used to ask for.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forecast.own_runs import FEWEST_RUNS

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
class Attempts:
    """The amounts of one resource, and their evidence."""

    amounts: tuple[int, int, int]  # the last also serves any further attempt
    runs: int  # that completed, and of which the amount is known
    typical: float
    largest: float  # of any run, however it ended
    asked: float  # the most that a run asked for; NaN if none says


def plan_attempts(
    used: pd.Series, completed: pd.Series, asked: pd.Series, resource: Resource, allowed: float
) -> Attempts | None:
    """None if too few runs show the step's need.

    Args:
        used: For each of the step's runs; NaN where it was not measured.
        allowed: The most that Slurm would accept; inf if that is not known.
    """
    needs = used[completed].dropna()
    if len(needs) < FEWEST_RUNS:
        return None
    largest = used.max()
    most_asked = asked[np.isfinite(asked)].max()

    def with_room(amount: float) -> float:
        wanted = max(_ROOM * amount + resource.slack, resource.least)
        return math.ceil(wanted / resource.unit) * resource.unit

    def after(last: float, wanted: float) -> float:
        """Slurm may refuse more than was ever asked for, so that much is tried before any more."""
        return min(wanted, most_asked) if max(last, largest) < most_asked else wanted

    first = after(0, with_room(needs.quantile(_COVERED, interpolation="higher")))
    second = after(first, max(_GROWTH * first, with_room(largest)))
    third = most_asked if second < most_asked else _GROWTH * second
    ceiling = np.fmax(allowed, most_asked)
    first, second, third = (math.ceil(min(one, ceiling)) for one in (first, second, third))
    return Attempts((first, second, third), len(needs), needs.median(), largest, most_asked)
