"""Users' text never shifts a field or hides a job, and damage never ends in a traceback."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import WalltimeError
from tests.ingest.exports import JOB, T0, export, recorded

odd_text = st.lists(
    st.sampled_from(["|", "\n", "||", ",", " ", "a", "7", "é", "\udcff", "COMPLETED", "x=1", "'"]),
    max_size=6,
).map(lambda parts: f"<{''.join(parts)}>")


def three_jobs(order, **middle):
    base = {name: (JOB | {"SubmitLine": "sbatch a.sh"})[name] for name in order}
    return export({}, {"JobID": 2} | middle, {"JobID": 3}, base=base)


@given(st.permutations([*JOB, "SubmitLine"]), odd_text, odd_text)
def test_an_odd_record_is_put_together_again_or_counted(read, order, name, line):
    reading = read(three_jobs(order, JobName=name, SubmitLine=f"sbatch -J {line}"))
    jobs = reading.jobs
    assert len(jobs) == 3 or reading.set_aside
    assert {"1", "3"} <= set(jobs.job_id) <= {"1", "2", "3"}
    for job in jobs.itertuples():
        assert (job.user, job.state, job.submit) == ("ann", "COMPLETED", T0)
        assert (job.elapsed_s, job.limit_s, job.cpus, job.nodes) == (100, 3600, 4, 2)
    if not reading.set_aside:
        assert jobs.name.tolist() == ["fit", name.replace("\udcff", "?"), "fit"]


@pytest.mark.parametrize(
    "name", ["a|b", "a\nb", "a|b\n\nc|", "|", "1|2|3|4|5|6|7|8|9|10|11", '5" disk']
)
@pytest.mark.parametrize("place", [0, 1, 5, 9])
def test_an_odd_name_is_kept_wherever_its_column_is(read, name, place):
    order = list(JOB)[:-1]
    order.insert(place, "JobName")
    assert read(three_jobs(order, JobName=name)).jobs.name.tolist() == ["fit", name, "fit"]


def test_a_name_whose_first_line_completes_a_record_shifts_nothing(read):
    order = [name for name in JOB if name != "User"] + ["User"]
    job = read(three_jobs(order, JobName="a|b\nc")).jobs.iloc[1]
    assert (job["name"], job.user) == ("a|b\nc", "ann")


def test_two_stray_quotes_hide_no_job_between_them(read):
    jobs = read(export({"JobName": '"a'}, {"JobID": 2}, {"JobID": 3, "JobName": 'b"'})).jobs
    assert jobs.name.tolist() == ['"a', "fit", 'b"']


def test_constraints_with_a_bar_do_not_pass_for_a_comment(read):
    jobs = read(export({"Comment": "", "Constraints": "intel|amd", "Account": "lab"})).jobs
    assert jobs.comment.isna().tolist() == [True] and jobs.account[0] == "lab"


@given(
    st.lists(odd_text.map(lambda text: text.replace("'", '"')), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_quoted_names_read_back_exactly(read, names, delimiter):
    file = io.StringIO()
    rows = ((JOB | {"JobID": n, "JobName": name}).values() for n, name in enumerate(names))
    csv.writer(file, delimiter=delimiter).writerows([JOB, *rows])
    assert read(file.getvalue()).jobs.name.tolist() == [
        name.replace("\udcff", "?") for name in names
    ]


def test_a_quote_that_never_closes_swallows_no_job(read):
    text = three_jobs(JOB, JobName='"open').replace("|", ",")
    assert read(text).jobs.name.tolist() == ["fit", '"open', "fit"]


@pytest.mark.parametrize("kept", [3, 30, 55])
def test_a_record_cut_short_is_counted(read, kept):
    lines = three_jobs(JOB).split("\n")
    lines[2] = lines[2][:kept]
    reading = read("\n".join(lines))
    assert reading.jobs.name.tolist() == ["fit", "fit"] and sum(reading.set_aside.values()) == 1


SAMPLES = {
    "pipes": recorded("26.05/epoch.txt").replace(b"\x1f", b"|")[:4000],
    "all columns": recorded("22.05/all.psv")[:6000],
    "CSV": three_jobs(JOB, JobName='"a, b"', Start="21/09/2026 15:00").replace("|", ",").encode(),
    "fixed width": recorded("slurmrestd-22.05/fixed-width.txt")[:3000],
    "jobcomp": recorded("26.05/jobcomp.txt")[:3000],
    "JSON": b'{"jobs": [{"job_id": 1, "state": {"current": ["FAILED"]}, "array": {"job_id": 1, '
    b'"task": "0x6", "limits": {"max": {"running": {"tasks": 2}}}}, "time": {"submission": 9, '
    b'"start": 10, "end": 20, "limit": {"set": true, "infinite": false, "number": 5}}}]}',
    "SWF": b"; UnixStartTime: 9\n" + b"1 0 5 100 4 90 -1 4 600 2048 1 7 3 9 2 -1 -1 -1\n" * 3,
}
DAMAGE = st.binary(max_size=3) | st.sampled_from(
    [b"|", b"\n", b"\r", b'"', b",", b".", b"-", b":", b"_[", b"9" * 25, b"1e999", b"nan", b"null"]
)


@pytest.mark.parametrize("sample", SAMPLES)
@given(
    st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 12), DAMAGE), min_size=1, max_size=8)
)
def test_a_damaged_file_gives_sound_jobs_or_a_plain_refusal(read, sample, edits):
    content = bytearray(SAMPLES[sample])
    for place, length, damage in edits:
        at = place * 7919 % (len(content) + 1)
        content[at : at + length] = damage
    try:
        jobs = read(bytes(content)).jobs
    except WalltimeError:
        return
    assert jobs.job_id.notna().all() and jobs.submit.notna().all() and jobs.state.notna().all()
    assert not (jobs.select_dtypes("number") < 0).any(axis=None)
    assert not (jobs.end < jobs.start).any()
