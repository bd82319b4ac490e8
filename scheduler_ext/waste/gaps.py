"""What accounting does not record, and which setting would make it."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from scheduler_ext.waste.measures import Measured, Waste

_MOSTLY = 0.9  # of the jobs; a few always end before Slurm takes its first sample
_GATHER = "Set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf."
_SPREAD = "A job on several nodes is measured only if its tasks run in steps, as under srun."
_FIELDS = {"user": "User", "account": "Account", "partition": "Partition", "qos": "QOS"}


@dataclass(frozen=True, slots=True)
class Gap:
    missing: str
    remedy: str


def find_gaps(measured: Measured) -> list[Gap]:
    if measured.jobs.empty:
        return []
    finders = (_in_time, _in_memory, _in_cores, _in_gpus, _in_names)
    return [gap for find in finders for gap in find(measured)]


def _in_time(measured: Measured) -> Iterator[Gap]:
    if which := _lacking(measured.asked[Waste.TIME]):
        yield Gap(
            f"No time limit is recorded for {which}.",
            "Give each partition a DefaultTime. An export needs the field TimelimitRaw.",
        )
    if measured.units[Waste.TIME] != "CPU-hours":
        yield Gap(
            "Most jobs have no count of CPUs, so their share of a node is not known.",
            "An export needs the fields ReqTRES and AllocTRES.",
        )


def _in_memory(measured: Measured) -> Iterator[Gap]:
    jobs = measured.jobs
    if which := _lacking(jobs.mem_mb):
        yield Gap(
            f"The memory asked for is not recorded for {which}.",
            "Set SelectTypeParameters=CR_Core_Memory and DefMemPerCPU in slurm.conf. An export "
            "needs the field ReqTRES.",
        )
    if which := _lacking(jobs.peak_mem_mb):
        yield Gap(
            f"The memory used is not recorded for {which}.",
            f"{_GATHER} An export needs the steps (no -X), with MaxRSS and NTasks. {_SPREAD}",
        )
    if not (jobs.state == "OUT_OF_MEMORY").any():
        yield Gap(
            "No job is recorded as OUT_OF_MEMORY. Such a kill may show as FAILED.",
            "Slurm tells them apart with TaskPlugin=task/cgroup, and ConstrainRAMSpace=yes in "
            "cgroup.conf.",
        )


def _in_cores(measured: Measured) -> Iterator[Gap]:
    if which := _lacking(measured.jobs.cpu_s):
        yield Gap(
            f"The use of cores is not recorded for {which}.",
            f"{_GATHER} An export needs the steps (no -X), with TotalCPU.",
        )


def _in_gpus(measured: Measured) -> Iterator[Gap]:
    jobs = measured.jobs
    has_gpus = jobs.gpus > 0
    if not has_gpus.any():
        yield Gap(
            "No job is recorded with a GPU.",
            "If the cluster has GPUs, add gres/gpu to AccountingStorageTRES in slurm.conf. An "
            "export needs the field ReqTRES.",
        )
    elif which := _lacking(measured.asked[Waste.GPUS][has_gpus], "jobs with GPUs"):
        held_h = (jobs.gpus * jobs.elapsed_s).sum() / 3600
        yield Gap(
            f"Jobs held {held_h:,.0f} GPU-hours, but the use of GPUs is not recorded for {which}.",
            "Slurm 23.02 and later record gres/gpuutil with AutoDetect=nvml or rsmi in gres.conf, "
            "and gres/gpu in AccountingStorageTRES. An export needs the steps, with "
            "TRESUsageInTot.",
        )


def _in_names(measured: Measured) -> Iterator[Gap]:
    absent = [field for column, field in _FIELDS.items() if measured.jobs[column].isna().all()]
    if absent:
        yield Gap(
            f"The records have no {' or '.join(absent)}.",
            "An export needs a field of that name.",
        )


def _lacking(values: pd.Series, jobs: str = "jobs") -> str:
    """Say how many of the jobs lack their value. Empty if nearly all have it."""
    known = values.notna().mean()
    if known >= _MOSTLY:
        return ""
    return f"{1 - known:.0%} of the {jobs}" if known else f"any of the {jobs}"
