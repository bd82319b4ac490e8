"""Makes one row of all the records that describe one run."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
        # Each window has the whole usage of every step that reaches into it, so none is added up.
        spans = spans.join(runs[USAGE_COLUMNS].max())
        for name, values in spans.items():
            merged.loc[spans.index, str(name)] = values
    merged = merged[list(COLUMNS)].astype(records.dtypes.to_dict())
    jobs = pd.concat([records[~is_repeated], merged]).sort_index()
    return Merged(jobs.reset_index(drop=True), jobs.index.get_indexer(pd.Index(first_rows)))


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
    started = repeats.assign(key=keys, until=_seen_until(repeats), has_ended=_has_ended(repeats))
    started = started[started.start.notna()]
    started = started.assign(end=started.end.where(started.has_ended))
    by_key = started.groupby("key")
    differ = by_key.start.transform("nunique") > 1
    differ |= by_key.end.transform("nunique") > 1
    differ |= by_key.window_end.transform("count") > 0
    started = started[differ]
    started = started.assign(is_window=started.window_end.notna())
    fields = ["key", "start", "until", "elapsed_s", "state", "has_ended", "is_window"]
    stretches: dict[int, list[Stretch]] = {}
    for row, key, *values in started[fields].itertuples(name=None):
        stretches.setdefault(key, []).append(Stretch([row], *values))
    return list(stretches.values())
