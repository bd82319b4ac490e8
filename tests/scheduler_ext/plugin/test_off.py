"""`walltime off` and the service's own files, on real Slurm: no false all-clear, no silence."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from scheduler_ext.hook.protocol import ask
from tests.scheduler_ext.plugin.installation import QUICK, walltime
from tests.slurm.cluster import wait_until

ALL_CLEAR = "No waiting job has a value of ours"


@pytest.fixture
def marked(plugin):
    """A waiting job with all the values that this Slurm allows."""
    plugin.configure("soft")
    plugin.slurm.occupy("-n32")
    job_id = plugin.slurm.sbatch(*QUICK)
    wait_until(lambda: plugin.boost(job_id))
    wait_until(lambda: plugin.time_min(job_id) == {int(plugin.slurm.version >= (23, 11))})
    return job_id


def is_clear(plugin, job_id):
    return (plugin.boost(job_id), plugin.time_min(job_id)) == (0, {0})


@pytest.mark.parametrize("deleted", ["marks.json", "service.lock", "spool"])
def test_a_file_deleted_under_a_running_service_comes_back(plugin, marked, deleted):
    path = plugin.state.folder / deleted
    with plugin.frozen():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    plugin.settle()
    assert path.exists()
    assert ALL_CLEAR in plugin.walltime("off").stdout
    assert is_clear(plugin, marked)
    plugin.stop()


def test_a_killed_service_that_restarts_in_shadow_takes_its_values_off(plugin, marked):
    plugin.kill()
    plugin.configure("shadow")
    plugin.start()
    plugin.settle()
    assert is_clear(plugin, marked)


def test_lost_marks_are_recovered_from_the_log_or_else_it_says_that_it_cannot_tell(plugin, marked):
    plugin.kill()
    plugin.state.marks_file.unlink()
    log = plugin.state.folder / "decisions.sqlite"
    aside = log.rename(log.with_name("aside"))
    done = plugin.walltime("off", check=False)
    assert (done.returncode, done.stdout, "off --all" in done.stderr) == (1, "", True)
    aside.replace(log)
    assert ALL_CLEAR in plugin.walltime("off").stdout
    assert is_clear(plugin, marked)


@pytest.mark.parametrize("rows", [[[1, "time_min", [], 0, 0]], [[1, "time_min", 1, "x", 0]], {}])
def test_marks_of_the_wrong_shape_are_named_and_all_clears_them(plugin, marked, rows):
    plugin.kill()
    plugin.state.marks_file.write_text(json.dumps({"format": 1, "marks": rows}))
    try:
        for command in ("off", "serve"):
            done = plugin.walltime(command, check=False)
            assert (done.returncode, "marks.json is damaged" in done.stderr) == (1, True)
    finally:
        plugin.walltime("off", "--all")
    assert is_clear(plugin, marked)
    assert ALL_CLEAR in plugin.walltime("off").stdout


@pytest.mark.parametrize("service", ["running", "killed"])
def test_it_works_on_a_read_only_state_folder(plugin, marked, service):
    if service == "killed":
        plugin.kill()
    read_only = 'mount --bind -o ro "$WALLTIME_STATE" "$WALLTIME_STATE" && exec "$@"'
    off = sys.executable, "-m", "scheduler_ext", "off"
    unshare = "unshare", "--mount", "--propagation=unchanged", "sh", "-c", read_only, "sh"
    done = subprocess.run([*unshare, *off], env=plugin.env, capture_output=True, text=True)
    assert ALL_CLEAR in done.stdout, done.stderr
    assert is_clear(plugin, marked)
    plugin.stop()


def test_it_signals_nothing_when_the_service_runs_on_another_controller(plugin):
    plugin.configure()
    lock = plugin.state.folder / "service.lock"
    ours = lock.read_text()
    lock.write_text(f"{plugin.process.pid}\nbackup\n")
    try:
        assert "runs on backup" in plugin.walltime("off", check=False).stderr
    finally:
        lock.write_text(ours)
    plugin.settle()


@pytest.mark.parametrize("cleaner", ["serve", "off"])
def test_what_the_first_release_left_on_an_array_comes_off(soft, cleaner):
    slurm = soft.slurm
    slurm.occupy("-n32")
    array = slurm.sbatch(*QUICK, "--array=1-9")
    soft.settle()
    soft.stop()
    slurm.run("scontrol", "update", f"JobId={array}", "TimeMin=1")
    slurm.run("scontrol", "update", f"JobId={array}_3", "Comment=hidden")
    slurm.run("scontrol", "update", f"JobId={array}_[5-9]", "TimeLimit=1")  # as backfill did
    old_marks = {"format": 1, "marks": [[int(array), "time_min", 1, 0, time.time()]]}
    soft.state.marks_file.write_text(json.dumps(old_marks))
    if cleaner == "off":
        soft.walltime("off")
    else:
        soft.start()
        soft.settle()
    assert (soft.time_min(array), soft.limits(array)) == ({0}, {"2:00:00"})


def test_an_upgrade_leaves_a_limit_that_its_owner_has_lowered(soft):
    slurm = soft.slurm
    blocker = slurm.occupy("-n32")
    job_id = slurm.sbatch(*QUICK, command="sleep 900")
    wait_until(lambda: soft.time_min(job_id) == {1})
    slurm.run("scancel", blocker)
    slurm.wait(job_id, "RUNNING")
    soft.stop()
    slurm.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=60", user="sbxalice")
    old_marks = {"format": 1, "marks": [[int(job_id), "time_min", 1, 0, time.time()]]}
    soft.state.marks_file.write_text(json.dumps(old_marks))
    soft.load_hook(*slurm.extra[1:])
    soft.start()
    soft.settle()
    assert (soft.limits(job_id), soft.metric("paused")) == ({"1:00:00"}, 0)


def test_it_succeeds_while_an_array_is_starting_its_tasks(plugin, tmp_path):
    plugin.configure("order")
    array = plugin.slurm.sbatch(*QUICK, "--array=1-1000", "-c4", command="sleep 1")
    wait_until(lambda: plugin.boost(array))
    plugin.kill()
    (tmp_path / "sprio").write_text(f'#!/bin/sh\nsleep 1.5\nexec {shutil.which("sprio")} "$@"\n')
    (tmp_path / "sprio").chmod(0o755)  # as slow as on a long queue
    done = walltime("off", env=plugin.env | {"PATH": f"{tmp_path}:{plugin.env['PATH']}"})
    assert ALL_CLEAR in done.stdout
    assert plugin.boost(array) == 0


def test_a_deleted_socket_is_made_anew_and_each_change_of_stage_is_logged(plugin):
    plugin.configure("shadow")
    plugin.state.socket.unlink()
    plugin.configure("order", stages={"open": "advise"})
    assert ask(str(plugin.state.socket), {"event": "status"}, 60).text == ""
    logged = plugin.log.read_text()
    assert "hook.sock was deleted" in logged
    assert "stage order; advise in 'open', after stage shadow" in logged


def test_the_service_uses_no_write_ahead_log(plugin):
    plugin.configure()
    for path in plugin.state.folder.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",), path
