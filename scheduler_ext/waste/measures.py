"""Each ended job's waste: what it asked for, and the part of that which did no work."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest.workflow_steps import NEXTFLOW_PREFIX, Engine
from scheduler_ext.workflow.resources import timed_out

_HOUR_S = 3600
_MB_IN_GB = 1024
# Slurm records a utilisation of 0 where it cannot read the GPUs. So many users of one partition
# do not all leave theirs idle.
_USERS_WITHOUT_GPU_USE = 3


class Waste(StrEnum):
    TIME = "time"  # of the limit; Slurm plans for it, and gets it back when the job ends
    MEMORY = "memory"
    CORES = "cores"
    GPUS = "gpus"
    TIMEOUTS = "timeouts"
    OUT_OF_MEMORY = "out_of_memory"

    @property
    def is_lost_work(self) -> bool:
        return self in (Waste.TIMEOUTS, Waste.OUT_OF_MEMORY)


@dataclass(frozen=True, slots=True)
class Amount:
    """Hours of one resource. For lost work, `asked` is all that the jobs held."""

    asked: float
    wasted: float

    @property
    def used(self) -> float:
        return self.asked - self.wasted

    @property
    def wasted_share(self) -> float:
        return self.wasted / self.asked if self.asked else math.nan


@dataclass(frozen=True, slots=True)
class Measured:
    """The jobs that ran and ended.

    `asked` and `wasted` have a row for each job and a column for each Waste, in that order and in
    its unit. They are NaN where accounting does not say.
    """

    jobs: pd.DataFrame
    asked: pd.DataFrame
    wasted: pd.DataFrame
    asked_in_all: pd.DataFrame  # as `asked`, but also where the use is not known
    units: Mapping[Waste, str]

    def where(self, chosen: NDArray[np.bool_]) -> Measured:
        tables = self.jobs, self.asked, self.wasted, self.asked_in_all
        jobs, asked, wasted, asked_in_all = (table[chosen] for table in tables)
        return Measured(jobs, asked, wasted, asked_in_all, self.units)


def measure_jobs(jobs: pd.DataFrame) -> Measured:
    """Measure the jobs of a job table. Rows keep their index."""
    jobs = jobs[jobs.end.notna() & jobs.elapsed_s.notna()]
    cpus = jobs.allocated_cpus.fillna(jobs.cpus)
    unit, width = _widths(cpus, jobs.nodes)
    limit_s = jobs.limit_s.where(jobs.limit_s.between(0, np.inf, "neither"))
    run_s = jobs.elapsed_s
    held_s = width * run_s

    # A peak counts as if every node, or every GPU, had been at it for the whole run. So at least
    # this much was idle.
    used_mb = jobs.peak_mem_mb * jobs.nodes.fillna(1)
    ran_out_of_memory = jobs.state == "OUT_OF_MEMORY"
    # Such a job needed all that it had, whatever its last sample showed.
    used_mb = used_mb.mask(ran_out_of_memory & used_mb.notna(), jobs.mem_mb)
    gpu_s = jobs.gpus.where(jobs.gpus > 0) * run_s
    asked_and_used = {
        Waste.TIME: (width * limit_s, held_s),
        Waste.MEMORY: (jobs.mem_mb * run_s / _MB_IN_GB, used_mb * run_s / _MB_IN_GB),
        Waste.CORES: (cpus * run_s, jobs.cpu_s),
        Waste.GPUS: (gpu_s, gpu_s * gpu_utilisation(jobs)),
        Waste.TIMEOUTS: (held_s, held_s.mask(have_timed_out(jobs), 0)),
        Waste.OUT_OF_MEMORY: (held_s, held_s.mask(ran_out_of_memory, 0)),
    }
    asked = pd.DataFrame({waste: both[0] for waste, both in asked_and_used.items()}) / _HOUR_S
    used = pd.DataFrame({waste: both[1] for waste, both in asked_and_used.items()}) / _HOUR_S
    units = dict.fromkeys(Waste, unit) | {
        Waste.MEMORY: "GB-hours",
        Waste.CORES: "CPU-hours",
        Waste.GPUS: "GPU-hours",
    }
    return Measured(jobs, asked.where(used.notna()), (asked - used).clip(lower=0), asked, units)


def have_timed_out(jobs: pd.DataFrame) -> pd.Series:
    is_nextflow = jobs.name.str.startswith(NEXTFLOW_PREFIX, na=False)
    return timed_out(jobs, Engine.NEXTFLOW).where(is_nextflow, jobs.state == "TIMEOUT")


def gpu_utilisation(jobs: pd.DataFrame) -> pd.Series:
    """Each job's peak. It is NaN in a partition whose GPUs Slurm evidently cannot read."""
    recorded = jobs.loc[jobs.peak_gpu_utilisation.notna()]
    partitions = recorded.groupby(recorded.partition.fillna(""))
    is_all_zero = partitions.peak_gpu_utilisation.transform("max") == 0
    is_unread = is_all_zero & (partitions.user.transform("nunique") >= _USERS_WITHOUT_GPU_USE)
    return recorded.peak_gpu_utilisation.mask(is_unread).reindex(jobs.index)


def _widths(cpus: pd.Series, nodes: pd.Series) -> tuple[str, pd.Series]:
    """Return the unit that a log's hours are counted in, and how many of it each job holds.

    CPUs come first, since they are a job's own share of its nodes.
    """
    for unit, width in (("CPU-hours", cpus), ("node-hours", nodes)):
        if (width > 0).mean() > 0.5:
            return unit, width.where(width > 0, 1)
    return "hours", pd.Series(1.0, cpus.index)
