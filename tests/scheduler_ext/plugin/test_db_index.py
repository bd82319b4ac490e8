"""Jobs that slurmctld will not update, since slurmdbd has not numbered them."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from ingest.slurm_command import TIMEOUT_S, NoAnswerError
from scheduler_ext.journal.marks import SITE_FACTOR, Marks
from scheduler_ext.slurm.db_index import DB_INDEX_WAIT_S, UnindexedJobs
from scheduler_ext.slurm.queue import Change
from scheduler_ext.slurm.refusals import Refusal, RefusedJobs, read_refusals
from tests.scheduler_ext.plugin.installation import QUICK
from tests.slurm.cluster import wait_until

ALL_CLEAR = "No waiting job has a value of ours"


@pytest.fixture
def stopped(plugin):
    if plugin.slurm.version >= (24, 11):
        pytest.skip("from 24.11, slurmctld numbers jobs itself")
    plugin.configure()
    plugin.stop()
    return plugin


def boosted_job(plugin, *options):
    job_id = plugin.slurm.sbatch(*QUICK, *options, command="sleep 900")
    marks = Marks(plugin.state.marks_file)
    marks.add(int(job_id), SITE_FACTOR, 500, 0, time.time())
    marks.save()
    plugin.slurm.run("scontrol", "update", f"JobId={job_id}", "SiteFactor=500")
    return job_id


@contextmanager
def hung_slurmdbd(slurm):
    """The next job is left without its index: slurmctld asks for those of new jobs every 5 s."""
    slurm.wait_for_accounting(slurm.sbatch("--hold"), "PENDING")
    pid = slurm.slurmdbd_pid
    time.sleep(0.5)  # for slurmdbd's last answer to reach slurmctld
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def is_refused(slurm, job_id):
    done = slurm.run("scontrol", "update", f"JobId={job_id}", "Nice=0", check=False)
    return "DB index" in done.stderr


def test_off_names_only_those_jobs_clears_the_others_and_succeeds_later(stopped):
    slurm = stopped.slurm
    slurm.occupy("-n32")
    waiting = boosted_job(stopped)
    boosted_job(stopped, "--hold")
    with hung_slurmdbd(slurm):
        unindexed = boosted_job(stopped, "--hold")
        wait_until(lambda: is_refused(slurm, unindexed))
        done = stopped.walltime("off", check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"have no DB index: {unindexed}. " in done.stderr
        assert stopped.boost(waiting) == 0
    wait_until(lambda: not is_refused(slurm, unindexed))
    assert ALL_CLEAR in stopped.walltime("off").stdout
    slurm.run("scontrol", "release", unindexed)
    assert stopped.boost(unindexed) == 0


def test_a_running_job_that_keeps_a_boost_is_counted_and_does_not_fail_off(stopped):
    with hung_slurmdbd(stopped.slurm):
        running = boosted_job(stopped)
        stopped.slurm.wait(running, "RUNNING")
        wait_until(lambda: is_refused(stopped.slurm, running))
        said = stopped.walltime("off").stdout
    assert ALL_CLEAR in said
    assert "Slurm cannot clear: 1. If one is requeued" in said


class SlowController:
    """Treats jobs without an index as slurmctld does, without taking the minutes that it does."""

    def __init__(self, unindexed):
        self.unindexed = set(unindexed)
        self.updated = []
        self.waited_s = 0

    def update(self, changes):
        started_s = self.waited_s
        refusals = []
        for change in changes:
            if change.job_id not in self.unindexed:
                self.updated.append(change.job_id)
                continue
            self.waited_s += DB_INDEX_WAIT_S
            if self.waited_s - started_s >= TIMEOUT_S:
                raise NoAnswerError("scontrol gave no answer")
            refusals.append(Refusal(change.job_id, "the DB index is being set"))
        return refusals


def test_many_such_jobs_delay_the_job_behind_them_once_and_are_updated_when_they_can_be():
    changes = [Change(str(number), limit_s=600) for number in range(1, 32)]
    controller = SlowController(change.job_id for change in changes[:30])
    jobs = UnindexedJobs()
    with pytest.raises(NoAnswerError):
        jobs.send(changes, controller.update, is_needed=False)
    assert len(jobs.send(changes, controller.update, is_needed=True)) == 30
    assert controller.updated == ["31"]

    controller.waited_s = 0
    assert len(jobs.send(changes, controller.update, is_needed=True)) == 30
    assert (controller.updated, controller.waited_s) == (["31", "31"], DB_INDEX_WAIT_S)

    controller.unindexed = {"1"}  # for good; it has had its turn
    assert [one.job_id for one in jobs.send(changes, controller.update, is_needed=True)] == ["1"]
    assert set(controller.updated) == {change.job_id for change in changes[1:]}


@pytest.mark.parametrize(
    ("named", "refused", "accepted"),
    [
        ("{} for job 7", ["7"], ["70", "8_7"]),
        ("{} for job 14+1", ["14+1"], ["14+0"]),
        ("{} for job 7_1", ["7_1", "7_[0-4]"], ["7_[2-900]", "7_11"]),
        ("{} for job 7_2-9,12", ["7_[2-9,12]", "7_12"], ["7_1", "7_[10-11]"]),
        ("7_[1,3]: {}", ["7_3"], ["7_2"]),
        ("2_100-101,103-104,106-107,109-...: {}", ["2_[100-101,399]", "2_399"], ["3_100"]),
    ],
)
def test_a_refusal_is_matched_to_the_tasks_that_it_names(named, refused, accepted):
    errors = f"Job has already finished for job 99\n{named.format('Access/permission denied')}\n"
    jobs = RefusedJobs(read_refusals(errors))
    assert [job_id for job_id in refused + accepted if jobs.refusal_of(job_id)] == refused


@pytest.mark.parametrize("errors", ["Unable to contact slurm controller", "2027-01-08: no edits"])
def test_a_refusal_that_names_no_job_may_be_that_of_any(errors):
    assert RefusedJobs(read_refusals(errors)).refusal_of("7_1")
