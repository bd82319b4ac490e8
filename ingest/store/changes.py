"""What new records change in the store, and the account of it."""

from dataclasses import astuple, dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ingest.attempts import settle
from ingest.jobs import ARRAY_COLUMNS


@dataclass(frozen=True, slots=True)
class Added:
    """Each record counts once: as new, updated, unchanged or merged.

    Two are equal if they brought as many new and updated jobs.
    """

    new: int = 0
    updated: int = 0
    unchanged: int = field(default=0, compare=False)  # the store knew all that it says
    merged: int = field(default=0, compare=False)  # it came with another record of the same run
    joined: int = field(default=0, compare=False)  # stored rows that proved to be part of another

    def __add__(self, other: Added) -> Added:
        return Added(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Changes(NamedTuple):
    stale: pd.DataFrame  # stored rows to delete
    fresh: pd.DataFrame  # rows to insert
    added: Added


def changes_from(stored: pd.DataFrame, records: pd.DataFrame) -> Changes:
    """Both are of one cluster. `stored` has every row that shares a submit time with a record."""
    jobs, places = settle(pd.concat([stored, records]).assign(cluster=""))
    # Runs are in the order of first mention, so those that were stored come first.
    _, first_rows = np.unique(places[: len(stored)], return_index=True)
    before = stored.iloc[first_rows].reset_index(drop=True)
    after = jobs[: len(before)]
    differs = ((after != before) & (after.notna() | before.notna())).drop(columns="cluster")
    is_rewritten = differs.any(axis=1).to_numpy()
    is_stale = np.ones(len(stored), bool)
    is_stale[first_rows] = is_rewritten

    record_counts = np.bincount(places[len(stored) :], minlength=len(jobs))
    is_mentioned = record_counts[: len(before)] > 0
    # A job does not count as updated because more of its array, or another run, has turned up.
    has_news = differs.drop(columns=[*ARRAY_COLUMNS, "run"]).any(axis=1).to_numpy()
    added = Added(
        new=len(jobs) - len(before),
        updated=int((is_mentioned & has_news).sum()),
        unchanged=int((is_mentioned & ~has_news).sum()),
        merged=int(np.maximum(record_counts - 1, 0).sum()),
        joined=len(stored) - len(before),
    )
    return Changes(stored[is_stale], pd.concat([after[is_rewritten], jobs[len(before) :]]), added)
