"""Snakemake's rule is read from the submit line where accounting has no comment."""

import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from ingest.records.fields import WANTED
from tests.ingest.exports import JOB, T0, export, recorded

RULE = "rule_align_wildcards_s1"
WRAPPED = [
    "python -m snakemake --target-jobs 'align:sample=s1' " + "--envvars X " * 200 + "&& exit 0",
    'zcat "a b.gz" | sort|"uniq" || exit 1',
    'echo "one\ntwo" | srun wc',
]
RECORDS = [
    {},
    {"State": "PENDING", "Start": "Unknown", "End": "Unknown"},
    {"State": "RUNNING", "End": "Unknown"},
]


def submit_line(wrapped):
    return f"sbatch --parsable --job-name run --comment {RULE} -t 60 --wrap={wrapped}"


@pytest.mark.parametrize("wrapped", WRAPPED, ids=["long", "pipes", "lines"])
def test_the_advised_export_gives_the_rule_of_jobs_in_any_state(read, wrapped):
    times = {name: JOB[name] for name in ("State", "Submit", "Start", "End")}
    base = dict.fromkeys(WANTED, "") | times | {"ReqCPUS": 1, "ExitCode": "0:0", "JobName": "a|b"}
    records = [record | {"SubmitLine": submit_line(wrapped)} for record in RECORDS]
    records += [{"SubmitLine": submit_line(wrapped), "Comment": "mine|too"}, {"SubmitLine": "srun"}]
    reading = read(export(*(r | {"JobID": n} for n, r in enumerate(records)), base=base))
    assert reading.jobs.comment.fillna("").tolist() == [RULE, RULE, RULE, "mine|too", ""]
    assert set(reading.jobs.name) == {"a|b"}


def test_json_gives_the_rule(read):
    job = json.loads(recorded("26.05/jobs.json"))["jobs"][0]
    job["submit_line"] = submit_line(WRAPPED[1])
    assert read(json.dumps([job])).jobs.comment.tolist() == [RULE]


def test_parquet_gives_the_rule(read):
    job = {"JobID": 1, "Start": T0, "End": T0 + 9, "SubmitLine": submit_line(WRAPPED[0])}
    pyarrow.parquet.write_table(pa.Table.from_pylist([job]), file := io.BytesIO())
    assert read(file.getvalue()).jobs.comment.tolist() == [RULE]
