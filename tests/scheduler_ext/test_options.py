"""The options that commands share."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import ingest

HEADER = "JobID,User,Submit,Start,End,TimelimitRaw,State"
ROW = "1@@ada@@2024-01-01T09:00:00@@2024-01-01T09:00:00@@2024-01-01T10:00:00@@90@@COMPLETED\n"
OPTIONS = ("--columns", HEADER, "--delimiter", "@@", "--timezone", "Asia/Tokyo")
READERS = ["evaluate", "cluster", "replay", "tune", "report", "digest", "nightly", "export"]


@pytest.mark.parametrize("command", ["ingest", *READERS])
def test_a_file_is_read_as_the_options_say(walltime, tmp_path, monkeypatch, command):
    read = []

    def read_and_stop(*arguments):
        read.extend(read_stream(*arguments))
        raise ingest.WalltimeError("that is enough")

    from ingest.reading import read_stream

    monkeypatch.setattr("ingest.reading.read_stream", read_and_stop)
    (tmp_path / "bare").write_text(ROW)
    files = ["bare", "out.csv"] if command == "export" else ["bare"]
    assert "that is enough" in walltime(command, *files, *OPTIONS).err
    (job,) = pd.concat(read).itertuples()
    assert (job.user, job.submit) == ("ada", pd.Timestamp("2024-01-01T00:00Z").timestamp())


@pytest.mark.parametrize("command", READERS)
def test_options_for_reading_a_file_are_refused_without_one(walltime, command):
    output = ["out.csv"] if command == "export" else []
    refused = walltime(command, *output, "--timezone", "UTC")
    assert (refused.status, "go with a file" in refused.err) == (2, True)


def test_export_reads_a_file_and_does_not_write_over_it(walltime, tmp_path):
    (tmp_path / "bare").write_text(ROW + ROW.replace("1@@ada", "2@@ada"))
    assert walltime("export", "bare", "out.csv", "--newest", 1, *OPTIONS).status == 0
    assert pd.read_csv("out.csv").job_id.tolist() == [2]
    assert "would destroy" in walltime("export", "bare", "bare", *OPTIONS).err
    assert walltime("export", "bare", "bare", "out.csv", *OPTIONS).status == 2


def test_the_version_is_the_packages_and_loads_no_large_library():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    command = [sys.executable, "-X", "importtime", "-m", "scheduler_ext", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"walltime {project['version']}\n"
    assert not [name for name in ("numpy", "pandas", "pydantic") if name in done.stderr]
