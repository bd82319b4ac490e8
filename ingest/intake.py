"""Brings files, or whatever is new in live accounting, into the store."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Protocol

import numpy as np
import pandas as pd

from ingest.attempts import check_same_zone
from ingest.formats.detection import Hints
from ingest.jobs import job_table
from ingest.merging import VANISHED
from ingest.reading import Paths, as_list, read_batches
from ingest.sacct import Sacct
from ingest.store.changes import Added
from ingest.store.store import Store
from ingest.tally import Tally

DAY_S = 86400
FIRST_DAYS = 90
# Records reach the database late, and short jobs first show as stubs: so windows overlap.
_OVERLAP_S, _RECENT_OVERLAP_S = DAY_S, 600
_CLOCK_SKEW_S = 300  # between this machine and the controller
_SEEN = ["job_id", "submit", "end"]


class Accounting(Protocol):
    """A live source. Each method gives job tables, counts its rows, or raises WalltimeError."""

    def ended(self, since: float, until: float, tally: Tally) -> Iterable[pd.DataFrame]:
        """At least the attempts that ended in a window of at most a day."""

    def active(self, since: float, until: float, tally: Tally) -> Iterable[pd.DataFrame]:
        """At least the attempts that wait or run, given a short window around now."""

    def by_id(self, job_ids: Sequence[str], tally: Tally) -> Iterable[pd.DataFrame]:
        """Every attempt of these jobs, arrays and het jobs, each given as a plain number."""


@dataclass(slots=True)
class Intake:
    """What one ingest has done so far."""

    tally: Tally = field(default_factory=Tally)
    added: Added = field(default_factory=Added)
    vanished: int = 0  # open jobs that were updated because accounting has no row for them


def ingest_files(
    store: Store,
    paths: Paths,
    hints: Hints | None = None,
    *,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Intake:
    """Store what `read_jobs` would read, in memory that does not grow with the files."""
    intake, sources = Intake(), as_list(paths)
    sizes = [path.stat().st_size if path.is_file() else 0 for path in sources]
    with ThreadPoolExecutor(1) as writer:  # stores each batch while the next is read
        for number, path in enumerate(sources):
            is_known, storing = store.has_jobs(), writer.submit(Added)
            for jobs, bytes_read in read_batches(path, hints, intake.tally):
                intake.added += storing.result()
                storing = writer.submit(_add, store, jobs, check_zone=is_known)
                progress(sum(sizes[:number]) + bytes_read, max(sum(sizes), 1))
            intake.added += storing.result()
    return intake


def _add(store: Store, jobs: pd.DataFrame, check_zone: bool) -> Added:
    if check_zone and len(jobs):
        cluster = next(iter(jobs.cluster.dropna()), None)
        ours = jobs[jobs.cluster == cluster] if cluster else jobs
        check_same_zone(ours, partial(store.submitted_at, cluster=cluster))
    return store.add(jobs)


def ingest_live(
    store: Store,
    accounting: Accounting | None = None,
    *,
    days: float | None = None,
    recent: bool = False,
    now: float | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Intake:
    """Store what has ended since last time, a day at a time, and what waits or runs now.

    The mark to go on from is the newest end that was stored, not this machine's clock. So neither
    a wrong clock nor a backlog on the way to slurmdbd makes us skip a job.

    Args:
        days: Go back this far. Default: to the mark, or FIRST_DAYS if there is none.
        recent: Only the last minutes, or at most a day: cheap enough to run every minute.
    """
    accounting = accounting or Sacct(store.cluster)
    now = time.time() if now is None else now
    horizon, intake, marks = now + _CLOCK_SKEW_S, Intake(), store.progress()
    # A mark in the future was set by a clock that has since been put right.
    swept, polled = (m if m and m <= horizon else None for m in (marks.swept_to, marks.polled_to))
    resume = swept - _OVERLAP_S if swept else now - FIRST_DAYS * DAY_S
    if recent:
        since = max((polled or 0) - _RECENT_OVERLAP_S, horizon - DAY_S)
    else:
        since = resume if days is None else now - days * DAY_S
    leaves_no_gap = since <= resume or not (swept or recent)
    after_files = not (recent or marks.swept_to) and store.has_jobs()

    for first in np.arange(since, horizon, DAY_S).tolist():
        page = accounting.ended(first, min(first + DAY_S, horizon), intake.tally)
        ends = _store_page(store, page, intake, after_files).end
        progress(int(min(first + DAY_S, horizon) - since), int(horizon - since))
        if (newest := ends[ends <= min(first + DAY_S, horizon)].max()) > 0:
            polled = max(polled or 0, newest)
            swept = max(swept or 0, newest) if leaves_no_gap else swept
            store.save_progress(replace(marks, swept_to=swept, polled_to=polled))
    _follow_open_jobs(store, accounting, now, recent, intake)
    store.save_progress(replace(marks, swept_to=swept, polled_to=polled, read_at=now))
    return intake


def _follow_open_jobs(
    store: Store, accounting: Accounting, now: float, recent: bool, intake: Intake
) -> None:
    """Store what waits or runs, and leave no stored job open that does neither.

    No window of time shows the tasks that an array's throttle holds back, but its id does.
    """
    earlier = store.open_jobs()
    window = (now - _CLOCK_SKEW_S, now + _CLOCK_SKEW_S)
    active = _store_page(store, accounting.active(*window, intake.tally), intake)
    missing = earlier[:0] if recent else _without(earlier, active)
    tasks = active.job_id[active.end.isna() & active.job_id.str.contains("_")]
    if numbers := _numbers(missing.job_id) | (_numbers(tasks) - _numbers(earlier.job_id)):
        found = _store_page(store, accounting.by_id(sorted(numbers), intake.tally), intake)
        ghosts = _without(missing, found)
        last_seen = (ghosts.start + ghosts.elapsed_s).fillna(ghosts.submit)
        intake.added += store.add(ghosts.assign(state=VANISHED, end=last_seen))
        intake.vanished += len(ghosts)


@cache
def _no_jobs() -> pd.DataFrame:
    return job_table(pd.DataFrame())[_SEEN]


def _numbers(job_ids: pd.Series) -> set[str]:
    return set(job_ids.str.replace("[_+].*", "", regex=True).unique())


def _without(jobs: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    key = ["job_id", "submit"]
    return jobs[~pd.MultiIndex.from_frame(jobs[key]).isin(pd.MultiIndex.from_frame(seen[key]))]


def _store_page(
    store: Store, batches: Iterable[pd.DataFrame], intake: Intake, check_zone: bool = False
) -> pd.DataFrame:
    """Gives each stored attempt's key and end."""
    stored = [_no_jobs()]
    for jobs in batches:
        intake.added += _add(store, jobs, check_zone)
        stored.append(jobs[_SEEN])
    return pd.concat(stored)
