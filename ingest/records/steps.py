"""What a job used, from the records of its steps."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ingest import spellings
from ingest.records.cells import Cells, Mask, Numbers, as_mask, as_numbers, first_known, positive
from ingest.records.clock import Clock

Owners = NDArray[np.int64]  # each step's job, as a row number
_TASKS_OPTION = re.compile(r"\S*srun (?:-\S+ (?:[^-\s]\S* )?){0,20}?(?:-n ?|--ntasks[= ])(\d+)")


class Granted(NamedTuple):
    """What each job had, over all its nodes."""

    cpus: Numbers
    nodes: Numbers
    memory_mb: Numbers


def cpu_seconds(cells: Cells, only: Mask | None = None) -> Numbers:
    names = ("TotalCPU",) if "TotalCPU" in cells else ("UserCPU", "SystemCPU")
    return positive(np.sum([cells.durations(name, only) for name in names], 0))


def energy_joules(cells: Cells) -> Numbers:
    joules = cells.counts(cells.first_of("ConsumedEnergyRaw", "ConsumedEnergy"))
    joules = first_known(positive(joules), cells.tres("AllocTRES", "energy"))
    return positive(np.where(joules < 2.0**63, joules, 0))  # NO_VAL64 reaches the database


def allocated(cells: Cells, key: str, *names: str) -> Numbers:
    """From a field of its own, or else from AllocTRES."""
    own = positive(cells.counts(cells.first_of(*names)))
    return first_known(own, positive(cells.tres("AllocTRES", key))) if np.isnan(own).any() else own


def sum_by_job(values: Numbers, owners: Owners, jobs: int) -> Numbers:
    return positive(np.bincount(owners, np.nan_to_num(values), jobs).astype(np.float64))


def most_by_job(values: Numbers, owners: Owners, jobs: int) -> Numbers:
    most = np.full(jobs, np.nan)
    np.fmax.at(most, owners, values)
    return most


def peak_gpu_percent(steps: Cells) -> Numbers:
    """Each task's highest sample, summed over a step's GPUs: so up to 100 for each."""
    name = steps.first_of("TRESUsageInTot", "TRESUsageInAve", "TRESUsageInMax")
    return steps.numbers(
        name,
        lambda text: spellings.count(spellings.tres(text).get("gres/gpuutil", "")),
        only=steps.matches(name, "gpuutil="),
    )


def peak_memory_mb(steps: Cells, owners: Owners, granted: Granted, clock: Clock) -> Numbers:
    """The most that one node of each job held at once; where that is uncertain, on the high side.

    Steps that overlap in time add up. The script's own processes (`batch`, `extern`) run beside
    all of them, though their peak may have come at another time: so a sum never exceeds
    what the job had on one node.
    """
    job_cpus, job_nodes, job_mb = granted
    jobs = len(job_nodes)
    beside = steps.matches("JobID", r"\.[a-z]")
    nodes = np.nan_to_num(allocated(steps, "node", "NNodes", "AllocNodes", "ReqNodes"), nan=1)
    cpus = allocated(steps, "cpu", "AllocCPUS", "NCPUS", "ReqCPUS")
    # Slurm fills one node before the next, and the batch step shows what the first one got.
    first = most_by_job(np.where(steps.matches("JobID", r"\.batch"), cpus, np.nan), owners, jobs)
    part = first / job_cpus
    part = np.where(part < 1, np.fmax(part, (1 - part) / np.fmax(job_nodes - 1, 1)), 0)
    fullest = np.fmax(1 / nodes, np.where(nodes == job_nodes[owners], part[owners], 0))
    step_mb, unknown = _on_fullest_node(steps, beside, cpus > nodes, nodes, fullest)
    at_once = most_by_job(np.where(beside, np.nan, step_mb), owners, jobs)
    launched = ~beside & ~np.isnan(step_mb)
    several = launched & (np.bincount(owners, launched, jobs) > 1)[owners]
    if several.any():
        together, of_job = steps.where(several), owners[several]
        span = [clock.as_written(together, name)[0] for name in ("Start", "End")]
        share = np.fmin(nodes[several] / job_nodes[of_job], 1)
        spread = _held_at_start(step_mb[several] * share, of_job, *span)
        places = pc.dictionary_encode(together.text("NodeList")).indices.fill_null(-1).to_numpy()
        stacked = _held_at_start(step_mb[several] * (places >= 0), of_job << 32 | places, *span)
        at_once = np.fmax(at_once, most_by_job(np.fmax(spread, stacked), of_job, jobs))
    total = np.nansum([at_once, sum_by_job(np.where(beside, step_mb, 0), owners, jobs)], axis=0)
    peak = np.fmax(
        np.fmin(total, job_mb * np.fmax(part, 1 / job_nodes)), most_by_job(step_mb, owners, jobs)
    )
    return np.where(np.bincount(owners, unknown, jobs) > 0, np.nan, positive(peak))


def _on_fullest_node(
    steps: Cells, beside: Mask, spare_cpus: Mask, nodes: Numbers, fullest: Numbers
) -> tuple[Numbers, Mask]:
    """MaxRSS is one task's peak, and the fullest node holds the share `fullest` of the tasks.

    Also gives where we cannot tell.
    """
    largest = _used_mb(steps, "MaxRSS" if "MaxRSS" in steps else "TRESUsageInMax")
    tasks = np.where(beside, 1, positive(steps.counts("NTasks")))
    if np.isnan(tasks).any():
        tasks = first_known(
            tasks,
            steps.numbers("SubmitLine", _tasks_asked, only=np.isnan(tasks)),
            np.where(spare_cpus, np.nan, nodes),
        )
    shared = ~(tasks <= nodes) | np.isnan(largest)
    total = _used_mb(steps, "TRESUsageInTot", shared)
    total = first_known(total, _used_mb(steps, "AveRSS", shared & np.isnan(total)) * tasks)
    peak = np.fmin(largest * np.ceil(np.round(tasks * fullest, 6)), total)
    return peak, np.isnan(peak) & ~np.isnan(largest)


def _used_mb(steps: Cells, name: str, only: Mask | None = None) -> Numbers:
    """From a size, in which a bare number is bytes; or from the `mem` of a TRES list."""
    sizes = steps.text(name) if only is None else pc.if_else(only, steps.text(name), None)
    if name.startswith("TRES"):
        sizes = pc.extract_regex(sizes, r"(?:^|,)mem=(?P<size>[^,]*)").flatten()[0]
    # Nearly every step differs, so sacct's usual spellings are read in bulk.
    digits = pc.utf8_rtrim(sizes, "K")
    usual = as_mask(pc.ascii_is_decimal(digits))
    in_bulk = as_numbers(pc.if_else(usual, digits, None).cast(pa.float64()))
    in_bulk *= np.where(as_mask(pc.ends_with(sizes, "K")), 1024, 1) / spellings.MB
    parse = partial(spellings.memory_mb, bare_mb=1 / spellings.MB)
    return positive(
        first_known(in_bulk, Cells(pa.table({name: sizes})).numbers(name, parse, ~usual))
    )


def _tasks_asked(submit_line: str) -> float:
    return float(match[1]) if (match := _TASKS_OPTION.match(submit_line)) else np.nan


def _held_at_start(memory: Numbers, groups: Owners, start: Numbers, end: Numbers) -> Numbers:
    """For each step, the memory of its group's steps that are running once it has started."""
    end = np.where(np.isnan(end), np.inf, end)
    memory = np.where(end > start, memory, 0)
    changes = np.r_[-memory, memory]
    order = np.lexsort((np.nan_to_num(np.r_[end, start]), np.r_[groups, groups]))
    held = np.empty_like(changes)
    held[order] = np.cumsum(np.round(changes[order] * 1024))  # whole numbers sum to exactly zero
    return held[len(memory) :] / 1024
