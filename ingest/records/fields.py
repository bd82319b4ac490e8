"""The sacct fields that we read, and those that an export cannot do without."""

import re
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from ingest.errors import WalltimeError

# What live ingest asks for, and what we tell admins to export. Free text comes last, with a field
# of a fixed shape after each that users type, so that a `|` in one cannot be taken for the next.
WANTED = (
    "JobID", "Cluster", "User", "Account", "Partition", "QOS", "State", "Submit", "Eligible",
    "Start", "End", "ElapsedRaw", "TimelimitRaw", "ReqTRES", "AllocTRES", "NTasks", "NodeList",
    "TotalCPU", "MaxRSS", "TRESUsageInTot", "ConsumedEnergyRaw", "WorkDir", "JobName", "ReqCPUS",
    "Comment", "ExitCode", "SubmitLine",
)  # fmt: skip
FIELDS = (
    *WANTED, "JobIDRaw", "UID", "Elapsed", "Suspended", "Timelimit", "ReqNodes", "ReqMem",
    "ReqGRES", "AllocCPUS", "NCPUS", "AllocNodes", "NNodes", "AveRSS", "TRESUsageInMax",
    "TRESUsageInAve", "UserCPU", "SystemCPU", "ConsumedEnergy",
)  # fmt: skip
EXPORT_COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -D -P -S now-90days -o {','.join(WANTED)}"

_BY_SPELLING = {name.lower(): name for name in FIELDS} | {
    "name": "JobName", "username": "User", "userid": "UID", "jobstate": "State",
    "submittime": "Submit", "eligibletime": "Eligible", "starttime": "Start", "endtime": "End",
}  # fmt: skip


def field_named(heading: str) -> str:
    """Our spelling of a column's heading (`job_id`, `JOBID%20`); else its letters in lower case."""
    letters = re.sub("[^a-z]", "", heading.lower())
    return _BY_SPELLING.get(letters, letters)


def check_fields(fields: Collection[str]) -> None:
    """Refuse an export that cannot say which job ran when, and for how long."""
    timed = "Elapsed" in fields or "ElapsedRaw" in fields
    placed = any(name in fields for name in ("Submit", "Eligible", "Start", "End"))
    missing = [] if "JobID" in fields or "JobIDRaw" in fields else ["JobID"]
    if not (timed and placed) and not ("Start" in fields and "End" in fields):
        missing += [name for name in ("Submit", "Start", "End") if name not in fields]
    if missing:
        if "Timelimit" not in fields and "TimelimitRaw" not in fields:
            missing.append("Timelimit")
        raise WalltimeError(
            f"lacks the columns {', '.join(missing)}. This command gives all that is needed:\n"
            f"  {EXPORT_COMMAND}"
        )


def as_records(rows: Sequence[Mapping[str, object]]) -> pa.Table:
    """A batch of records from one mapping each. A value that is absent or None is missing."""
    present = set().union(*rows)

    def column(name: str) -> pa.Array:
        if name not in present:
            return pa.nulls(len(rows), pa.string())
        values = (row.get(name) for row in rows)
        texts = [b"" if value is None else str(value).encode(errors="replace") for value in values]
        return pa.array(texts, pa.binary()).view(pa.string())

    return pa.table({name: column(name) for name in FIELDS})
