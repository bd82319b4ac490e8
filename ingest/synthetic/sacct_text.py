"""Writes a job table as `sacct -P` would have printed it, steps included."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ingest.records.clock import MOMENTS
from ingest.records.fields import WANTED

_BATCH_JOBS = 100_000
_SHELL_KB = 2048  # what the script, and the extern step, hold beside the real work


def write_sacct(jobs: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """With time stamps in seconds, as SLURM_TIME_FORMAT=%s gives them."""
    with Path(path).open("w", encoding="utf-8") as file:
        file.write("|".join(WANTED) + "\n")
        for first in range(0, len(jobs), _BATCH_JOBS):
            file.write(as_lines(sacct_records(jobs[first : first + _BATCH_JOBS])))


def as_lines(records: pa.Table) -> str:
    lines = pc.binary_join_element_wise(*records.columns, "|", null_handling="replace")
    return "\n".join([*lines.to_pylist(), ""])


def sacct_records(jobs: pd.DataFrame) -> pa.Table:
    """Each job, its batch and extern steps and, on several nodes, an srun step."""
    moments = {name: _whole(jobs[name.lower()]).fill_null("Unknown") for name in MOMENTS}
    shared = moments | {
        "Cluster": _text(jobs.cluster),
        "Account": _text(jobs.account),
        "State": _text(jobs.state),
        "ExitCode": _text(
            jobs.state.map({"FAILED": "1:0", "OUT_OF_MEMORY": "0:125"}).fillna("0:0")
        ),
        "ElapsedRaw": _whole(jobs.elapsed_s.fillna(0)),
        "ReqCPUS": _whole(jobs.cpus),
    }
    tres = _join(
        "cpu=", shared["ReqCPUS"],
        _join(",gres/gpu=", _whole(jobs.gpus.where(jobs.gpus > 0))).fill_null(""),
        _join(",mem=", _whole(jobs.mem_mb), "M").fill_null(""), ",node=", _whole(jobs.nodes),
    )  # fmt: skip
    started, spread = jobs.start.notna().to_numpy(), (jobs.nodes > 1).to_numpy()
    own = {
        "JobID": _text(jobs.job_id),
        "User": _text(jobs.user),
        "Partition": _text(jobs.partition),
        "QOS": _text(jobs.qos),
        "TimelimitRaw": _whole(jobs.limit_s / 60).fill_null("UNLIMITED"),
        "ReqTRES": tres,
        "AllocTRES": pc.if_else(started, tres, None),
        "TotalCPU": _cpu_time(jobs.cpu_s),
        "WorkDir": _text(jobs.work_dir),
        "JobName": _text(jobs.name),
        "Comment": _text(jobs.comment),
    }
    work_kb, shell_kb = jobs.peak_mem_mb * 1024 - _SHELL_KB, jobs.peak_mem_mb * 0 + _SHELL_KB
    task_kb = (work_kb - _SHELL_KB) / np.ceil(jobs.cpus / jobs.nodes)
    one = pd.Series(1, jobs.index)

    def step(name: str, tasks: pd.Series, kb: pd.Series, cpu_s: pd.Series) -> dict[str, pa.Array]:
        return {
            "JobID": _join(own["JobID"], f".{name}"),
            "JobName": pa.repeat("mpi" if name == "0" else name, len(jobs)),
            "Submit": moments["Start"],
            "Eligible": moments["Start"],
            "AllocTRES": tres,
            "NTasks": _whole(tasks),
            "TotalCPU": _cpu_time(cpu_s),
            "MaxRSS": _join(_whole(kb), "K"),
            "TRESUsageInTot": _join("energy=0,mem=", _whole(kb * tasks), "K,pages=0"),
        }

    layers = (
        (own, np.ones(len(jobs), bool)),
        (step("batch", one, work_kb.mask(spread, shell_kb), jobs.cpu_s.mask(spread)), started),
        (step("extern", one, shell_kb, one * 0), started),
        (step("0", jobs.cpus, task_kb, jobs.cpu_s), started & spread),
    )
    blank = dict.fromkeys(WANTED, pa.nulls(len(jobs), pa.string()))
    records = pa.concat_tables(pa.table(blank | shared | fields) for fields, _ in layers)
    job, layer = np.nonzero(np.column_stack([present for _, present in layers]))
    return records.take(layer * len(jobs) + job)


def _text(values: pd.Series) -> pa.Array:
    return pa.array(values.to_numpy(object), pa.string(), from_pandas=True)


def _whole(values: pd.Series) -> pa.Array:
    known = np.isfinite(values.to_numpy(float))
    return pa.array(np.where(known, values, 0).astype(np.int64), mask=~known).cast(pa.string())


def _join(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _cpu_time(seconds: pd.Series) -> pa.Array:
    seconds = seconds.fillna(0)
    days = _join(_whole((seconds // 86400).where(seconds >= 86400)), "-").fill_null("")
    parts = (seconds // 3600 % 24, seconds // 60 % 60, seconds % 60)
    clock = [pc.utf8_lpad(_whole(part), 2, "0") for part in parts]
    return _join(days, pc.binary_join_element_wise(*clock, ":"))
