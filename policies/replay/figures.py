"""What a schedule is worth: slowdown, waits and utilisation."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast.outlook import SHORTEST_S
from policies.replay.simulation import Schedule
from policies.replay.workload import Workload

HOUR_S = 3600
DAY_S = 86_400
NEGLIGIBLE_H = 1 / 60
# How much the worst waits may grow before that counts as harm.
WAIT_LIMITS = {"p99_wait_h": 1.25, "max_wait_h": 1.4, "area_wait_h": 1.4}


@dataclass(frozen=True, slots=True)
class Figures:
    """Waits count from when a job became eligible."""

    slowdown: float  # mean of (wait + run) / max(run, 10 s), each at least 1
    mean_wait_h: float
    p99_wait_h: float
    max_wait_h: float
    area_wait_h: float  # weighted by size times run time
    utilisation: float  # 0 to 1, from the first submission to the last

    @classmethod
    def mean(cls, several: Sequence[Figures]) -> Figures:
        return cls(*np.mean([astuple(one) for one in several], axis=0).tolist())


def waits_s(schedule: Schedule) -> NDArray[np.float64]:
    return np.maximum(schedule.start - schedule.eligible, 0)


def slowdowns(workload: Workload, schedule: Schedule) -> NDArray[np.float64]:
    run_s = workload.jobs["run_s"][: len(schedule.start)]
    return np.maximum((waits_s(schedule) + run_s) / np.maximum(run_s, SHORTEST_S), 1)


def score(workload: Workload, schedule: Schedule, rows: slice = slice(None)) -> Figures:
    jobs = workload.jobs[: len(schedule.start)]
    wait_h, cpus = waits_s(schedule)[rows] / HOUR_S, jobs["cpus"].astype(float)
    ends = schedule.start + jobs["run_s"]
    begin, end = schedule.submit[rows].min(), schedule.submit[rows].max()
    end = end if end > begin else ends.max()
    busy_s = ends.clip(begin, end) - schedule.start.clip(begin, end)
    return Figures(
        slowdown=float(slowdowns(workload, schedule)[rows].mean()),
        mean_wait_h=float(wait_h.mean()),
        p99_wait_h=float(np.quantile(wait_h, 0.99)),
        max_wait_h=float(wait_h.max()),
        area_wait_h=float(np.average(wait_h, weights=(cpus * jobs["run_s"])[rows])),
        utilisation=float((busy_s * cpus).sum() / ((end - begin) * workload.cluster.cpus)),
    )


def real_schedule(workload: Workload) -> Schedule | None:
    """None where the log has no starts."""
    start = workload.table.start.to_numpy()
    if np.isnan(start).all():
        return None
    submit, eligible = (workload.jobs[name].astype(float) for name in ("submit", "eligible"))
    return Schedule(submit, eligible, np.fmax(start, eligible))


def width_bands(workload: Workload) -> pd.Series:
    """Bands that grow fourfold, or more on a cluster so large that there would be over seven."""
    widest = int(workload.jobs["cpus"].max())
    growth = 2 ** max(2, -(-widest.bit_length() // 6))
    tops = sorted({min(growth**power, widest) for power in range(7)})
    names = [
        f"{top:,}" if below + 1 == top else f"{below + 1:,}–{top:,}"
        for below, top in zip([0, *tops], tops, strict=False)
    ]
    return pd.cut(pd.Series(workload.jobs["cpus"]), [0, *tops], labels=names)


def size_unit(workload: Workload) -> str:
    """Return what sizes count: CPUs, or nodes for a pool and a log that counts no CPUs."""
    has_cpus = workload.table[["cpus", "allocated_cpus"]].count().any()
    return "CPUs" if workload.cluster.nodes or has_cpus else "nodes"
