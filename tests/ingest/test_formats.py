"""The same jobs give the same table, whatever form they come in."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

import ingest
from ingest import WalltimeError
from ingest.attempts import in_id_order
from ingest.jobs import COLUMNS
from ingest.records.fields import EXPORT_COMMAND, WANTED
from tests.ingest.exports import T0, VERSIONS, assert_same, export, recorded

HEADERLESS = [
    "JobIDRaw",
    "JobID",
    "DBIndex",
    "Cluster",
    "User",
    "Account",
    "Partition",
    "QOS",
    "State",
    "ExitCode",
    "Submit",
    "Eligible",
    "Start",
    "End",
    "ElapsedRaw",
    "Suspended",
    "TimelimitRaw",
    "ReqTRES",
    "AllocTRES",
    "MaxRSS",
    "AdminComment",
    "WorkDir",
    "JobName",
    "SubmitLine",
]
USAGE = ("cpu_s", "peak_mem_mb", "peak_gpu_utilisation", "energy_j")


def but(*left_out):
    return [name for name in COLUMNS if name not in left_out]


def ended(reading):
    """Recordings were made seconds apart, so running jobs differ."""
    assert not reading.set_aside
    return in_id_order(reading.jobs[reading.jobs.end.notna()].reset_index(drop=True))


@pytest.mark.parametrize("version", VERSIONS)
def test_each_form_that_a_real_slurm_printed_gives_the_same_jobs(read, version):
    expected = ended(read(recorded(f"{version}/all.psv")))
    assert len(expected) == 34
    from_json = ended(read(recorded(f"{version}/jobs.json")))
    if version == "22.05":  # its JSON has null for UNLIMITED, as for a limit that is not known
        from_json = from_json.fillna({"limit_s": float("inf")})
    assert_same(from_json, expected, but("cpu_s"))
    assert from_json.cpu_s.tolist() == pytest.approx(expected.cpu_s.tolist(), abs=3e-3, nan_ok=True)
    assert_same(
        ended(read(recorded(f"{version}/epoch.txt"))), expected, but("comment", "peak_mem_mb")
    )
    headerless = ended(read(recorded(f"{version}/headerless.txt"), columns=HEADERLESS))
    assert_same(
        headerless[headerless.job_id.isin(expected.job_id)], expected, but("comment", *USAGE)
    )


@pytest.mark.parametrize("version", VERSIONS)
def test_the_completion_log_gives_the_same_jobs_as_sacct(read, version):
    expected = ended(read(recorded(f"{version}/all.psv")))
    logged = ended(read(recorded(f"{version}/jobcomp.txt")))
    # The log has no suspended time, and records only what a resized job ended with.
    logged, expected = (
        jobs[jobs.job_id.isin(expected.job_id) & ~jobs.name.isin(["suspended", "resized"])]
        for jobs in (logged, expected)
    )
    assert_same(logged, expected, but("comment", "eligible", *USAGE))


@pytest.mark.parametrize("version", VERSIONS)
def test_awkward_real_jobs_have_their_true_values(read, version):
    jobs = read(recorded(f"{version}/all.psv")).jobs.set_index("name")
    assert {"pipe|name", "new\nline", "späce 模拟 🚀 `q` \\b,", "latin1-?"} <= set(jobs.index)
    assert jobs.comment["pipe|name"] == "a|b"
    assert jobs.state["requeued"].tolist() == ["REQUEUED", "COMPLETED"]
    assert jobs.state["resized"] == "COMPLETED" and jobs.elapsed_s["resized"] in (25, 26)
    suspended = jobs.loc["suspended"]
    assert suspended.end - suspended.start - suspended.elapsed_s == 8
    assert jobs.limit_s[["unlimited", "days"]].tolist() == [float("inf"), 129_600]
    assert jobs.loc["partition-limit", ["limit_s", "start", "end", "elapsed_s"]].isna().all()
    assert jobs.loc["cancel-eligible", ["start", "elapsed_s", "peak_mem_mb"]].isna().all()
    assert pd.isna(jobs.end["running"]) and jobs.elapsed_s["running"] > 90
    assert jobs.array_size["array"].tolist() == [3, 3, 3]
    assert jobs.job_id["het-b"] == "14+1"


@pytest.mark.parametrize("api", ["v0.0.36", "v0.0.37", "v0.0.38"])
def test_slurmrestd_replies_give_the_same_jobs_as_sacct(read, api):
    expected = ended(read(recorded("slurmrestd-22.05/sacct.psv")))
    reply = recorded(f"slurmrestd-22.05/{api}.http")
    for content in (reply, reply.partition(b"\r\n\r\n")[2]):
        assert_same(ended(read(content)), expected, but("cpu_s"))


def test_steps_are_known_by_the_ids_of_slurm_23_02(read):
    reply = json.loads(recorded("24.11/jobs.json"))
    for job in reply["jobs"]:
        for step in job["steps"]:
            label = step["step"]["id"].rpartition(".")[2]
            step["step"]["id"] = {"job_id": job["job_id"], "step_id": label}
    assert_same(read(json.dumps(reply)).jobs, read(recorded("24.11/jobs.json")).jobs)


def test_fixed_width_gives_the_same_jobs(read):
    expected = ended(read(recorded("slurmrestd-22.05/sacct.psv")))
    text = recorded("slurmrestd-22.05/fixed-width.txt")
    columns = [
        "job_id",
        "user",
        "name",
        "state",
        "submit",
        "start",
        "end",
        "elapsed_s",
        "limit_s",
        "cpus",
        "nodes",
        "mem_mb",
    ]
    jobs = ended(read(text))
    assert_same(jobs, expected, columns)
    assert jobs.peak_mem_mb[:2].tolist() == pytest.approx(expected.peak_mem_mb[:2], rel=0.01)
    tidy = text.replace(b"a|b\nc", b"a|b-c")
    trimmed = b"\r\n".join(line.rstrip() for line in tidy.split(b"\n"))
    assert_same(read(trimmed).jobs, read(tidy).jobs)


def test_a_number_that_fixed_width_cut_short_is_missing_not_smaller(read):
    job = read(
        "JobID         State      Start        End  Timelimit ReqMem \n"
        "-------- ---------- ---------- ---------- ---------- ------ \n"
        f"7        CANCELLED+ {T0} {T0 + 5} 14-00:00:+ 12800+ \n"
    ).jobs.iloc[0]
    assert (job.state, job.limit_s, pd.isna(job.mem_mb)) == ("CANCELLED", 14 * 86400, True)


def as_csv(text, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(line.split("|") for line in text.splitlines())
    return file.getvalue()


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("jobs.txt", text)
    return file.getvalue()


def as_parquet(text, typed):
    table = pd.read_csv(io.StringIO(text), sep="|", dtype={"JobID": str} if typed else str)
    if typed:
        for name in ("Submit", "Eligible", "Start", "End"):
            seconds = pd.to_numeric(table[name], errors="coerce")
            table[name] = pd.to_datetime(seconds, unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
        table["TimelimitRaw"] = pd.to_timedelta(table.TimelimitRaw, unit="min")
    return table.to_parquet()


FORMS = {
    "sacct -P": lambda text: text,
    "sacct -p": lambda text: text.replace("\n", "|\n"),
    "long delimiter": lambda text: text.replace("|", ";|;"),
    "wide delimiter": lambda text: text.replace("|", "§"),
    "bare commas": lambda text: text.replace("|", ",").replace("cpu=", "billing=1,cpu="),
    "CSV": as_csv,
    "semicolons": lambda text: "\ufeffsep=;\r\n" + as_csv(text, delimiter=";") + ";" * 25 + "\r\n",
    "all quoted": lambda text: "Jobs, September\n\n" + as_csv(text, quoting=csv.QUOTE_ALL),
    "UTF-16": lambda text: as_csv(text, delimiter="\t").encode("utf-16"),
    "pasted": lambda text: f"```\n$ {EXPORT_COMMAND}\n{text}```\n",
    "reversed": lambda text: "\n".join("|".join(row.split("|")[::-1]) for row in text.split("\n")),
    "joined with cat": lambda text: text + text,
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "zip": zipped,
    "Parquet of text": lambda text: as_parquet(text, typed=False),
    "typed Parquet": lambda text: as_parquet(text, typed=True),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_a_history_reads_back_from_every_form(read, history, history_text, form):
    reading = read(FORMS[form](history_text))
    assert not reading.set_aside
    assert_same(reading.jobs, history, but("peak_mem_mb"))
    expected_mb = pytest.approx(history.peak_mem_mb.tolist(), rel=1e-3, nan_ok=True)
    assert reading.jobs.peak_mem_mb.tolist() == expected_mb


@pytest.mark.parametrize("ending", ["\n", "|\n"])
def test_a_headerless_export_needs_its_columns(read, history, history_text, ending):
    body = history_text.partition("\n")[2].replace("\n", ending)
    assert_same(read(body, columns=WANTED).jobs, history, but("peak_mem_mb"))
    with pytest.raises(WalltimeError, match="--columns"):
        read(body)
    with pytest.raises(WalltimeError, match=f"no line with the {len(WANTED) - 3} fields"):
        read(body, columns=WANTED[:-3])


@pytest.mark.parametrize("name", ["all.psv", "epoch.txt", "jobs.json", "jobcomp.txt"])
def test_where_blocks_end_changes_nothing(read, request, name):
    whole = read(content := recorded(f"26.05/{name}"))
    request.getfixturevalue("small_blocks")
    in_blocks = read(content)
    assert in_blocks.tally == whole.tally
    assert_same(in_blocks.jobs, whole.jobs)


def test_swf_has_its_fields_and_timeouts(read):
    jobs = read(
        f"; UnixStartTime: {T0}\n"
        "1 0 5 100 4 90 -1 4 600 2048 1 7 3 9 2 -1 -1 -1\n"
        "2 9 0 570 8 -1 -1 -1 600 -1 1 7 3 -1 2 -1 -1 -1\n"
        "3 9 60 -1 -1 -1 -1 2 -1 -1 5 8 3 -1 2 -1 -1 -1\n"
    ).jobs
    first = jobs.loc[0, ["user", "name", "start", "end", "cpus", "mem_mb", "cpu_s"]]
    assert first.tolist() == ["7", "9", T0 + 5, T0 + 105, 4, 8, 360]
    assert jobs.state.tolist() == ["COMPLETED", "TIMEOUT", "CANCELLED"]
    assert jobs.cpus[1] == 8 and jobs.loc[2, ["start", "elapsed_s", "limit_s"]].isna().all()


@pytest.mark.parametrize("name", ["default.txt", "long.txt"])
def test_an_export_without_times_is_refused_with_the_command_that_gives_them(read, name):
    with pytest.raises(WalltimeError, match="lacks the columns Submit, Start, End") as refusal:
        read(recorded(f"26.05/{name}"))
    assert EXPORT_COMMAND in str(refusal.value)


HEADER = export({}).partition("\n")[0] + "\n"
REFUSED = {
    "is empty": "\n",
    "not a job log that we know": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
    "ended before the end-of-stream": gzip.compress(export({}).encode())[:-20],
    "cut short": recorded("26.05/jobs.json")[:-9000],
    "lists the queue": recorded("26.05/squeue.json"),
    'without a "jobs" list': '{"nodes": []}',
    "nested": '{"jobs": [' + "[" * 100_000,
    "more than 1,000 columns": "JobID|Start|End" + "|x" * 1000 + "\n",
    "line of more than 16,777,216": HEADER + "x" * (17 << 20),
    "more than 2,000 lines in a row": "JobName|JobID|Start|End\n" + "x\n" * 100_000,
    "second header": export({}) + export({}).replace("Start|End", "End|Start"),
    "can be used: 1 with an unreadable Start, such as 'noon'": export({"Start": "noon"}),
    "day/month or month/day": export({"Submit": "01/02/2026 10:00"}),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_used_is_refused_with_its_name_and_the_cause(saved, cause):
    with pytest.raises(WalltimeError, match=cause) as refusal:
        ingest.read_jobs(path := saved(REFUSED[cause]))
    assert str(refusal.value).startswith(f"{path}: ")


def test_a_header_alone_is_an_empty_history(read):
    jobs = read(HEADER).jobs
    assert jobs.empty and tuple(jobs.columns) == COLUMNS
