"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from ingest.attempts import reached_limit
from ingest.jobs import job_table
from ingest.records.cells import Numbers, first_known, positive
from ingest.tally import Tally

_FIELDS = (
    "id", "submit", "wait", "run", "allocated", "cpu_each", "memory_each", "cpus", "limit",
    "kilobytes_each", "status", "user", "group", "executable", "queue", "partition", "after",
    "think",
)  # fmt: skip
# Without the ^, a search would start again at each character of a long line.
JOB_LINE = re.compile(r"^[ \t]*+(?:-?\d+(?:\.\d*)?[ \t]+){17}-?\d+(?:\.\d*)?[ \t]*$", re.M | re.A)
_STATES = {1: "COMPLETED", 0: "FAILED", 5: "CANCELLED"}


def read_swf(head: str, blocks: Iterable[str], tally: Tally) -> Iterator[pd.DataFrame]:
    origin = re.search(r"^;\s*UnixStartTime:\s*(\d{1,10})", head, re.M)
    for block in blocks:
        rows = _numbers(block, tally)
        timed = np.isfinite(rows).all(axis=1) & (rows[:, 1] >= 0) & (abs(rows) < 2**53).all(axis=1)
        if not timed.all():
            tally.reject("without a submit time", f"{rows[~timed][0, 0]:.0f}", int((~timed).sum()))
        tally.kept += int(timed.sum())
        fields = dict(zip(_FIELDS, rows[timed].T, strict=True))
        yield _jobs(fields, int(origin[1]) if origin else 0)


def _numbers(block: str, tally: Tally) -> Numbers:
    """(jobs, 18)."""
    with suppress(ValueError):
        if JOB_LINE.search(block):
            rows = np.loadtxt(io.StringIO(block), comments=";", ndmin=2)
            if rows.shape[1] == len(_FIELDS):
                return rows
    jobs = []
    for line in block.split("\n"):
        if JOB_LINE.match(content := line.partition(";")[0]):
            jobs.append(content.split())
        elif content.strip():
            tally.reject("lines that are not 18 numbers", line)
    return np.array(jobs, np.float64).reshape(-1, len(_FIELDS))


def _labels(numbers: Numbers) -> pa.Array:
    return pa.array(numbers.astype(np.int64), mask=~(numbers >= 0)).cast(pa.string())


def _jobs(log: dict[str, Numbers], origin: int) -> pd.DataFrame:
    submit, run, limit = log["submit"] + origin, log["run"], positive(log["limit"])
    left_queue = submit + np.maximum(log["wait"], 0)
    ran = (run > 0) | (run == 0) & (log["status"] != 5)
    cpus = first_known(positive(log["cpus"]), positive(log["allocated"]))
    allocated = np.where(ran, positive(log["allocated"]), np.nan)
    outcomes = [reached_limit(run, limit), *(log["status"] == status for status in _STATES)]
    states = pa.array(["TIMEOUT", *_STATES.values(), "UNKNOWN"])
    columns = {
        "job_id": _labels(abs(log["id"])),
        "user": _labels(np.where(log["user"] >= 0, log["user"], log["group"])),
        "account": _labels(log["group"]),
        "partition": _labels(np.where(log["queue"] >= 0, log["queue"], log["partition"])),
        "name": _labels(log["executable"]),
        "state": states.take(np.select(outcomes, range(len(outcomes)), len(outcomes))),
        "submit": submit,
        "start": np.where(ran, left_queue, np.nan),
        "end": left_queue + np.maximum(run, 0),
        "elapsed_s": np.where(ran, run, np.nan),
        "limit_s": limit,
        "cpus": cpus,
        "mem_mb": positive(log["kilobytes_each"]) * cpus / 1024,
        "allocated_cpus": allocated,
        "cpu_s": positive(log["cpu_each"]) * first_known(allocated, cpus),
    }
    return job_table(pa.table(columns).to_pandas())
