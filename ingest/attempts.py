"""Rules that span rows of the job table: one row an attempt, and arrays counted whole."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ingest import spellings
from ingest.jobs import COLUMNS
from ingest.tally import Tally

KEY = ["cluster", "job_id", "submit"]  # Slurm gives a requeued job a new submit time
VANISHED = "VANISHED"  # the state of an open job that accounting no longer knows
MAX_WAITING_TASKS = 1_000_000  # in the ranges of one batch of records


def reached_limit(
    elapsed_s: NDArray[np.float64], limit_s: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Logs without Slurm's State record many timeouts as ending just short of the limit."""
    return elapsed_s >= limit_s - np.minimum(60, limit_s / 10)


def expand_arrays(jobs: pd.DataFrame, tally: Tally) -> pd.DataFrame:
    """Give each task of `12_[2-20:2%1]` the row that it will have once it starts."""
    is_range = jobs.job_id.str.contains("[", regex=False).to_numpy()
    tally.kept += len(jobs)
    if not is_range.any():
        return jobs
    repeats, throttles = np.ones(len(jobs), int), np.full(len(jobs), np.nan)
    task_ids: list[str] = []
    for row, job_id in zip(np.flatnonzero(is_range), jobs.job_id[is_range], strict=True):
        array, _, indices = job_id.partition("_[")
        if "." in indices or not indices.endswith("]"):  # sacct cuts a long list short
            indices = indices.rpartition(",")[0]
        try:
            ranges, throttles[row] = spellings.array_tasks(indices.removesuffix("]"))
        except ValueError:
            ranges = []
        repeats[row] = sum(map(len, ranges))
        if 0 < repeats[row] <= MAX_WAITING_TASKS - len(task_ids):
            task_ids += (f"{array}_{task}" for task in itertools.chain(*ranges))
        else:
            repeats[row] = 0
            tally.kept -= 1
            tally.reject("ranges of unstarted tasks, cut short or too large to list", job_id)
    rows = np.repeat(np.arange(len(jobs)), repeats)
    jobs = jobs.assign(array_throttle=throttles).iloc[rows].reset_index(drop=True)
    jobs.loc[is_range[rows], "job_id"] = pd.array(task_ids, dtype="str")
    return jobs


def settle(jobs: pd.DataFrame) -> pd.DataFrame:
    """One row for each attempt, in the order of first mention, with its array's size."""
    return _count_arrays(_merge_repeats(jobs.reset_index(drop=True)))


def join_resized(jobs: pd.DataFrame) -> pd.DataFrame:
    """Slurm starts a new record when a job is resized; once that has ended, they are one run.

    The later record covers the whole run in Slurm 22.05, and only the rest in later versions.
    """
    resized = jobs.job_id[jobs.state == "RESIZING"]
    if not len(resized):
        return jobs
    jobs, joined = jobs.copy(), []
    outcome = ["state", "end", "elapsed_s", "cpu_s", "peak_mem_mb"]
    for _, parts in jobs[jobs.job_id.isin(resized)].groupby(["cluster", "job_id"], dropna=False):
        for earlier, later in reversed(list(itertools.pairwise(parts.index))):
            first, rest = jobs.loc[earlier], jobs.loc[later]
            if first.state == "RESIZING" and first.end == rest.submit and rest.end >= first.end:
                elapsed_s = rest.elapsed_s + (first.elapsed_s if rest.start >= first.end else 0)
                cpu_s = pd.Series([first.cpu_s, rest.cpu_s]).sum(min_count=1)
                peak_mb = np.fmax(first.peak_mem_mb, rest.peak_mem_mb)
                jobs.loc[earlier, outcome] = [rest.state, rest.end, elapsed_s, cpu_s, peak_mb]
                joined.append(later)
    return jobs.drop(index=joined).reset_index(drop=True)


def in_id_order(jobs: pd.DataFrame) -> pd.DataFrame:
    """By submit time, then by id as a number: an order that does not depend on the source."""
    ids = pa.array(jobs.job_id)
    arrays = pc.list_element(pc.split_pattern(ids, "_", max_splits=1), 0)
    keys = [jobs.submit.to_numpy(), pc.binary_length(arrays), arrays, pc.binary_length(ids), ids]
    table = pa.table(keys, names=list("abcde"))
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()
    return jobs if (order[1:] > order[:-1]).all() else jobs.take(order).reset_index(drop=True)


def _merge_repeats(jobs: pd.DataFrame) -> pd.DataFrame:
    """The record that saw the most of an attempt wins, and the others fill its gaps.

    So an old export never reopens a job, whatever the order of files. Among equals, the last wins.
    """
    repeated = jobs.duplicated(KEY, keep=False).to_numpy()
    if not repeated.any():
        return jobs
    repeats = jobs[repeated].assign(row=np.flatnonzero(repeated))
    ended = repeats.end.notna()
    seen = (
        repeats.count(axis=1),
        repeats.elapsed_s.fillna(-1),
        ended,
        ended & (repeats.state != VANISHED),
    )
    attempts = repeats.take(np.lexsort(seen)).groupby(KEY, dropna=False, sort=False)
    merged = attempts.last().assign(row=attempts.row.min(), array_size=attempts.array_size.max())
    merged = merged.reset_index().set_index("row")[list(COLUMNS)].astype(jobs.dtypes.to_dict())
    return pd.concat([jobs[~repeated], merged]).sort_index(ignore_index=True)


def _count_arrays(jobs: pd.DataFrame) -> pd.DataFrame:
    is_task = jobs.job_id.str.contains("_", regex=False).to_numpy()
    sizes, throttles = jobs.array_size.fillna(1), jobs.array_throttle.copy()
    if is_task.any():
        tasks = jobs.loc[is_task, ["cluster", "job_id", "user", "array_size", "array_throttle"]]
        array_ids = pc.list_element(pc.split_pattern(pa.array(tasks.job_id), "_"), 0)
        tasks["array"] = pd.array(array_ids, dtype="str")
        # The user tells apart two arrays that were given the same id.
        arrays = tasks.groupby(["cluster", "array", "user"], dropna=False, sort=False)
        counted = arrays.job_id.transform("nunique")
        sizes[is_task] = np.fmax(counted, arrays.array_size.transform("max"))
        throttles[is_task] = tasks.array_throttle.fillna(arrays.array_throttle.transform("last"))
    return jobs.assign(array_size=sizes, array_throttle=throttles)
