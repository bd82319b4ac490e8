"""Rules that span rows of the job table: one row an attempt, and arrays counted whole."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ingest import spellings
from ingest.errors import WalltimeError
from ingest.impossible_usage import UNMEASURED, without_impossible_usage
from ingest.jobs import TEXT_COLUMNS
from ingest.merging import KEY, Merged, merge_records
from ingest.tally import Tally

MAX_WAITING_TASKS = 1_000_000  # in the ranges of one batch of records
MAX_WAITING_CHARACTERS = 256 << 20  # of those tasks' names and other texts
_ZONE_SHIFTS_S = np.arange(-14, 14.25, 0.25) * 3600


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
    characters_left = MAX_WAITING_CHARACTERS
    texts = [name for name in TEXT_COLUMNS if name != "job_id"]
    text_lengths = np.nansum([jobs[name].str.len() for name in texts], axis=0)
    for row, job_id in zip(np.flatnonzero(is_range), jobs.job_id[is_range], strict=True):
        array, _, indices = job_id.partition("_[")
        if "." in indices or not indices.endswith("]"):  # sacct cuts a long list short
            indices = indices.rpartition(",")[0]
        try:
            ranges, throttles[row] = spellings.array_tasks(indices.removesuffix("]"))
        except ValueError:
            ranges = []
        repeats[row] = sum(map(len, ranges))
        characters = repeats[row] * (len(array) + text_lengths[row])
        if 0 < repeats[row] <= MAX_WAITING_TASKS - len(task_ids) and characters <= characters_left:
            characters_left -= characters
            task_ids += (f"{array}_{task}" for task in itertools.chain(*ranges))
        else:
            repeats[row] = 0
            tally.kept -= 1
            tally.reject("ranges of unstarted tasks, cut short or too large to list", job_id)
    tally.further_tasks += int(np.maximum(repeats - 1, 0).sum())
    rows = np.repeat(np.arange(len(jobs)), repeats)
    # A range's own id can be long, so it is not copied to each of its tasks.
    jobs = jobs.assign(job_id=jobs.job_id.mask(is_range, ""), array_throttle=throttles)
    jobs = jobs.iloc[rows].reset_index(drop=True)
    jobs.loc[is_range[rows], "job_id"] = pd.array(task_ids, dtype="str")
    return jobs


def settle(records: pd.DataFrame) -> Merged:
    """One row for each attempt, in the order of first mention, with its array's size."""
    jobs, places = merge_records(records)
    return Merged(_count_arrays(jobs), places)


def as_whole_runs(jobs: pd.DataFrame) -> pd.DataFrame:
    """Settled rows, as they are handed out."""
    return without_impossible_usage(_join_resized(jobs))


def _join_resized(jobs: pd.DataFrame) -> pd.DataFrame:
    """Slurm starts a new record when a job is resized; once that has ended, they are one run.

    The later record covers the whole run in Slurm 22.05, and only the rest in later versions.
    """
    resized = jobs.job_id[jobs.state == "RESIZING"]
    if not len(resized):
        return jobs
    parts = jobs[jobs.job_id.isin(resized)].sort_values(KEY)
    before = parts.groupby(KEY[:2], dropna=False)[["state", "end"]].shift()
    continues = (before.state == "RESIZING") & (before.end == parts.submit) & parts.end.notna()
    runs = parts.assign(row=parts.index).groupby((~continues).cumsum())
    last = runs.last(skipna=False)
    outcome = last[["state", "end"]].assign(
        elapsed_s=runs.elapsed_s.sum(min_count=1).mask(last.start < last.submit, last.elapsed_s),
        cpu_s=runs.cpu_s.sum(min_count=1).mask(runs.cpu_s.min() == UNMEASURED),
        peak_mem_mb=runs.peak_mem_mb.max(),
    )
    jobs = jobs.copy()
    for name, values in outcome.items():
        jobs.loc[runs.row.first(), name] = values.array
    return jobs.drop(index=parts.index[continues]).reset_index(drop=True)


def check_same_zone(jobs: pd.DataFrame, others: Callable[[np.ndarray], pd.DataFrame]) -> None:
    """Refuse jobs that are known already, but hours apart: they would all count twice.

    `others` gives at least the known attempts that were submitted at some moments.
    """
    # scrontab runs one id again and again at round intervals, so only ids that ran once can tell.
    once = jobs[jobs.end.notna() & ~jobs.job_id.duplicated(keep=False)]
    sample = once.iloc[np.unique(np.linspace(0, len(once) - 1, min(len(once), 12), dtype=int))]
    known = others(np.unique(np.add.outer(sample.submit.to_numpy(), _ZONE_SHIFTS_S)))
    pairs = sample.merge(known, on="job_id", suffixes=("", "_known"))
    pairs = pairs.assign(shift=pairs.submit_known - pairs.submit)
    twins = pairs[
        pairs["shift"].isin(_ZONE_SHIFTS_S) & (pairs.end_known - pairs.end == pairs["shift"])
    ]
    if len(twins) > 1 and twins["shift"].all():
        raise WalltimeError(
            f"job {twins.job_id.iloc[0]} and others are known already, with times "
            f"{abs(twins['shift'].iloc[0]) / 3600:g} h apart. An export with local times needs the "
            "--timezone where it was made; if it was stored without, start from an empty store"
        )


def in_id_order(jobs: pd.DataFrame) -> pd.DataFrame:
    """By submit time, then by id as a number: an order that does not depend on the source."""
    ids = pa.array(jobs.job_id)
    arrays = pc.list_element(pc.split_pattern(ids, "_", max_splits=1), 0)
    keys = [jobs.submit.to_numpy(), pc.binary_length(arrays), arrays, pc.binary_length(ids), ids]
    table = pa.table([*keys, jobs.run.fillna(0).to_numpy()], names=list("abcdef"))
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()
    return jobs if (order[1:] > order[:-1]).all() else jobs.take(order).reset_index(drop=True)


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
