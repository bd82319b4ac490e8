"""`sacct --json` and slurmrestd's /slurmdb/*/jobs, from Slurm 21.08 on. Read a job at a time."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from ingest.errors import WalltimeError
from ingest.records.fields import as_records
from ingest.tally import Tally

# slurmrestd on standard output, and curl -i, put the HTTP header first.
OPENING = re.compile(r'(HTTP/(.+\n)+)?\s*(\{\s*"|\[\s*[{\]])')
MAX_JOB_CHARACTERS = 256 << 20  # a job with 20,000 steps
_JOB_LIST = re.compile(r'"jobs"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
_READ_CHARACTERS = 1 << 20
_BATCH_RECORDS = 20_000
_TEXTS = {
    "Account": "account", "Cluster": "cluster", "Partition": "partition",
    "QOS": "qos", "JobName": "name", "WorkDir": "working_directory",
}  # fmt: skip
_TIMES = {
    "Submit": "submission", "Eligible": "eligible", "Start": "start", "End": "end",
    "ElapsedRaw": "elapsed", "Suspended": "suspended", "TimelimitRaw": "limit",
}  # fmt: skip

Json = dict[str, Any]


def read_json(head: str, rest: IO[str], tally: Tally) -> Iterator[pa.Table]:
    records: list[Json] = []
    for job in _jobs(head, rest):
        try:
            records += _records(job)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            if isinstance(job, dict) and "job_state" in job:
                raise WalltimeError("lists the queue, not accounting. Use sacct --json") from None
            tally.reject("entries that are not one of accounting's jobs", str(job))
        if len(records) >= _BATCH_RECORDS:
            yield as_records(records)
            records = []
    yield as_records(records)


def _jobs(text: str, rest: IO[str]) -> Iterator[Any]:
    """The items of each `jobs` list in turn, so that replies may be joined; or of a bare list."""
    opening = re.match(r"\s*\[", text) or _JOB_LIST.search(text)
    if not opening:
        raise WalltimeError('is JSON without a "jobs" list. Export with sacct --json')
    decoder, at, in_list = json.JSONDecoder(strict=False), opening.end(), True
    while True:
        problem = "it ends inside its list of jobs"
        if not in_list:
            opening = _JOB_LIST.search(text, at)
            at, in_list = (opening.end(), True) if opening else (max(at, len(text) - 100), False)
        if in_list:
            at = gap.end() if (gap := _GAP.match(text, at)) else at
            if text.startswith("]", at):
                in_list = False
                continue
            try:
                job, at = decoder.raw_decode(text, at)
            except RecursionError:
                raise WalltimeError("is JSON nested far deeper than Slurm's") from None
            except ValueError as error:
                problem = f"{getattr(error, 'msg', error)}, in {text[at : at + 60]!r}"
            else:
                yield job
                continue
        if len(text) - at > MAX_JOB_CHARACTERS:
            raise WalltimeError(f"has no whole job in {MAX_JOB_CHARACTERS:,} characters: {problem}")
        # Doubling keeps the repeated attempts at one long job linear in all.
        more = rest.read(max(_READ_CHARACTERS, len(text) - at))
        if not more and in_list:
            raise WalltimeError(f"is damaged or cut short: {problem}")
        if not more:
            return
        text, at = text[at:] + more, 0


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
            bits = reversed(f"{int(tasks, 16):b}")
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
    steps = [_step(job_id, step) for step in job.get("steps") or ()]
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
