"""`sacct --json` and slurmrestd's /slurmdb/*/jobs, from Slurm 21.08 on. Read a job at a time."""

import re
import reprlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from ingest.attempts import MAX_WAITING_TASKS
from ingest.errors import WalltimeError
from ingest.formats.json_jobs import JsonJobs
from ingest.records.fields import as_records
from ingest.tally import Tally

# slurmrestd on standard output, and curl -i, put the HTTP header first.
OPENING = re.compile(r'(HTTP/(.+\n){1,100})?\s*(\{\s*"|\[\s*[{\]])')
MAX_STRAY_ENTRIES = 100_000
_BATCH_RECORDS = 20_000
_BATCH_CHARACTERS = 8 << 20
_MAX_ID_CHARACTERS = 64  # of a job with steps, each of which repeats it
_TEXTS = {
    "Account": "account", "Cluster": "cluster", "Partition": "partition", "QOS": "qos",
    "JobName": "name", "WorkDir": "working_directory", "SubmitLine": "submit_line",
}  # fmt: skip
_TIMES = {
    "Submit": "submission", "Eligible": "eligible", "Start": "start", "End": "end",
    "ElapsedRaw": "elapsed", "Suspended": "suspended", "TimelimitRaw": "limit",
}  # fmt: skip

Json = dict[str, Any]


def read_json(head: str, rest: IO[str], tally: Tally) -> Iterator[pa.Table]:
    jobs = JsonJobs(head, rest)
    records: list[Json] = []
    batch_start = 0
    strays = 0
    for job in jobs:
        try:
            records += _records(job)
            jobs.note_real_job()
            strays = 0
        except AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError:
            if isinstance(job, dict) and "job_state" in job:
                raise WalltimeError("lists the queue, not accounting. Use sacct --json") from None
            tally.reject("entries that are not one of accounting's jobs", reprlib.repr(job))
            strays += 1
        if strays > MAX_STRAY_ENTRIES:
            raise WalltimeError(
                f"has more than {MAX_STRAY_ENTRIES:,} entries in a row that are not one of "
                f"accounting's jobs, such as {reprlib.repr(job):.80}"
            )
        if len(records) >= _BATCH_RECORDS or jobs.position - batch_start >= _BATCH_CHARACTERS:
            yield as_records(records)
            records = []
            batch_start = jobs.position
    yield as_records(records)


def _number(value: Any) -> Any:
    """From 23.02 a number may be {"set": ..., "infinite": ..., "number": ...}."""
    if isinstance(value, dict):
        return "UNLIMITED" if value["infinite"] else value["number"] if value["set"] else None
    return None if value == 4294967294 else value


def _tres(items: list[Json] | None) -> str:
    return ",".join(
        f"{item['type']}{'/' + item['name'] if item.get('name') else ''}={item['count']}"
        for item in items or ()
    )


def _cpu_time(time: Json) -> float:
    total = time.get("total") or {}
    return (total.get("seconds") or 0) + (total.get("microseconds") or 0) / 1e6


def _job_id(job: Json) -> str:
    array, het = job.get("array") or {}, job.get("het") or {}
    if array.get("job_id") and (tasks := array.get("task")):
        if tasks.startswith("0x"):  # the database's own bit mask
            mask = int(tasks, 16)
            if mask.bit_count() > MAX_WAITING_TASKS:
                raise ValueError("too many tasks to list")
            bits = reversed(f"{mask:b}")
            tasks = ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")
        most = array["limits"]["max"]["running"]["tasks"]
        return f"{array['job_id']}_[{tasks}{f'%{most}' if most and '%' not in tasks else ''}]"
    if array.get("job_id") and (task := _number(array.get("task_id"))) is not None:
        return f"{array['job_id']}_{task}"
    if het.get("job_id"):
        return f"{het['job_id']}+{_number(het['job_offset'])}"
    return str(job["job_id"])


def _records(job: Json) -> list[Json]:
    """The job and its steps, as sacct's text would give them."""
    job_id, state, tres = _job_id(job), job["state"]["current"], job.get("tres") or {}
    if isinstance(state, list):  # the base state, then flags
        state = next(
            (flag for flag in state if flag in ("RESIZING", "REQUEUED", "REVOKED")), state[0]
        )
    record = {name: job.get(key) for name, key in _TEXTS.items()}
    record |= {name: _number(job["time"].get(key)) for name, key in _TIMES.items()}
    record |= {
        "JobID": job_id,
        "User": job.get("user") or (job.get("association") or {}).get("user"),
        "State": state,
        "Comment": (job.get("comment") or {}).get("job"),
        "ReqCPUS": (job.get("required") or {}).get("CPUs"),
        "ReqTRES": _tres(tres.get("requested")),
        "AllocTRES": _tres(tres.get("allocated")),
        "TotalCPU": f"{_cpu_time(job['time']):.3f}",
    }
    steps = [_step(job_id[:_MAX_ID_CHARACTERS], step) for step in job.get("steps") or ()]
    if record["Start"] and record["Start"] == record["Eligible"]:  # as 21.08 has it for every job
        if record["End"]:
            record["Start"] = record["End"] - record["ElapsedRaw"] - (record["Suspended"] or 0)
        elif steps:
            record["Start"] = steps[0]["Start"]
    return [record, *steps]


def _step(job_id: str, step: Json) -> Json:
    label = step["step"]["id"]
    label = str(label["step_id"] if isinstance(label, dict) else label)
    tres = step.get("tres") or {}
    used = tres.get("requested") or {}  # so Slurm names TRESUsageIn
    return {
        "JobID": f"{job_id}.{label.rpartition('.')[2]}",
        "Start": _number(step["time"].get("start")),
        "End": _number(step["time"].get("end")),
        "TotalCPU": f"{_cpu_time(step['time']):.3f}",
        "AllocTRES": _tres(tres.get("allocated")),
        "NTasks": step["tasks"]["count"],
        "NNodes": step["nodes"]["count"],
        "NodeList": step["nodes"].get("range"),
        "TRESUsageInMax": _tres(used.get("max")),
        "TRESUsageInTot": _tres(used.get("total")),
        "ConsumedEnergyRaw": _number(step.get("statistics", {}).get("energy", {}).get("consumed")),
    }
