"""Input far beyond any real export is refused early, and large real input takes little memory."""

import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import ingest
from ingest import Tally, WalltimeError
from ingest.reading import read_batches
from tests.ingest.exports import T0, assert_same, export, recorded

MB = 1 << 20
ONE_JOB = export({})
HEADER, ROW = ONE_JOB.splitlines(keepends=True)
SWF_JOB = "1 0 5 100 4 90 -1 4 600 2048 1 7 3 9 2 -1 -1 -1\n"


def repeated(start, piece, megabytes):
    """A small gzip file that holds `start`, and then `piece` again and again."""
    megabyte = gzip.compress(piece.encode() * (MB // len(piece)))
    return gzip.compress(start.encode()) + megabyte * megabytes


@pytest.mark.parametrize(
    ("start", "piece", "cause"),
    [
        ('{"jobs": [[', "{},", "more than 8,388,608 characters in one step, or in one job"),
        ('{"jobs": [{"name": "', "x", "more than 8,388,608 characters in one step, or in one job"),
        ('{"jobs": [{"steps": [', "{},", "more than 200,000 steps"),
        ('{"jobs": [{', '"a": 1,', "more than 1,000 members"),
        ('{"jobs": [', "{},", "more than 100,000 entries in a row"),
        ('{"jobs": [', " ", "no whole job in 268,435,456 characters"),
        ('{"jobs": []}', " ", "no whole job in 268,435,456 characters"),
        ("HTTP/1.1 200\n", " \n", "not a job log that we know"),
        (ONE_JOB, "\n", "more than 3,000,000 lines in a row"),
        (ONE_JOB, "|||||||||\n", "more than 3,000,000 lines in a row"),
        (ONE_JOB, HEADER, "more than 3,000,000 lines in a row"),
        ("JobID Start End\n----- ----- ---\n", "\n", "more than 3,000,000 lines in a row"),
        (SWF_JOB, ";\n", "more than 3,000,000 lines in a row"),
        (ONE_JOB, ROW.replace("1|", "1.0|", 1), "more than 2,000,000 rows in a row"),
    ],
    ids=lambda text: text[:16],
)
def test_endless_input_is_refused(read, start, piece, cause):
    with pytest.raises(WalltimeError, match=cause):
        read(repeated(start, piece, megabytes=400))


@pytest.mark.parametrize("start", [ONE_JOB, SWF_JOB], ids=["sacct", "SWF"])
def test_long_lines_of_spaces_are_passed_over_up_to_a_limit(read, monkeypatch, start):
    line = " " * 500_000 + "\n"
    assert read(start + line).jobs.job_id.tolist() == ["1"]
    monkeypatch.setattr("ingest.formats.text.BLOCK_CHARACTERS", MB)
    monkeypatch.setattr("ingest.formats.text.MAX_CHARACTERS_WITHOUT_RECORD", 4 * MB)
    with pytest.raises(WalltimeError, match="no record in 4,194,304 characters"):
        read(repeated(start, line, megabytes=10))


def test_the_empty_rows_of_a_whole_spreadsheet_are_passed_over(read):
    assert read(ONE_JOB + "|||||||||\n" * 1_048_576).jobs.job_id.tolist() == ["1"]


def test_a_long_run_of_spaces_in_a_broken_record_is_set_aside(read):
    reading = read(ONE_JOB + " " * MB + "x" + ROW.replace("fit", "a|b"))
    assert (len(reading.jobs), sum(reading.set_aside.values())) == (1, 1)


def test_a_job_with_many_steps_takes_about_the_memory_of_its_text(saved):
    job = next(job for job in json.loads(recorded("26.05/jobs.json"))["jobs"] if job["steps"])
    job["steps"] = job["steps"][:1] * 6000
    text = json.dumps({"jobs": [job]}, separators=(",", ":"))
    path = saved(text)
    tracemalloc.start()
    try:
        reading = ingest.read_jobs(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(reading.jobs), reading.tally.steps) == (1, 6000)
    assert peak_bytes < 4 * len(text)


@pytest.mark.parametrize("characters", [1, 7, 64])
def test_json_reads_the_same_wherever_a_read_ends(read, monkeypatch, characters):
    jobs = json.loads(recorded("24.11/jobs.json"))["jobs"][:6]
    text = json.dumps([{"extra": 12.5e30} | job for job in jobs])
    whole = read(text)
    monkeypatch.setattr("ingest.formats.detection._HEAD_CHARACTERS", 10)
    monkeypatch.setattr("ingest.formats.json_jobs._READ_CHARACTERS", characters)
    in_pieces = read(text)
    assert in_pieces.tally == whole.tally
    assert_same(in_pieces.jobs, whole.jobs)


def test_long_records_come_in_small_batches_and_their_names_are_cut(saved):
    path = saved(repeated(HEADER, ROW.replace("fit", "x" * 500_000), megabytes=200))
    batches = [jobs for jobs, _ in read_batches(path, None, Tally())]
    assert sum(map(len, batches)) == 400
    assert max(map(len, batches)) < 150
    assert ingest.read_jobs(path).jobs.name.tolist() == ["x" * 4096]


def test_a_range_of_tasks_does_not_multiply_a_long_name(read):
    waiting = {"JobID": "2_[1-100000]", "State": "PENDING", "JobName": "x" * 4000}
    reading = read(export({}, waiting))
    assert reading.jobs.job_id.tolist() == ["1"]
    assert reading.set_aside == {"ranges of unstarted tasks, cut short or too large to list": 1}


def parquet_with_names(names, **options):
    rows = len(names)
    columns = {"JobID": np.arange(rows), "Start": np.full(rows, T0), "End": np.full(rows, T0 + 9)}
    file = io.BytesIO()
    table = pa.table(columns | {"JobName": names})
    pyarrow.parquet.write_table(table, file, compression="zstd", store_schema=False, **options)
    return file.getvalue()


def test_parquet_that_would_unpack_to_far_more_than_jobs_is_refused(read):
    one_name_for_all = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int32), ["x" * 100_000])
    for names in (one_name_for_all, ["x" * 20 * MB]):
        with pytest.raises(WalltimeError, match="4,096 bytes on average in its column JobName"):
            read(parquet_with_names(names))
    with pytest.raises(WalltimeError, match="lists or records in its column JobName"):
        read(parquet_with_names([["a", "b"]]))


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_is_read_in_every_encoding_of_text(read, encoding):
    options = {"use_dictionary": False, "column_encoding": {"JobName": encoding}}
    assert read(parquet_with_names(["a", "b"], **options)).jobs.name.tolist() == ["a", "b"]


def test_parquet_is_read_across_groups_of_rows_with_their_own_dictionaries(read):
    names = ["a", "b", "c", "a", "d"]
    assert read(parquet_with_names(names, row_group_size=2)).jobs.name.tolist() == names


def test_compressed_parquet_is_copied_only_up_to_a_limit(read, monkeypatch):
    monkeypatch.setattr("ingest.formats.parquet.MAX_COPIED_BYTES", MB)
    assert read(gzip.compress(parquet_with_names(["a"]))).jobs.name.tolist() == ["a"]
    with pytest.raises(WalltimeError, match="Give it as a plain file"):
        read(repeated("PAR1", "\0", megabytes=2))


def zipped(method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("jobs.psv", ONE_JOB)
    return file.getvalue()


def test_a_zip_that_cannot_be_unpacked_piece_by_piece_is_refused(read):
    assert len(read(zipped(zipfile.ZIP_DEFLATED)).jobs) == 1
    encrypted = bytearray(zipped(zipfile.ZIP_DEFLATED))
    encrypted[encrypted.rindex(b"PK\x01\x02") + 8] |= 1  # the flag in the zip's directory
    for content in (zipped(zipfile.ZIP_BZIP2), zipped(zipfile.ZIP_LZMA), bytes(encrypted)):
        with pytest.raises(WalltimeError, match="must be unpacked first"):
            read(content)
