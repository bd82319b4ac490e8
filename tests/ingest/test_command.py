"""`walltime ingest`, as people call it."""

import gzip
import json
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from ingest import Store
from ingest.records.fields import EXPORT_COMMAND
from tests.ingest.exports import export


@pytest.fixture
def ingest_command(tmp_path):
    def run(*arguments, **options):
        command = [sys.executable, "-m", "scheduler_ext", "ingest", "--state", tmp_path, *arguments]
        done = subprocess.run(command, capture_output=True, check=False, **options)
        return done.returncode, (done.stdout + done.stderr).decode()

    return run


def test_it_says_what_became_of_each_row(walltime, saved):
    path = saved(export({"User": None}, {"JobID": "1.batch"}, {"JobID": 2, "Timelimit": "soon"}))
    assert walltime("ingest", path).out == (
        "Rows read: 3. Kept as jobs: 1. Folded in as steps: 1. Set aside: 1.\n"
        "  1 with an unreadable Timelimit, such as 'soon'\n"
        "New in the store: 1. Updated: 0.\n"
        "Forecasts would be better with the columns User.\n"
    )


def test_the_docs_show_the_export_command_that_refusals_give():
    assert EXPORT_COMMAND in (Path(__file__).parents[2] / "docs/inputs.md").read_text()


def test_it_reads_standard_input(ingest_command):
    piped = gzip.compress(b"7#2026-09-21T09:00:00#2026-09-21T10:00:00\n")
    hints = ("--columns=jobid%20,start,end", "--delimiter=#", "--timezone=Asia/Tokyo")
    status, output = ingest_command("-", *hints, "--json", input=piped)
    assert (status, json.loads(output)["new"]) == (0, 1)


def test_without_slurm_it_says_to_name_a_file(walltime, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    status, _, message = walltime("ingest")
    assert status == 1 and "walltime ingest FILE" in message


def test_a_full_disk_loses_nothing(ingest_command, saved, history, history_text, tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    store = Store(f"sqlite:///{tmp_path}/jobs.sqlite")
    store.add(history[:10])
    status, output = ingest_command(path := saved(history_text), preexec_fn=fill_disk)
    assert status == 1 and "Check its disk" in output and "Traceback" not in output
    assert len(store.jobs()) == 10
    assert ingest_command(path)[0] == 0 and len(store.jobs()) == len(history)
