"""The time and memory for each step of a user's workflows."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecast.retries import MEMORY, TIME, Usage, measure_usage, plan_attempts
from ingest import WalltimeError
from ingest.workflow_steps import Engine
from scheduler_ext.slurm.limits import Limits, read_limits
from scheduler_ext.slurm.site import Site, read_site
from scheduler_ext.workflow.runs import Runs


@dataclass(frozen=True, slots=True)
class Plan:
    """The amount of one resource for each attempt, and its evidence."""

    amounts: list[int]
    usage: Usage


@dataclass(frozen=True, slots=True)
class StepResources:
    name: str
    time_s: Plan | None  # None: too few of its runs have completed
    memory_mb: Plan | None  # on each node
    completed: int
    timeouts: int
    out_of_memory: int


def step_resources(runs: Runs) -> list[StepResources]:
    """Return each step's resources, in the order in which the steps first ran."""
    site, limits = _slurms_settings(runs)
    jobs = runs.jobs.assign(timed_out=timed_out(runs.jobs, runs.engine))
    return [
        _resources(str(name), of_step, site, limits)
        for name, of_step in jobs.groupby("step", sort=False)
    ]


def _slurms_settings(runs: Runs) -> tuple[Site, Limits]:
    """They are empty where Slurm cannot say. The resources are of use without them."""
    if runs.is_live:
        with suppress(WalltimeError):
            site = read_site()
            if site.settings["ClusterName"] == runs.cluster:
                return site, read_limits()
    return Site({}, {}), Limits()


def timed_out(jobs: pd.DataFrame, engine: Engine) -> pd.Series:
    has_timed_out = jobs.state == "TIMEOUT"
    if engine is Engine.NEXTFLOW:  # its tasks stop themselves, and so fail, just before the limit
        is_near_limit = jobs.elapsed_s >= np.fmax(jobs.limit_s - TIME.slack, jobs.limit_s / 2)
        has_timed_out |= (jobs.state == "FAILED") & is_near_limit
    return has_timed_out & (jobs.limit_s < math.inf)


def _resources(name: str, jobs: pd.DataFrame, site: Site, limits: Limits) -> StepResources:
    completed = jobs.state == "COMPLETED"
    out_of_memory = jobs.state == "OUT_OF_MEMORY"
    asked_mb = jobs.mem_mb / jobs.nodes.fillna(1)
    # A job that was stopped needed all that it had, whatever was measured.
    used_s = jobs.elapsed_s.mask(jobs.timed_out, jobs.limit_s)
    used_mb = pd.Series(np.fmax(jobs.peak_mem_mb, asked_mb.where(out_of_memory)))
    longest_s, most_mb = _allowed(jobs.iloc[-1].fillna(""), site, limits)
    time = measure_usage(used_s, completed, jobs.limit_s, TIME, longest_s)
    memory = measure_usage(used_mb, completed, asked_mb, MEMORY, most_mb)
    amounts = plan_attempts([usage for usage in (time, memory) if usage])
    return StepResources(
        name=name,
        time_s=Plan(amounts[0], time) if time else None,
        memory_mb=Plan(amounts[-1], memory) if memory else None,
        completed=int(completed.sum()),
        timeouts=int(jobs.timed_out.sum()),
        out_of_memory=int(out_of_memory.sum()),
    )


def _allowed(job: pd.Series, site: Site, limits: Limits) -> tuple[float, float]:
    """Return the longest limit, and the most memory on a node, where this job ran."""
    if not (partition := site.partitions.get(job.partition)):
        return math.inf, math.inf
    max_wall_s = limits.max_wall_s(job.user, job.account, [job.qos, partition.qos])
    sizes_mb = (partition.node_mem, partition.max_mem_per_node)
    most_mb = min((size for size in sizes_mb if size > 0), default=math.inf)
    return min(partition.max_s, max_wall_s), most_mb
