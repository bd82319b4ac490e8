"""The time and memory for each step of a user's workflows."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecast.retries import MEMORY, TIME, Attempts, plan_attempts
from ingest import WalltimeError
from scheduler_ext.slurm.limits import Limits, read_limits
from scheduler_ext.slurm.site import Site, read_site
from scheduler_ext.workflow.runs import Runs


@dataclass(frozen=True, slots=True)
class StepResources:
    name: str
    time_s: Attempts | None  # None: too few of its runs have completed
    memory_mb: Attempts | None  # on each node
    completed: int
    timeouts: int
    out_of_memory: int


def step_resources(runs: Runs) -> list[StepResources]:
    """In the order in which the steps first ran."""
    site, limits = _slurms_settings(runs)
    return [
        _resources(str(name), jobs, site, limits)
        for name, jobs in runs.jobs.groupby("step", sort=False)
    ]


def _slurms_settings(runs: Runs) -> tuple[Site, Limits]:
    """Empty where Slurm cannot say. The resources are of use without them."""
    site, limits = Site({}, {}), Limits()
    if runs.is_local:
        with suppress(WalltimeError):
            site = read_site()
            limits = read_limits()
    return site, limits


def _resources(name: str, jobs: pd.DataFrame, site: Site, limits: Limits) -> StepResources:
    completed = jobs.state == "COMPLETED"
    timed_out = jobs.state == "TIMEOUT"
    out_of_memory = jobs.state == "OUT_OF_MEMORY"
    asked_mb = jobs.mem_mb / jobs.nodes.fillna(1)
    # A job that was stopped needed all that it had, whatever was measured.
    used_s = np.fmax(jobs.elapsed_s, jobs.limit_s.where(timed_out & (jobs.limit_s < math.inf)))
    used_mb = np.fmax(jobs.peak_mem_mb, asked_mb.where(out_of_memory))
    longest_s, most_mb = _allowed(jobs.iloc[-1].fillna(""), site, limits)
    return StepResources(
        name=name,
        time_s=plan_attempts(pd.Series(used_s), completed, jobs.limit_s, TIME, longest_s),
        memory_mb=plan_attempts(pd.Series(used_mb), completed, asked_mb, MEMORY, most_mb),
        completed=int(completed.sum()),
        timeouts=int(timed_out.sum()),
        out_of_memory=int(out_of_memory.sum()),
    )


def _allowed(job: pd.Series, site: Site, limits: Limits) -> tuple[float, float]:
    """The longest limit, and the most memory on a node, where this job ran."""
    if not (partition := site.partitions.get(job.partition)):
        return math.inf, math.inf
    max_wall_s = limits.max_wall_s(job.user, job.account, [job.qos, partition.qos])
    return min(partition.max_s, max_wall_s), float(np.fmin(partition.node_mem, math.inf))
