"""How well a replay without walltime agrees with the real waits of a log's later jobs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from policies.replay.figures import DAY_S, HOUR_S, NEGLIGIBLE_H, real_schedule, waits_s, width_bands
from policies.replay.simulation import Schedule
from policies.replay.workload import Workload

EARLIER_SHARE = 0.6  # of the jobs: a twin is fitted and a policy is tuned on these alone
WEEK_S = 7 * DAY_S
# A replay that is off by more than these factors does not describe the real cluster.
FAR_IN_MEAN = 2.0
FAR_IN_P90 = 4.0
NO_WAITS = "The log records no waits, so the replay cannot be checked against it."


@dataclass(frozen=True, slots=True)
class Waits:
    """How long some jobs really waited, and how long in the replay."""

    name: str
    jobs: int
    real_mean_h: float
    replay_mean_h: float
    real_p90_h: float
    replay_p90_h: float


@dataclass(frozen=True, slots=True)
class Agreement:
    earlier: Waits
    later: Waits
    widths: tuple[Waits, ...]  # of the later jobs
    weeks: tuple[Waits, ...]  # of all jobs, each named by its first day in UTC
    later_from: float  # when the first of the later jobs was submitted
    doubt: str  # why the replay's gains cannot be trusted, or ""


def earlier_count(jobs: int) -> int:
    return math.ceil(EARLIER_SHARE * jobs)


def measure_agreement(workload: Workload, replays: Sequence[Schedule]) -> Agreement | None:
    """Return None if the log records no waits. Readers then give each job its submit as start."""
    rows = np.flatnonzero(workload.table.start.notna())
    earlier = min(earlier_count(len(rows)), len(rows) - 1)
    real = real_schedule(workload)
    if not real or earlier < 1 or not (workload.table.start > workload.table.submit).any():
        return None
    jobs = workload.jobs[rows]
    # A column for the real waits, and then one for each replay.
    waits_h = pd.DataFrame(np.transpose([waits_s(one)[rows] for one in (real, *replays)])) / HOUR_S
    later = _waits("later", waits_h[earlier:])
    widths = width_bands(workload).iloc[rows[earlier:]].array
    weeks = jobs["submit"][0] + (jobs["submit"] - jobs["submit"][0]) // WEEK_S * WEEK_S
    return Agreement(
        earlier=_waits("earlier", waits_h[:earlier]),
        later=later,
        widths=tuple(_waits(str(name), part) for name, part in waits_h[earlier:].groupby(widths)),
        weeks=tuple(_waits(_day(week), part) for week, part in waits_h.groupby(weeks)),
        later_from=float(jobs["submit"][earlier]),
        doubt=_doubt("the later jobs'", later) or _doubt("the", _waits("all", waits_h)),
    )


def doubt_about(agreement: Agreement | None, is_twin: bool) -> str:
    """Return why a replay's gains cannot be trusted, or ""."""
    if agreement:
        return agreement.doubt
    return "the log records no waits to fit a cluster to, so give its size" if is_twin else ""


def _day(moment: int) -> str:
    return str(np.datetime64(moment, "s").astype("datetime64[D]"))


def _waits(name: str, waits_h: pd.DataFrame) -> Waits:
    means = waits_h.to_numpy().mean(axis=0)
    p90s = np.quantile(waits_h.to_numpy(), 0.9, axis=0)
    return Waits(
        name=name,
        jobs=len(waits_h),
        real_mean_h=float(means[0]),
        replay_mean_h=float(means[1:].mean()),
        real_p90_h=float(p90s[0]),
        replay_p90_h=float(p90s[1:].mean()),
    )


def _doubt(whose: str, waits: Waits) -> str:
    for figure, real_h, replay_h, far in (
        ("mean", waits.real_mean_h, waits.replay_mean_h, FAR_IN_MEAN),
        ("p90", waits.real_p90_h, waits.replay_p90_h, FAR_IN_P90),
    ):
        if max(real_h, replay_h) > far * min(real_h, replay_h) + NEGLIGIBLE_H:
            return (
                f"{whose} {figure} wait is {replay_h:,.2f} h in the replay without "
                f"walltime, but {real_h:,.2f} h in the log"
            )
    return ""
