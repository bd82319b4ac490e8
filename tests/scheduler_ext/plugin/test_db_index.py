"""Jobs that slurmctld will not update, since slurmdbd has not numbered them, on real Slurm."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from ingest.slurm_command import TIMEOUT_S, NoAnswerError
from scheduler_ext.journal.marks import SITE_FACTOR, Marks
from scheduler_ext.slurm.queue import Change, CommandQueue
from scheduler_ext.slurm.refusals import DB_INDEX_WAIT_S, Refusal
from scheduler_ext.slurm.side_effects import CheckedUpdates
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
    # Slurm may refuse already. The mark alone has `off` send to a held or running job.
    plugin.slurm.run("scontrol", "update", f"JobId={job_id}", "SiteFactor=500", check=False)
    return job_id


@contextmanager
def hung_slurmdbd(slurm):
    """The next job is left without its index: slurmctld asks for those of new jobs every 5 s."""
    slurm.wait_for_accounting(slurm.sbatch("--hold"), "PENDING")
    pid = int((slurm.folder / "run" / "slurmdbd.pid").read_text())
    time.sleep(1)  # for slurmdbd's last answer to reach slurmctld
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def wait_until_refused(slurm, job_id):
    update = "scontrol", "update", f"JobId={job_id}", "Nice=0"
    wait_until(lambda: "DB index" in slurm.run(*update, check=False).stderr)


def test_off_names_only_those_jobs_clears_the_others_and_succeeds_later(stopped):
    slurm = stopped.slurm
    slurm.occupy("-n32")
    waiting = boosted_job(stopped)
    boosted_job(stopped, "--hold")
    with hung_slurmdbd(slurm):
        unindexed = boosted_job(stopped, "--hold")
        wait_until_refused(slurm, unindexed)
        done = stopped.walltime("off", check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"have no DB index: {unindexed}. " in done.stderr
        assert stopped.boost(waiting) == 0
    assert ALL_CLEAR in stopped.walltime("off").stdout
    slurm.run("scontrol", "release", unindexed)
    assert stopped.boost(unindexed) == 0


def test_a_running_job_that_keeps_a_boost_is_counted_and_does_not_fail_off(stopped):
    with hung_slurmdbd(stopped.slurm):
        running = boosted_job(stopped)
        stopped.slurm.wait(running, "RUNNING")
        wait_until_refused(stopped.slurm, running)
        said = stopped.walltime("off").stdout
    assert ALL_CLEAR in said
    assert "Slurm cannot clear: 1. If one is requeued" in said


def test_many_such_jobs_do_not_keep_a_needed_update_from_the_job_behind_them(slurm):
    class SlowQueue(CommandQueue):
        """As slurmctld treats such jobs, without taking the minutes that it does."""

        def update(self, changes):
            held = [change for change in changes if change.job_id != job_id]
            if len(held) * DB_INDEX_WAIT_S >= TIMEOUT_S:
                raise NoAnswerError("scontrol gave no answer")
            refusals = [Refusal(change.job_id, "the DB index is being set") for change in held]
            return refusals + super().update([one for one in changes if one not in held])

    job_id = slurm.sbatch("--hold", "-t5")
    changes = [Change(str(900_000 + number), limit_s=600) for number in range(30)]
    changes.append(Change(job_id, limit_s=600))
    updates = CheckedUpdates(SlowQueue())
    with pytest.raises(NoAnswerError):
        updates.send(changes, is_needed=False)
    assert len(updates.send(changes, is_needed=True)) == 30
    assert slurm.field(job_id, "TimeLimit") == "10:00"
