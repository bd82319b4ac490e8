"""pyslurm's fields, from what its v24.11.0 gave for jobs in the sandbox. Needs no pyslurm."""

import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ingest import Tally, WalltimeError
from scheduler_ext.slurm.binding import PyslurmQueue, accounted_jobs, queued_job


@pytest.fixture
def captured():
    def record(fields):
        return fields if "batch" in fields or not fields else SimpleNamespace(**fields)

    text = Path(__file__).with_name("pyslurm_24.11.json").read_text()
    found = json.loads(text, object_hook=record)
    for job in found.accounting:  # this field was not captured
        job.submit_command = "sbatch --comment rule_sort --wrap=true"
    for job in found.queue:  # nor were these
        job.eligible_time = job.submit_time
        job.run_time = 0
    return found


def test_waiting_jobs_get_the_ids_and_units_that_squeue_gives(captured):
    array, first, second, deadline = (queued_job(record, 0) for record in captured.queue)
    assert [job.job_id for job in (array, first, second)] == ["4_[3-5]", "5+0", "5+1"]
    assert (array.limit_s, array.time_min, array.task_count) == (26 * 3600, 7, 3)
    assert array.tres == {"cpu": 2, "node": 2, "mem": 2048}
    assert (first.time_min, first.comment, first.work_dir) == (0, "", "/tmp")
    assert (first.has_deadline, deadline.has_deadline) == (False, True)


def test_a_held_job_is_not_eligible_whatever_time_it_shows(captured):
    record = captured.queue[0]
    assert queued_job(record, 0).eligible == record.submit_time
    record.priority = None
    assert math.isnan(queued_job(record, 0).eligible)


def test_accounting_becomes_the_job_table(captured):
    (jobs,) = accounted_jobs(captured.accounting, tally := Tally())
    jobs = jobs.set_index("job_id")
    assert sorted(jobs.index) == ["1", "2_0", "3", "4_3", "4_4", "4_5"]
    assert not tally.set_aside
    failed = jobs.loc["1"]
    assert (failed.state, failed.elapsed_s, failed.limit_s) == ("FAILED", 3, 300)
    assert (failed.cpus, failed.mem_mb, failed.comment) == (2, 300, "note")
    assert failed.peak_mem_mb == pytest.approx(3.3, abs=0.8)
    assert jobs.comment["3"] == "rule_sort"
    assert jobs.limit_s["2_0"] == math.inf
    assert (jobs.state["3"], jobs.elapsed_s["3"]) == ("RUNNING", 7)
    assert jobs.loc["4_3", ["start", "end", "cpus"]].isna().all()


def test_a_missing_pyslurm_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyslurm", None)
    with pytest.raises(WalltimeError, match="release that matches your Slurm"):
        PyslurmQueue()
