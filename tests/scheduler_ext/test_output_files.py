"""The files that commands write where the user says."""

import os
import stat
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv

from scheduler_ext.cli.files import write_output, write_table

TABLE = pd.DataFrame({"name": ["a", "b"], "cpus": [1, 2]})


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".lz4", ".zst"])
def test_a_csv_is_compressed_as_its_suffix_says(tmp_path, suffix):
    path = tmp_path / f"jobs.csv{suffix}"
    write_table(TABLE, path)
    with pa.input_stream(path) as stream:
        pd.testing.assert_frame_equal(csv.read_csv(stream).to_pandas(), TABLE)


def test_a_table_keeps_the_mode_of_the_file_that_it_replaces(tmp_path):
    path = tmp_path / "jobs.parquet"
    path.touch()
    path.chmod(0o640)
    write_table(TABLE, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    pd.testing.assert_frame_equal(pd.read_parquet(path), TABLE)


def test_a_failed_write_leaves_the_earlier_output(tmp_path):
    def write_half(file: BinaryIO) -> None:
        file.write(b"ne")
        raise OSError("the disk is full")

    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(OSError, match="full"):
        write_output(path, write_half)
    assert path.read_text() == "old"


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_output(tmp_path / "link", "new")
    assert (tmp_path / "target").read_text() == "new"


def test_a_pipe_gets_the_table(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_table(TABLE, pipe)
        assert reader.read() == b'name,cpus\n"a",1\n"b",2\n'
