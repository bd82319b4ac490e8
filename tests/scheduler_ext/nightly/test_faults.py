"""Each fault loses no job and leaves the last good model serving, and the next run catches up."""

import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sa

import forecast
import ingest
from scheduler_ext.state import State
from tests.slurm.cluster import require, wait_until

DAY_S = 86_400
# The child of a fork needs no start-up, so dozens of them can be killed in seconds.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture(scope="module")
def all_stored(tiny, tmp_path_factory):
    """The store's jobs after an undisturbed night."""
    site = tiny.copy(tmp_path_factory.mktemp("undisturbed"))
    site.night()
    return site.state.store().jobs()


def assert_catches_up(site, all_stored):
    before = site.serving
    assert site.night().promoted == site.serving > before
    pd.testing.assert_frame_equal(site.state.store().jobs(), all_stored)


def night_killed_at(site, fatal_step):
    """A step is a change to a file of the state folder, or a commit to the store."""
    steps = itertools.count()

    def step(*_):
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & os.O_ACCMODE
        changes = writes or event in ("os.rename", "os.link", "os.remove", "os.chmod")
        if changes and str(arguments[0]).startswith(str(site.folder)):
            step()

    sys.addaudithook(watch)
    sa.event.listen(sa.Engine, "commit", step)
    os.fsync = step  # a draft is written, but not yet in its place
    site.night()


def test_kill_9_at_every_step_that_writes(tiny, all_stored, tmp_path):
    left_behind = set()
    for step in itertools.count():
        site = tiny.copy(tmp_path / str(step))
        run = multiprocessing.get_context("fork").Process(target=night_killed_at, args=(site, step))
        run.start()
        run.join()
        if run.exitcode == 0:
            break
        assert run.exitcode == -signal.SIGKILL
        models = site.state.models()
        left = site.serving, len(models.numbers()), site.state.store().count() == len(all_stored)
        left += (len(list(models.folder.glob("*.draft"))),)
        if left not in left_behind:
            assert_catches_up(site, all_stored)
        left_behind.add(left)
    assert {left[:3] for left in left_behind} == {
        (1, 1, False),
        (1, 1, True),
        (1, 2, True),
        (2, 2, True),
    }


@contextmanager
def small_disk(folder, size):
    folder.mkdir()
    mount = "mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder
    require(subprocess.run(mount, capture_output=True).returncode == 0, "the right to mount")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(("room_for", "serving"), [("nothing", 1), ("jobs", 1), ("model", 2)])
def test_a_full_disk(tiny, all_stored, walltime, tmp_path, room_for, serving):
    with small_disk(tmp_path / "state", "32m") as disk:
        site = tiny.copy(disk)
        model_bytes = (disk / "models/000001.npz").stat().st_size
        if room_for != "nothing":
            ingest.ingest_files(site.state.store(), site.exports.last_days)
        if room_for == "model":
            model_bytes = (disk / f"models/{site.night().promoted:06}.npz").stat().st_size
            shutil.rmtree(disk / "models")
            shutil.copytree(tiny.folder / "models", disk / "models")
        room = {"nothing": 0, "jobs": model_bytes // 2, "model": model_bytes + 50_000}[room_for]
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - room))

        done = walltime("nightly", site.exports.last_days)

        assert done.status == 1
        assert done.err.count("\n") == 1
        assert "Check its disk" in done.err
        assert site.serving == serving
        assert not list(disk.glob("models/*.draft"))
        (disk / "ballast").unlink()
        assert_catches_up(site, all_stored)


def test_records_from_a_clock_that_ran_years_ahead_do_not_empty_the_window(site):
    last = site.exports.jobs.dropna(subset="end").tail(3)
    moments = {name: last[name] + 900 * DAY_S for name in ("submit", "eligible", "start", "end")}
    site.state.store().add(last.assign(**moments))
    site.night()
    model = site.state.models().load()
    assert model.jobs > 2000
    assert model.through == forecast.last_moment(site.exports.jobs)


class LiveSite:
    """Nights against a real Slurm."""

    def __init__(self, slurm, state, walltime):
        self.slurm, self.state, self._walltime, self.submitted = slurm, state, walltime, set()

    def run_job(self):
        self.submitted.add(job_id := self.slurm.sbatch("--time=5", command="sleep 1"))
        self.slurm.wait(job_id, "COMPLETED")
        return job_id

    def record_jobs(self, *days_ago):
        """Real jobs, moved back in time inside the sandbox's accounting database."""
        job_ids = [self.slurm.sbatch("--time=5", command="sleep 1") for _ in days_ago]
        self.submitted.update(job_ids)
        for job_id, days in zip(job_ids, days_ago, strict=True):
            self.slurm.wait_for_accounting(job_id)
            moments = ("time_submit", "time_eligible", "time_start", "time_end")
            changes = ", ".join(f"{name} = {name} - {days * DAY_S}" for name in moments)
            update = f"UPDATE sandbox_job_table SET {changes} WHERE id_job = {job_id}"
            socket = self.slurm.folder / "db/sock"
            self.slurm.run("mariadb", "--no-defaults", "-S", socket, "slurm_acct_db", "-e", update)

    def night(self):
        return self._walltime("nightly", "--no-report")

    @property
    def missing(self):
        stored = self.state.store().jobs()
        return self.submitted - set(stored.job_id[stored.state == "COMPLETED"])

    def assert_fails_then_catches_up(self, fault, message):
        serving = self.state.models().current_version()
        with fault:
            done = self.night()
        assert (done.status, done.err.count("\n")) == (1, 1)
        assert message in done.err
        assert self.state.models().load()
        assert self.state.models().current_version() == serving
        assert self.missing
        self.assert_catches_up()

    def assert_catches_up(self):
        serving = self.state.models().current_version() or 0
        assert self.night() == (0, "", "")
        assert not self.missing
        assert self.state.models().current_version() == serving + 1


@pytest.fixture
def live(slurm, walltime, tmp_path):
    return LiveSite(slurm, State(tmp_path / "state"), walltime)


@contextmanager
def clock_off_by(days):
    right = time.time
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: right() + days * DAY_S)
        yield


def test_slurmdbd_down_and_sacct_cut_short(live, slurm, tmp_path):
    live.record_jobs(0)
    live.assert_catches_up()

    @contextmanager
    def without_slurmdbd():
        pid = slurm.slurmdbd_pid
        os.kill(pid, signal.SIGTERM)
        try:
            wait_until(lambda: slurm.run("sacctmgr", "list", "cluster", check=False).returncode)
            job_id = live.run_job()
            yield
        finally:
            slurm.sandbox("restart")
        slurm.wait_for_accounting(job_id)

    live.assert_fails_then_catches_up(without_slurmdbd(), "Check that slurmdbd answers")

    @contextmanager
    def sacct_through(cut):
        wrapper = Path(tmp_path, "sacct")
        real = f'{shutil.which("sacct")} "$@"'
        wrapper.write_text(f'#!/bin/sh\n[ "$1" = --helpformat ] && exec {real}\n{real} | {cut}\n')
        wrapper.chmod(0o755)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
            yield

    live.record_jobs(0)
    live.assert_fails_then_catches_up(sacct_through("head -c -40"), "reply was cut short")

    # A cut between two lines cannot be seen, but the next window covers the same jobs again.
    live.record_jobs(0)
    with sacct_through("head -n 1"):
        assert live.night().status == 0
    assert live.missing
    live.assert_catches_up()


def test_a_week_of_missed_runs_and_a_clock_that_jumps(live):
    live.record_jobs(8, 7, 4, 1)
    with clock_off_by(-7.5):
        assert live.night().status == 0
    assert len(live.missing) == 3
    live.assert_catches_up()

    for days in (30, -3):
        with clock_off_by(days):
            done = live.night()
        assert done.status == 0
        assert ("has shown no job for 30 days" in done.err) == (days == 30)
        live.record_jobs(0)
        live.assert_catches_up()
        assert live.state.models().load().trained_at == pytest.approx(time.time(), abs=600)
