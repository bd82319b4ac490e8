"""Makes one row of all the records that describe one run."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest.impossible_usage import UNMEASURED
from ingest.jobs import ARRAY_COLUMNS, COLUMNS, USAGE_COLUMNS
from ingest.stretches import Stretch, as_runs

KEY = ["cluster", "job_id", "submit"]  # Slurm gives a requeued job a new submit time
VANISHED = "VANISHED"  # the state of an open job that accounting no longer knows


class Merged(NamedTuple):
    jobs: pd.DataFrame  # one row for each run, in the order of first mention
    places: NDArray[np.int64]  # for each record, the row of `jobs` that it went into


def merge_records(records: pd.DataFrame) -> Merged:
    """The record that saw the most of a run wins, and the others fill its gaps.

    So an old export never reopens a job, whatever the order of files. Among equals, the last wins.
    """
    records = records.reset_index(drop=True).assign(run=np.nan)
    is_repeated = records.duplicated(KEY, keep=False).to_numpy()
    first_rows = np.arange(len(records))
    if not is_repeated.any():
        return Merged(records, first_rows)
    repeats = _best_last(records[is_repeated])
    keys = repeats.groupby(KEY, dropna=False, sort=False).ngroup()
    numbers, spans = _tell_runs_apart(repeats, keys)
    repeats = repeats.assign(run=numbers.where(numbers > 0), row=repeats.index)
    first_rows[repeats.index] = repeats.groupby([keys, numbers]).row.transform("min")

    runs = repeats.groupby(first_rows[repeats.index])
    merged = runs.last().assign(array_size=runs.array_size.max())
    if len(spans):
        spans.index = pd.Index(first_rows[spans.index])
        windows = repeats.set_axis(first_rows[repeats.index]).loc[spans.index]
        spans = spans.join(_usage_of_windows(windows))
        for name, values in spans.items():
            merged.loc[spans.index, str(name)] = values
    merged = merged[list(COLUMNS)].astype(records.dtypes.to_dict())
    jobs = pd.concat([records[~is_repeated], merged]).sort_index()
    return Merged(jobs.reset_index(drop=True), jobs.index.get_indexer(pd.Index(first_rows)))


def _usage_of_windows(windows: pd.DataFrame) -> pd.DataFrame:
    """Both tables are indexed by run.

    A window has the whole usage of every step that reaches into it, so nothing is added up. Where
    CPU times differ, the windows hold different steps, and only a record of the whole run can tell.
    """
    runs = windows.groupby(level=0)
    is_from_start = windows.start == runs.start.transform("min")
    is_to_end = windows.end == runs.end.transform("max")
    whole_s = windows.cpu_s.where(is_from_start & is_to_end).groupby(level=0).max()
    agreed_s = runs.cpu_s.max().mask(runs.cpu_s.nunique() > 1, UNMEASURED)
    return runs[USAGE_COLUMNS].max().assign(cpu_s=whole_s.fillna(agreed_s))


def _has_ended(records: pd.DataFrame) -> pd.Series:
    return records.end.notna() & (records.state != VANISHED)


def _seen_until(records: pd.DataFrame) -> pd.Series:
    so_far = records.window_end.fillna(records.start + records.elapsed_s)
    return records.end.where(_has_ended(records), so_far)


def _best_last(records: pd.DataFrame) -> pd.DataFrame:
    least_telling_first = (
        records.drop(columns=[*ARRAY_COLUMNS, "window_end"]).count(axis=1),
        _seen_until(records).fillna(-1),
        records.start.notna(),
        records.end.notna(),
        _has_ended(records),
    )
    return records.take(np.lexsort(least_telling_first))


def _tell_runs_apart(repeats: pd.DataFrame, keys: pd.Series) -> tuple[pd.Series, pd.DataFrame]:
    """Each record's run among those of its key, from 0; and the runs that came in windows.

    The latter have their times, and are indexed by one of their records. A record of a job that has
    not started goes to the first run.
    """
    numbers = pd.Series(0, repeats.index)
    spans = {}
    for stretches in _stretches_that_differ(repeats, keys):
        for number, run in enumerate(as_runs(stretches)):
            if number:
                numbers[run.rows] = number
            if run.is_window:
                spans[run.rows[0]] = (run.start, run.elapsed_s, run.until)
    columns = ["start", "elapsed_s", "window_end"]
    return numbers, pd.DataFrame(list(spans.values()), list(spans), columns)


def _stretches_that_differ(repeats: pd.DataFrame, keys: pd.Series) -> list[list[Stretch]]:
    """By key. Nearly all records of one key agree on their times, and those need no closer look."""
    has_ended = _has_ended(repeats)
    seen = pd.DataFrame(
        {
            "key": keys,
            "start": repeats.start,
            "until": _seen_until(repeats),
            "elapsed_s": repeats.elapsed_s,
            "state": repeats.state,
            "has_ended": has_ended,
            "is_window": repeats.window_end.notna(),
            "user": repeats.user.fillna(""),
            "name": repeats["name"].fillna(""),
        }
    )
    moments = pd.DataFrame({"start": repeats.start, "end": repeats.end.where(has_ended)})
    is_odd = (moments > moments.groupby(keys).transform("min")).any(axis=1) | seen.is_window
    seen = seen[keys.isin(keys[is_odd]) & seen.start.notna()]
    stretches: dict[int, list[Stretch]] = {}
    for row, key, *values in seen.itertuples(name=None):
        stretches.setdefault(key, []).append(Stretch([row], *values))
    return list(stretches.values())
