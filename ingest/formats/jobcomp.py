"""The log of `JobCompType=jobcomp/filetxt`: `Key=value` pairs, unescaped, a job a line."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from ingest import spellings
from ingest.errors import WalltimeError
from ingest.formats.text import MAX_LINE_CHARACTERS
from ingest.records.fields import as_records
from ingest.tally import Tally

OPENING = re.compile(r"JobId=\d+ UserId=")
_BETWEEN = re.compile(rf"\n(?={OPENING.pattern})")
# Only the name and the folder can hold spaces, and a fixed run of keys follows each.
_RECORD = re.compile(
    r"JobId=(?P<JobID>\d+) UserId=(?P<User>[^(]*)\(\d+\) GroupId=[^=]* Name=(?P<JobName>.*)"
    r" JobState=(?P<State>\S+) Partition=(?P<Partition>\S*) TimeLimit=(?P<TimelimitRaw>\S+)"
    r" StartTime=(?P<Start>\S+) EndTime=(?P<End>\S+) NodeList=\S* NodeCnt=(?P<NNodes>\d+)"
    r" ProcCnt=(?P<NCPUS>\d+) WorkDir=(.*)",
    re.DOTALL,
)
_LATER_KEYS = {
    "Tres": "ReqTRES", "Account": "Account", "QOS": "QOS", "Cluster": "Cluster",
    "SubmitTime": "Submit", "EligibleTime": "Eligible", "ExitCode": "ExitCode",
}  # fmt: skip


def read_jobcomp(blocks: Iterable[str], tally: Tally) -> Iterator[pa.Table]:
    unfinished = ""
    for block in blocks:
        *entries, unfinished = _BETWEEN.split(unfinished + block)
        if len(unfinished) > MAX_LINE_CHARACTERS:
            raise WalltimeError(f"has a record of more than {MAX_LINE_CHARACTERS:,} characters")
        yield _records(entries, tally)
    yield _records([unfinished], tally)


def _records(entries: list[str], tally: Tally) -> pa.Table:
    records = []
    for entry in entries:
        if record := _record(entry):
            records.append(record)
        elif entry.strip():
            tally.reject("lines that cannot be put together into a record", entry)
    return as_records(records)


def _record(entry: str) -> dict[str, str] | None:
    if not (match := _RECORD.match(entry)):
        return None
    work_dir, found, rest = match.groups()[-1].rpartition(" ReservationName=")
    later = dict(pair.split("=", 1) for pair in rest.split() if "=" in pair) if found else {}
    if found and "ExitCode" not in later:  # cut short, perhaps before its submit time
        return None
    record = match.groupdict() | {name: later.get(key, "") for key, name in _LATER_KEYS.items()}
    record["JobName"] = spellings.as_recorded(record["JobName"])
    record["WorkDir"] = work_dir if found else rest
    if later.get("ArrayTaskId", "4294967294") != "4294967294":
        record["JobID"] = f"{later.get('ArrayJobId')}_{later['ArrayTaskId']}"
    elif "HetJobOffset" in later:
        record["JobID"] = f"{later.get('HetJobId')}+{later['HetJobOffset']}"
    if record["NNodes"] == "0":  # never started; logged with its end as its start
        record |= {"Start": "", "NCPUS": ""}
    if record["State"] == "PENDING":  # logged once it was back in the queue
        record["State"] = "REQUEUED"
    return record
