"""Our updates under a site's own slurm_job_modify, on real Slurm."""

import pwd
import shutil

import pytest

from scheduler_ext.slurm.queue import Change, CommandQueue
from scheduler_ext.slurm.side_effects import CheckedUpdates
from scheduler_ext.slurm.trial import try_updates
from tests.scheduler_ext.plugin.installation import QUICK
from tests.slurm.cluster import wait_until

REFUSE = "return slurm.ESLURM_ACCESS_DENIED"
COMMENT = 'if job_desc.comment == nil then job_desc.comment = "set by the site" end'


def test_where_updates_are_refused_doctor_fails_and_auto_shortens_nothing(plugin):
    with plugin.site_rule(f"do {REFUSE} end"):
        plugin.configure("order")
        check = plugin.doctor()["updates"]
        assert (check["status"], "slurm_job_modify" in check["fix"]) == ("fail", True)
        job_id, said = plugin.submit(*QUICK, "--hold", "--comment=walltime=auto", "--wrap=true")
        assert (plugin.limits(job_id), "could not raise it again" in said) == ({"2:00:00"}, True)
        assert plugin.metric("job_updates_refused_total") > 0
        assert "sets no walltime=auto limit" in plugin.doctor()["service"]["found"]
    plugin.settle()
    assert plugin.doctor()["updates"]["status"] == "ok"
    assert "time limit set" in plugin.submit(*QUICK, "--comment=walltime=auto", "--wrap=true")[1]


def test_refusals_of_some_jobs_are_counted_logged_and_not_repeated(plugin):
    with plugin.site_rule(f'if job_rec.name == "slow" then {REFUSE} end'):
        plugin.configure("order")
        before = plugin.metric("job_updates_refused_total")
        plugin.slurm.occupy("-n32")
        refused, passed = plugin.slurm.sbatch("-Jslow", "-t120"), plugin.slurm.sbatch(*QUICK)
        wait_until(lambda: plugin.boost(passed) and not plugin.boost(refused))
        for _ in range(2):
            plugin.settle()
        assert plugin.metric("job_updates_refused_total") == before + 1
        assert f"refused 1 updates, such as of job {refused}: 'Access" in plugin.log.read_text()


def test_off_names_the_job_that_a_rule_refuses_and_not_those_beside_it(plugin):
    plugin.configure("order")
    slurm = plugin.slurm
    slurm.occupy("-n32")
    refused, held = slurm.sbatch(*QUICK), slurm.sbatch(*QUICK)
    wait_until(lambda: plugin.boost(refused) and plugin.boost(held))
    slurm.run("scontrol", "hold", held)
    plugin.kill()
    with plugin.site_rule(f"if job_rec.job_id == {refused} then {REFUSE} end"):
        done = plugin.walltime("off", check=False)
    assert done.returncode == 1
    assert f"refused to clear these jobs: {refused} (Access" in done.stderr


def test_off_gives_no_all_clear_for_a_refused_job_that_is_being_requeued(plugin):
    slurm = plugin.slurm
    epilog = slurm.work / "epilog"
    epilog.write_text(f"#!/bin/sh\nwhile [ -e {slurm.work}/slow ]; do sleep 0.2; done\n")
    epilog.chmod(0o755)
    rule = f"if io.open('{slurm.work}/slow') then {REFUSE} end"
    with plugin.slurm_conf(*slurm.extra[1:], f"Epilog={epilog}"), plugin.site_rule(rule):
        plugin.configure("order")
        blocker = slurm.occupy("-n32")
        job_id = slurm.sbatch(*QUICK, command="touch began$SLURM_JOB_ID; sleep 900")
        wait_until(lambda: plugin.boost(job_id))
        slurm.run("scancel", blocker)
        wait_until((slurm.work / f"began{job_id}").exists)
        plugin.kill()
        (slurm.work / "slow").touch()
        try:
            slurm.run("scontrol", "requeue", job_id)
            done = plugin.walltime("off", check=False)
            assert slurm.field(job_id, "State") == "COMPLETING"
        finally:
            (slurm.work / "slow").unlink()
    assert (done.returncode, done.stdout) == (1, "")
    assert f"refused to clear these jobs: {job_id} (Access" in done.stderr


def test_where_every_update_changes_the_comment_no_users_job_gets_one(plugin):
    with plugin.site_rule(COMMENT):
        plugin.configure("order")
        plugin.slurm.occupy("-n32")
        job_id = plugin.slurm.sbatch(*QUICK, "--comment=mine")
        plugin.boost(job_id)
        plugin.settle()
        assert (plugin.slurm.field(job_id, "Comment"), plugin.boost(job_id)) == ("mine", 0)
        check = plugin.doctor()["updates"]
        assert (check["status"], "also changed its Comment" in check["found"]) == ("fail", True)


def test_where_only_some_do_the_job_is_mended_and_updates_pause(plugin):
    comment = 'it\'s "mine" = $HOME'
    with plugin.site_rule(f'if job_rec.name == "quick" then {COMMENT} end'):
        plugin.configure("advise")
        plugin.slurm.occupy("-n32")
        ids = [plugin.slurm.sbatch(*QUICK, f"--comment={comment}") for _ in range(3)]
        assert [plugin.boost(job_id) for job_id in ids] == [0, 0, 0]
        plugin.configure("order")
        plugin.settle()
        assert [plugin.slurm.field(job_id, "Comment") for job_id in ids] == [comment] * 3
        assert [plugin.boost(job_id) for job_id in ids] == [0, 0, 0]
        assert "also changed its Comment" in plugin.doctor()["paused"]["found"]


def test_the_parts_of_a_heterogeneous_job_are_not_taken_for_each_other(plugin, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    plugin.configure()
    plugin.slurm.occupy("-n32")
    job_id = plugin.slurm.sbatch("-Jfirst", ":", "-Jsecond")
    updates = CheckedUpdates(CommandQueue())
    for part, boost in ((1, 500), (0, 900), (0, 0)):  # each changes which part squeue lists first
        assert updates.send([Change(f"{job_id}+{part}", boost)], is_needed=True) == []
    assert updates.damage == ""
    assert sorted(plugin.slurm.field(job_id, "Name").split()) == ["first", "second"]


def test_what_a_restart_does_to_an_ended_job_is_not_blamed_on_our_update(plugin, monkeypatch):
    class RestartingQueue(CommandQueue):
        def update(self, changes):
            plugin.load_hook(*plugin.slurm.extra[1:])
            return super().update(changes)

    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    plugin.configure()
    plugin.slurm.occupy("-n32", "-t30")
    job_id = plugin.slurm.sbatch("--exclusive")
    wait_until(lambda: plugin.slurm.field(job_id, "SchedNodes") != "(null)")
    plugin.slurm.run("scancel", job_id)
    resources = plugin.slurm.field(job_id, "tres-alloc")
    updates = CheckedUpdates(RestartingQueue())
    updates.send([Change(job_id, site_factor=5)], is_needed=False)
    assert updates.damage == ""
    if plugin.slurm.field(job_id, "tres-alloc") == resources:
        pytest.skip("this Slurm leaves an ended job's resources as they are")


def test_a_job_without_a_limit_is_not_given_the_max_time_that_squeue_shows(plugin, monkeypatch):
    class SchedulingQueue(CommandQueue):
        def update(self, changes):
            plugin.slurm.run("scontrol", "release", job_id)
            wait_until(lambda: plugin.limits(job_id) != shown, 20)  # tried in its other partition
            return super().update(changes)

    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    plugin.configure()
    plugin.slurm.occupy("-n32", "-t30")
    job_id = plugin.slurm.sbatch("--hold", "-popen,main")
    shown = plugin.limits(job_id)
    updates = CheckedUpdates(SchedulingQueue())
    updates.send([Change(job_id, site_factor=5)], is_needed=False)
    assert updates.damage == ""
    # Only a job without a limit takes on the MaxTime of each partition that it is moved to.
    for partition, max_time in (("main", "2-00:00:00"), ("open", "UNLIMITED")):
        plugin.slurm.run("scontrol", "update", f"JobId={job_id}", f"Partition={partition}")
        assert plugin.limits(job_id) == {max_time}


def test_a_trial_is_sent_as_the_services_user_and_needs_no_job_of_its_own(
    plugin, monkeypatch, tmp_path
):
    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    assert "refused a trial update" in try_updates(pwd.getpwnam("sbxbob")).against_boosts
    (tmp_path / "sbatch").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert "no job is running" in try_updates().against_limits
    monkeypatch.undo()
    job_id = plugin.slurm.occupy("-t77")
    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert (try_updates().against_limits, plugin.limits(job_id)) == ("", {"1:17:00"})


def test_a_scrontab_job_is_tried_once_and_does_not_make_off_fail(soft):
    slurm = soft.slurm
    with soft.slurm_conf(*slurm.extra[1:], "ScronParameters=enable"):
        slurm.occupy("-n32")
        soft.settle()
        before = soft.metric("job_updates_refused_total")
        table = "#SCRON -J quick -t 120 -o /dev/null -D /tmp\n* * * * * true\n"
        slurm.run("scrontab", "-", input=table, user="sbxalice")
        try:
            job_id = slurm.run("squeue", "-h", "-nquick", "-o%i").stdout.strip()
            soft.boost(job_id)
            soft.settle()
            assert soft.metric("job_updates_refused_total") == before + 1
            assert "No waiting job has a value of ours" in soft.walltime("off").stdout
        finally:
            soft.stop()
            slurm.run("scrontab", "-r", user="sbxalice")
