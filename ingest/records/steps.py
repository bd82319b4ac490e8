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
# A counter that is unset, or has gone below zero, shows as Slurm's 32-bit NO_VAL or as more.
_NO_VAL = 2**32 - 2
_WRAPPED_MB = 2.0**64 / spellings.MB


class Granted(NamedTuple):
    """What each job had, over all its nodes."""

    cpus: Numbers
    nodes: Numbers
    memory_mb: Numbers
    gpus: Numbers
    elapsed_s: Numbers


def cpu_seconds(cells: Cells) -> Numbers:
    """The larger of Slurm's two counts.

    TotalCPU is zero at some sites, and lacks the processes that a signal killed. The count in
    TRESUsageInTot is sampled, so it lacks the last seconds.
    """
    return np.fmax(_total_cpu_seconds(cells), _sampled_cpu_seconds(cells))


def cpu_seconds_by_job(records: Cells, steps: Cells, owners: Owners) -> Numbers:
    """A job's own TotalCPU is the sum of its steps', so theirs is read only where it may add."""
    own_s = cpu_seconds(records)
    sampled_s = _sampled_cpu_seconds(steps)
    may_add = np.isnan(own_s) | (sum_by_job(sampled_s, owners, records.size) > own_s)
    steps_s = np.fmax(_total_cpu_seconds(steps, only=may_add[owners]), sampled_s)
    return np.fmax(own_s, sum_by_job(steps_s, owners, records.size))


def _total_cpu_seconds(cells: Cells, only: Mask | None = None) -> Numbers:
    names = ("TotalCPU",) if "TotalCPU" in cells else ("UserCPU", "SystemCPU")
    return positive(np.sum([cells.durations(name, only) for name in names], 0))


def _sampled_cpu_seconds(cells: Cells) -> Numbers:
    """sacct's text gives whole seconds, and JSON milliseconds. Both put the CPU time first."""
    lists = cells.text("TRESUsageInTot")
    # Many steps have none, and parsing those would take as long as the others.
    is_zero = as_mask(pc.starts_with(lists, "cpu=00:00:00"))
    has_cpu = as_mask(pc.starts_with(lists, "cpu=")) & ~is_zero
    seconds = np.full(cells.size, np.nan)
    if has_cpu.any():
        first = pc.list_element(pc.split_pattern(lists.filter(has_cpu), ",", max_splits=1), 0)
        times = pc.utf8_ltrim(first, "cpu=")
        is_milliseconds = as_mask(pc.ascii_is_decimal(times))
        durations_s = Cells(pa.table({"cpu": times})).durations("cpu", only=~is_milliseconds)
        seconds[has_cpu] = first_known(durations_s, _digits(times, is_milliseconds) // 1000)
    return positive(np.where(seconds < _NO_VAL, seconds, 0))


def _digits(texts: pa.Array, is_number: Mask) -> Numbers:
    return as_numbers(pc.if_else(is_number, texts, None).cast(pa.float64()))


def energy_joules(cells: Cells) -> Numbers:
    joules = cells.counts(cells.first_of("ConsumedEnergyRaw", "ConsumedEnergy"))
    joules = first_known(positive(joules), cells.tres("AllocTRES", "energy"))
    return positive(np.where(joules < 2.0**63, joules, 0))  # NO_VAL64 reaches the database


def allocated(cells: Cells, key: str, *names: str) -> Numbers:
    """From a field of its own, or else from AllocTRES."""
    own = positive(cells.counts(cells.first_of(*names)))
    return first_known(own, positive(cells.tres("AllocTRES", key))) if np.isnan(own).any() else own


def node_counts(cells: Cells) -> Numbers:
    nodes = allocated(cells, "node", "AllocNodes", "NNodes")
    if not np.isnan(nodes).any():
        return nodes
    listed = cells.numbers("NodeList", spellings.node_count, only=np.isnan(nodes))
    return first_known(nodes, positive(listed), positive(cells.counts("ReqNodes")))


def largest_task_mb(steps: Cells) -> Numbers:
    return _used_mb(steps, "MaxRSS" if "MaxRSS" in steps else "TRESUsageInMax")


def sum_by_job(values: Numbers, owners: Owners, jobs: int) -> Numbers:
    return positive(np.bincount(owners, np.nan_to_num(values), jobs).astype(np.float64))


def most_by_job(values: Numbers, owners: Owners, jobs: int) -> Numbers:
    most = np.full(jobs, np.nan)
    np.fmax.at(most, owners, values)
    return most


def peak_gpu_percent(steps: Cells) -> Numbers:
    """Each task's highest sample, summed over a step's GPUs: so up to 100 for each."""
    name = steps.first_of("TRESUsageInTot", "TRESUsageInAve", "TRESUsageInMax")
    percent = steps.numbers(
        name,
        lambda text: spellings.count(spellings.tres(text).get("gres/gpuutil", "")),
        only=steps.matches(name, "gpuutil="),
    )
    return np.where(percent < _NO_VAL, percent, np.nan)


def peak_memory_mb(steps: Cells, owners: Owners, granted: Granted, clock: Clock) -> Numbers:
    """The most that one node of each job held at once; where that is uncertain, on the high side.

    Steps that overlap in time add up. The script's own processes (`batch`, `extern`) run beside
    all of them, though their peak may have come at another time: so a sum never exceeds
    what the job had on one node.
    """
    job_cpus = granted.cpus
    job_nodes = granted.nodes
    jobs = len(job_nodes)
    beside = steps.matches("JobID", r"\.[a-z]")
    nodes = np.nan_to_num(node_counts(steps), nan=1)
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
        np.fmin(total, granted.memory_mb * np.fmax(part, 1 / job_nodes)),
        most_by_job(step_mb, owners, jobs),
    )
    return np.where(np.bincount(owners, unknown, jobs) > 0, np.nan, positive(peak))


def _on_fullest_node(
    steps: Cells, beside: Mask, spare_cpus: Mask, nodes: Numbers, fullest: Numbers
) -> tuple[Numbers, Mask]:
    """MaxRSS is one task's peak, and the fullest node holds the share `fullest` of the tasks.

    Also gives where we cannot tell.
    """
    largest = largest_task_mb(steps)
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
    in_bulk = _digits(digits, usual)
    in_bulk *= np.where(as_mask(pc.ends_with(sizes, "K")), 1024, 1) / spellings.MB
    parse = partial(spellings.memory_mb, bare_mb=1 / spellings.MB)
    others = Cells(pa.table({name: sizes}))
    used_mb = first_known(in_bulk, others.numbers(name, parse, ~usual))
    # Left out, such a step would make its job look small. So the job's peak is made impossible.
    has_wrapped = others.unreadable[name] | np.isin(used_mb * 1024, (_NO_VAL, _NO_VAL + 1))
    return positive(np.where(has_wrapped, _WRAPPED_MB, used_mb))


def _tasks_asked(submit_line: str) -> float:
    return float(match[1]) if (match := _TASKS_OPTION.match(submit_line)) else np.nan


def _held_at_start(memory: Numbers, groups: Owners, start: Numbers, end: Numbers) -> Numbers:
    """For each step, the memory of its group's steps that are running once it has started."""
    end = np.where(np.isnan(end), np.inf, end)
    # A wrapped counter would swamp the running sum, which all jobs share.
    memory = np.where((end > start) & (memory < _NO_VAL), memory, 0)
    changes = np.r_[-memory, memory]
    order = np.lexsort((np.nan_to_num(np.r_[end, start]), np.r_[groups, groups]))
    held = np.empty_like(changes)
    held[order] = np.cumsum(np.round(changes[order] * 1024))  # whole numbers sum to exactly zero
    return held[len(memory) :] / 1024
