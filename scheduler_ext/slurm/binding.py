"""The queue and accounting through pyslurm, for `backend = "pyslurm"`.

pyslurm keeps one run of each job id, so the earlier runs of a requeued job are lost.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from ingest import Tally, WalltimeError
from ingest.records.clock import Clock
from ingest.records.conversion import convert
from ingest.records.fields import as_records
from ingest.spellings import as_recorded
from scheduler_ext.slurm.queue import (
    Change,
    CommandQueue,
    QueuedJob,
    eligible_moment,
    read_site_factors,
)
from scheduler_ext.slurm.refusals import Refusal, is_gone


class PyslurmQueue:
    def __init__(self) -> None:
        with _library():
            pass  # a missing library stops the service at once

    def jobs(self) -> list[QueuedJob]:
        with _library() as pyslurm:
            records = list(pyslurm.Jobs.load().values())
        site_factors = read_site_factors()  # pyslurm cannot read them
        return [queued_job(record, site_factors.get(record.id)) for record in records]

    def update(self, changes: Sequence[Change]) -> list[Refusal]:
        refusals = []
        for_scontrol = []
        with _library() as pyslurm:
            for change in changes:
                # pyslurm drops a SiteFactor of 0 without a word. And the raw id of an array would
                # reach all of its tasks, whose limits may differ.
                is_plain = change.job_id.isdecimal()
                if change.site_factor == 0 or change.limit_s is not None or not is_plain:
                    for_scontrol.append(change)
                    continue
                fields = pyslurm.JobSubmitDescription(
                    site_factor=change.site_factor, time_limit_min=change.time_min
                )
                try:
                    pyslurm.Job(int(change.job_id)).modify(fields)
                except pyslurm.RPCError as error:
                    if not is_gone(str(error)):
                        refusals.append(Refusal(change.job_id, str(error)))
        return refusals + CommandQueue().update(for_scontrol)


class PyslurmAccounting:
    """pyslurm cannot ask by state, so a window brings every job that waited or ran in it."""

    def __init__(self, cluster: str | None = None) -> None:
        self._clusters = [cluster] if cluster else None

    def ended(self, since: float, until: float, tally: Tally) -> Iterator[pd.DataFrame]:
        return self._jobs(tally, start_time=int(since), end_time=int(until))

    active = ended

    def by_id(self, job_ids: Sequence[str], tally: Tally) -> Iterator[pd.DataFrame]:
        return self._jobs(tally, ids=[int(job_id) for job_id in job_ids])

    def _jobs(self, tally: Tally, **selection: object) -> Iterator[pd.DataFrame]:
        with _library() as pyslurm:
            wanted = pyslurm.db.JobFilter(clusters=self._clusters, **selection)
            return accounted_jobs(pyslurm.db.Jobs.load(wanted).values(), tally)


def queued_job(record: Any, site_factor: int | None) -> QueuedJob:
    job_id = _job_id(record)
    if record.heterogeneous_id:
        job_id = f"{record.heterogeneous_id}+{record.heterogeneous_offset or 0}"
    tres = {"cpu": record.cpus, "node": record.num_nodes, "mem": record.memory}
    reason = _text(record, "state_reason")
    priority = record.priority or 0
    return QueuedJob(
        job_id=job_id,
        family=record.array_id or record.id,
        state=record.state,
        reason=reason,
        user=record.user_name,
        account=_text(record, "account"),
        partition=_text(record, "partition"),
        qos=_text(record, "qos"),
        reservation=_text(record, "reservation"),
        name=_text(record, "name"),
        work_dir=_text(record, "working_directory"),
        comment=_text(record, "comment"),
        submit=record.submit_time or math.nan,
        eligible=eligible_moment(record.eligible_time or math.nan, record.state, reason, priority),
        accrue=record.accrue_time or math.nan,
        end=record.end_time or math.nan,
        elapsed_s=record.run_time or 0,
        was_requeued=bool(record.requeue_count),
        has_deadline=bool(record.deadline),
        limit_s=60 * (record.time_limit or math.inf),
        time_min=record.time_limit_min or 0,
        priority=priority,
        site_factor=site_factor,
        tres={name: amount for name, amount in tres.items() if amount},
        lists_all_tres=False,
    )


def accounted_jobs(jobs: Iterable[Any], tally: Tally) -> Iterator[pd.DataFrame]:
    """By way of records under sacct's field names, so that one conversion serves both."""
    rows = []
    for job in jobs:
        tres = {"cpu": job.cpus, "node": job.num_nodes, "mem": job.memory}
        row = _run(job) | {
            "JobID": _job_id(job),
            "Cluster": job.cluster,
            "User": job.user_name,
            "Account": _text(job, "account"),
            "Partition": _text(job, "partition"),
            "QOS": job.qos,
            "Submit": job.submit_time,
            "Eligible": job.eligible_time,
            "TimelimitRaw": job.time_limit or "UNLIMITED",
            "ReqTRES": ",".join(f"{name}={amount}" for name, amount in tres.items() if amount),
            "WorkDir": _text(job, "working_directory"),
            "JobName": _text(job, "name"),
            "Comment": _text(job, "comment"),
            "SubmitLine": _text(job, "submit_command"),
        }
        rows.append(row)
        for step in job.steps.values():
            usage = {"MaxRSS": step.stats.max_resident_memory, "NTasks": step.ntasks}
            rows.append(_run(step) | usage | {"JobID": f"{row['JobID']}.{step.id}"})
    return convert([as_records(rows)], Clock(), tally)


def _run(record: Any) -> dict[str, Any]:
    """What jobs and steps share. pyslurm gives None for 0 seconds."""
    return {
        "State": record.state,
        "Start": record.start_time,
        "End": record.end_time,
        "ElapsedRaw": record.elapsed_time or 0,
        "AllocCPUS": record.cpus if record.start_time else None,
        "NNodes": record.num_nodes,
        "TotalCPU": record.stats.total_cpu_time,
    }


def _job_id(record: Any) -> str:
    if not record.array_id:
        return str(record.id)
    if tasks := record.array_tasks_waiting:
        if tasks.startswith("0x"):  # accounting's bit mask, which pyslurm does not decode
            bits = reversed(bin(int(tasks, 16)))
            tasks = ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")
        return f"{record.array_id}_[{tasks}]"
    return f"{record.array_id}_{record.array_task_id or 0}"  # pyslurm gives None for task 0


def _text(record: Any, name: str) -> str:
    try:
        return as_recorded(getattr(record, name) or "")
    except UnicodeDecodeError as error:
        return as_recorded(error.object.decode(errors="surrogateescape"))


@contextmanager
def _library() -> Iterator[Any]:
    os.environ["SLURM_BITSTR_LEN"] = "0"  # or Slurm cuts a long list of tasks short
    try:
        import pyslurm
    except ImportError as error:
        raise WalltimeError(
            f'backend = "pyslurm" needs the pyslurm release that matches your Slurm: {error}'
        ) from None
    try:
        yield pyslurm
    except pyslurm.RPCError as error:
        raise WalltimeError(f"pyslurm: {error}") from None
