"""Turns batches of records into job table rows, and counts what it cannot use."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ingest import spellings
from ingest.attempts import expand_arrays, reached_limit
from ingest.jobs import USAGE_COLUMNS, job_table
from ingest.records import job_ids
from ingest.records.cells import Cells, Mask, Numbers, as_mask, first_known, positive
from ingest.records.clock import MOMENTS, Clock
from ingest.records.nodes_measured import nodes_by_batch_step
from ingest.records.steps import Granted, Owners, allocated, node_counts
from ingest.records.usage import usage_figures
from ingest.tally import Tally
from ingest.workflow_steps import rule_comments

_TEXTS = {
    "cluster": "Cluster", "account": "Account", "name": "JobName", "work_dir": "WorkDir",
    "comment": "Comment",
}  # fmt: skip
# A job is not learned from with a wrong value in one of these. Elsewhere, unreadable is missing.
_VITAL = (*MOMENTS, "ElapsedRaw", "Elapsed", "TimelimitRaw", "Timelimit", "ReqCPUS", "NNodes")
_VALUED = (("Submit",), ("Timelimit", "TimelimitRaw"), ("User", "UID"), ("State",), ("JobName",))
_LEAST_RECORDS = 50_000  # converted together: each batch costs some 50 ms, however small
_ENOUGH_BYTES = 32 << 20  # of records, however few
# A batch grows this far to keep a job with its steps. Any further steps are set aside.
_MOST_RECORDS = 1_000_000
_MOST_BYTES = 256 << 20
MAX_TEXT_CHARACTERS = 4096  # as much as the store keeps
_YEAR_S = 365 * 86400  # recorded as the limit of a job without one, if backfill started it
_RUNAWAY_AFTER_S = 7 * 86400
_CLOCK_CHANGE_S = 3600


def convert(batches: Iterable[pa.Table], clock: Clock, tally: Tally) -> Iterator[pd.DataFrame]:
    """A job table for each batch. Steps that open a batch join their job in the one before."""
    ready = None
    for batch in job_ids.with_whole_ids(filter(len, batches)):
        if ready is not None and (ready.num_rows > _MOST_RECORDS or ready.nbytes > _MOST_BYTES):
            yield _jobs(Cells(ready), clock, tally)
        elif ready is not None:
            is_step = job_ids.are_steps(Cells(batch))
            late_steps = len(is_step) if is_step.all() else int(is_step.argmin())
            ready, batch = pa.concat_tables([ready, batch[:late_steps]]), batch[late_steps:]
            is_small = ready.num_rows < _LEAST_RECORDS and ready.nbytes < _ENOUGH_BYTES
            if not batch.num_rows or is_small:
                ready = pa.concat_tables([ready, batch])
                continue
            yield _jobs(Cells(ready), clock, tally)
        ready = batch
    if ready is not None:
        yield _jobs(Cells(ready), clock, tally)


def _jobs(cells: Cells, clock: Clock, tally: Tally) -> pd.DataFrame:
    tally.lacking |= {names[0] for names in _VALUED if not any(name in cells for name in names)}
    is_step = job_ids.are_steps(cells)
    records = cells.where(~is_step)
    limit = positive(
        records.numbers(records.first_of("TimelimitRaw", "Timelimit"), spellings.limit_s)
    )
    limit[limit == _YEAR_S] = np.inf
    columns = _names(records) | _course(records, limit, clock) | _resources(records)
    owners = job_ids.owners_of_steps(cells.text("JobID"), is_step)
    if (owners < 0).any():
        orphans = cells.text("JobID").filter(is_step).filter(owners < 0)
        tally.reject("steps without their job", orphans[0].as_py(), len(orphans))
        is_step[is_step], owners = owners >= 0, owners[owners >= 0]
    tally.steps += len(owners)
    steps = cells.where(is_step)
    granted = _granted(records, steps, owners, columns)
    columns |= usage_figures(records, steps, owners, granted, clock)
    jobs = pa.table(columns).to_pandas()
    jobs.loc[jobs.end.isna(), USAGE_COLUMNS] = np.nan
    jobs.loc[jobs.start.isna(), "allocated_cpus"] = np.nan
    jobs = expand_arrays(jobs[_usable(records, jobs, tally)], tally)
    return job_table(jobs)


def _usable(records: Cells, jobs: pd.DataFrame, tally: Tally) -> Mask:
    faults = [
        (
            "whose JobID sacct cut short to fit its column (export with sacct -P)",
            "JobID",
            records.matches("JobID", job_ids.CUT_SHORT),
        ),
        (
            "whose JobID a spreadsheet rounded (ingest the output of sacct -P itself)",
            "JobID",
            records.matches("JobID", job_ids.ROUNDED),
        ),
        ("with an unreadable JobID", "JobID", ~records.matches("JobID", f"^{spellings.JOB_ID}$")),
        *(
            (f"with an unreadable {name}", name, records.unreadable[name])
            for name in _VITAL
            if name in records.unreadable
        ),
        ("without a submit time", "JobID", jobs.submit.isna()),
        ("that end before they start (another time zone?)", "JobID", jobs.elapsed_s < 0),
        ("that ended at an unknown time", "JobID", jobs.end.isna() & ~_is_open(jobs.state.array)),
        ("that another cluster of the federation ran", "JobID", jobs.state == "REVOKED"),
        (
            "runaway jobs, shown as running long past their limit",
            "JobID",
            jobs.end.isna() & (jobs.elapsed_s > 2 * jobs.limit_s + _RUNAWAY_AFTER_S),
        ),
    ]
    usable = np.ones(len(jobs), bool)
    for reason, name, found in faults:
        if (faulty := usable & np.asarray(found)).any():
            example = records.text(name)[int(faulty.argmax())].as_py() or ""
            tally.reject(reason, example, int(faulty.sum()))
            usable &= ~faulty
    return usable


def _names(records: Cells) -> dict[str, pa.Array]:
    names = {column: records.text(field) for column, field in _TEXTS.items()}
    # For some seconds a short job shows as a stub, with placeholders for its name and QOS.
    is_stub = as_mask(pc.equal(records.text("QOS"), "Unknown"))
    unnamed = is_stub & as_mask(pc.equal(names["name"], "allocation"))
    names |= {
        "user": pc.coalesce(*map(records.text, ("User", "UID", "Account"))),
        # Of a list, which a waiting job shows, the first: as at submission.
        "partition": records.words("Partition", lambda names: names.partition(",")[0]),
        "qos": pc.if_else(is_stub, None, records.text("QOS")),
        "name": pc.if_else(unnamed, None, names["name"]),
        # Slurm stores a comment only at some sites, and only once its job has ended.
        "comment": pc.coalesce(names["comment"], rule_comments(records.text("SubmitLine"))),
    }
    names = {column: _cut(texts) for column, texts in names.items()}
    return names | {"job_id": records.text("JobID")}


def _cut(texts: pa.Array) -> pa.Array:
    if pc.any(pc.greater(pc.binary_length(texts), MAX_TEXT_CHARACTERS)).as_py():
        return pc.utf8_slice_codeunits(texts, 0, MAX_TEXT_CHARACTERS)
    return texts


def _is_open(states: pa.Array) -> Mask:
    return _is_any(states, *spellings.OPEN_STATES)


def _is_any(states: pa.Array, *words: str) -> Mask:
    return as_mask(pc.is_in(pa.array(states, pa.string()), pa.array(words)))


def _course(records: Cells, limit: Numbers, clock: Clock) -> dict[str, Numbers | pa.Array]:
    """When each job was submitted, ran and ended, and how."""
    elapsed = records.counts(records.first_of("ElapsedRaw", "Elapsed"), spellings.whole_duration_s)
    paused = np.nan_to_num(records.numbers("Suspended", spellings.duration_s))
    submit, eligible, start, end = clock.moments(records, elapsed + paused).values()
    states = records.words("State", spellings.state)
    is_open = _is_open(states)
    if "Start" not in records:
        start = first_known(positive(end - elapsed - paused), eligible, submit)
    # Only `sacct -T` gives a running job an end, which is that of its window.
    is_window = is_open & (end > start) & ~(abs(end - start - paused - elapsed) > 0)
    window_end = np.where(is_window, end, np.nan)
    if "End" not in records:
        end = start + elapsed + paused
    end = np.where(
        is_open, np.nan, first_known(end, np.where(states.is_valid(), start, np.nan) + elapsed)
    )
    submit = first_known(submit, eligible, start, end)
    so_far = np.fmax.reduce([submit, start, end], None, initial=0) - start
    # Some versions give a job that never started its end as its start.
    took_no_time = first_known(elapsed, end - start - paused, so_far) == 0
    unstarted = _is_any(states, "PENDING") | _is_any(states, "CANCELLED", "DEADLINE") & took_no_time
    elapsed = first_known(_if_possible(elapsed, end - start - paused), end - start - paused, so_far)
    start = np.where(unstarted, np.nan, start)
    elapsed = np.where(np.isnan(start), np.nan, elapsed)
    if states.null_count:
        failed = records.matches("ExitCode", "[1-9]")
        inferred = np.select(
            [np.isnan(end) & np.isnan(start), np.isnan(end), np.isnan(start),
             reached_limit(elapsed, limit), failed],
            ["PENDING", "RUNNING", "CANCELLED", "TIMEOUT", "FAILED"],
            "COMPLETED",
        )  # fmt: skip
        states = pc.coalesce(states, pa.array(inferred, pa.string()))
    return {
        "state": states, "submit": submit, "eligible": eligible, "start": start,
        "end": np.where(end < start, start + elapsed, end), "elapsed_s": elapsed, "limit_s": limit,
        "window_end": np.where(np.isnan(start), np.nan, window_end),
    }  # fmt: skip


def _if_possible(elapsed_s: Numbers, between_stamps_s: Numbers) -> Numbers:
    """Slurm works Elapsed out from Start and End. Only a change of the clocks can make it longer.

    For a job that ends before it starts, Slurm gives 0, or a count that has wrapped round.
    """
    surplus_s = elapsed_s - between_stamps_s
    spans_clock_change = (surplus_s == _CLOCK_CHANGE_S) & (elapsed_s > 0)
    is_backwards = (between_stamps_s < 0) & ~spans_clock_change
    return np.where(is_backwards | (surplus_s > _CLOCK_CHANGE_S), np.nan, elapsed_s)


def _resources(records: Cells) -> dict[str, Numbers]:
    """The request; where an export lacks it, the allocation."""
    given_cpus = allocated(records, "cpu", "AllocCPUS", "NCPUS")
    given_nodes = allocated(records, "node", "AllocNodes", "NNodes")
    asked = records.first_of("ReqTRES", "AllocTRES")
    cpus, nodes = (
        first_known(positive(records.counts(name)), positive(records.tres("ReqTRES", key)), given)
        for name, key, given in (("ReqCPUS", "cpu", given_cpus), ("ReqNodes", "node", given_nodes))
    )
    # Before 21.08, ReqMem is for each CPU (4000Mc) or each node (16Gn).
    each = records.numbers("ReqMem", lambda text: spellings.memory_mb(text.rstrip("cnCN")))
    per_cpu, per_node = records.matches("ReqMem", "[cC]$"), records.matches("ReqMem", "[nN]$")
    memory = first_known(
        positive(records.tres("ReqTRES", "mem", spellings.memory_mb)),
        positive(each * np.select([per_cpu, per_node], [cpus, np.nan_to_num(nodes, nan=1)], 1)),
        positive(records.tres("AllocTRES", "mem", spellings.memory_mb)),
    )
    gpus = np.fmax(*(records.numbers(name, spellings.gpu_count) for name in (asked, "ReqGRES")))
    return {
        "cpus": cpus, "nodes": nodes, "gpus": gpus, "mem_mb": memory,
        "allocated_cpus": given_cpus,
    }  # fmt: skip


def _granted(records: Cells, steps: Cells, owners: Owners, columns: dict[str, Numbers]) -> Granted:
    cpus = first_known(columns["allocated_cpus"], columns["cpus"])
    nodes = first_known(node_counts(records), columns["nodes"])
    if np.isnan(nodes).any():
        nodes = first_known(nodes, nodes_by_batch_step(steps, owners, cpus))
    allocated_mb = records.tres("AllocTRES", "mem", spellings.memory_mb)
    return Granted(
        cpus=cpus,
        nodes=nodes,
        memory_mb=np.fmax(allocated_mb, columns["mem_mb"]),
        gpus=columns["gpus"],
        elapsed_s=columns["elapsed_s"],
    )
