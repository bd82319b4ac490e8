"""Files in, one job table out."""

import io
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from ingest.attempts import as_whole_runs, check_same_zone, in_id_order, settle
from ingest.errors import WalltimeError
from ingest.formats.detection import Hints, read_stream
from ingest.jobs import job_table
from ingest.merging import merge_records
from ingest.tally import Tally

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_UNUSABLE_ROWS = 2_000_000  # in a row
_DAMAGE = (
    OSError,
    EOFError,
    UnicodeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@dataclass(frozen=True, slots=True)
class Reading:
    """`tally.kept + tally.further_tasks` equals `len(jobs) + merged`."""

    jobs: pd.DataFrame
    tally: Tally
    merged: int = 0  # records that went into another's row: repeats, windows and resized parts

    @property
    def rows_read(self) -> int:
        return self.tally.rows_read

    @property
    def set_aside(self) -> dict[str, int]:
        return dict(self.tally.set_aside)


def read_jobs(paths: Paths, hints: Hints | None = None) -> Reading:
    """Read exports or job logs, which may overlap, in any format of docs/inputs.md.

    `paths` is one file or several; `-` is standard input.
    """
    sources, tally = as_list(paths), Tally()
    jobs = job_table(pd.DataFrame())
    merged = 0
    for path in sources:
        parts = [jobs[:0]]
        for batch, _ in read_batches(path, hints, tally):
            # Repeats are merged early, so that memory grows with the jobs and not with the rows.
            parts.append(merge_records(batch).jobs)
            merged += len(batch) - len(parts[-1])
        more = pd.concat(parts)
        if len(jobs):
            check_same_zone(more, partial(_submitted_at, jobs))
        jobs = pd.concat([jobs, more])
    if len(named := jobs.cluster.dropna().unique()) == 1:
        jobs["cluster"] = jobs.cluster.fillna(named[0])
    settled = settle(jobs).jobs
    runs = as_whole_runs(in_id_order(settled) if len(sources) > 1 else job_table(settled))
    return Reading(runs, tally, merged + len(jobs) - len(runs))


def _submitted_at(jobs: pd.DataFrame, moments: np.ndarray) -> pd.DataFrame:
    return jobs[jobs.submit.isin(moments)]


def as_list(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


def read_batches(
    path: Path, hints: Hints | None, tally: Tally
) -> Iterator[tuple[pd.DataFrame, int]]:
    """One file's jobs, in memory that does not grow with it; and how many bytes have been read."""
    piped = str(path) == "-"
    kept, rejected = tally.kept, tally.set_aside.total()
    try:
        with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as stream:
            batches = read_stream(cast(io.BufferedReader, stream), hints or Hints(), tally)
            for jobs in _while_usable(batches, tally):
                yield jobs, 0 if stream.closed or not stream.seekable() else stream.tell()
        if tally.kept == kept and tally.set_aside.total() > rejected:
            raise WalltimeError(f"has no job that can be used: {'; '.join(tally.reasons())}")
    except (WalltimeError, *_DAMAGE) as error:
        problem = getattr(error, "strerror", None) or error
        raise WalltimeError(f"{'standard input' if piped else path}: {problem}") from None


def _while_usable(batches: Iterable[pd.DataFrame], tally: Tally) -> Iterator[pd.DataFrame]:
    set_aside_at_last_job = tally.set_aside.total()
    for jobs in batches:
        if len(jobs):
            set_aside_at_last_job = tally.set_aside.total()
        elif tally.set_aside.total() - set_aside_at_last_job > MAX_UNUSABLE_ROWS:
            raise WalltimeError(
                f"has more than {MAX_UNUSABLE_ROWS:,} rows in a row that cannot be used: "
                f"{'; '.join(tally.reasons())}"
            )
        yield jobs
