"""Soft limits on real Slurm: what they gain, and the traps that they must not fall into."""

import re

import pytest

from tests.scheduler_ext.plugin.installation import PROLOG, QUICK, SOFT_LIMITS
from tests.slurm.cluster import wait_until


def assert_refused(plugin, job_id, reason):
    """The policy must have wanted one, so that it is this guard that stops it."""
    plugin.settle()
    assert plugin.time_min(job_id) == {0}
    assert reason in plugin.walltime("explain", job_id).stdout


def test_a_padded_job_is_backfilled_and_completes_past_its_soft_limit(soft):
    slurm = soft.slurm
    soft.configure("advise")
    wide = soft.open_gap()
    # Slurm looks for overdue jobs every 30 s, so a limit of a minute would end this one.
    padded = slurm.sbatch(*QUICK, command="sleep 95")
    wait_until(lambda: slurm.field(padded, "SchedNodes") != "(null)")
    assert slurm.field(padded, "State") == "PENDING"

    soft.configure("soft")
    slurm.wait(padded, "RUNNING")
    assert (soft.time_min(padded), slurm.field(padded, "TimeLimit")) == ({1}, "2:00:00")
    assert slurm.field(wide, "State") == "PENDING"
    slurm.wait(padded, "COMPLETED", seconds=240)


def test_a_job_without_a_limit_gets_none(full):
    with full.slurm.changed(
        "scontrol create PartitionName=ten Nodes=ALL MaxTime=600",
        "scontrol update PartitionName=ten Hidden=YES",
    ):
        unlimited, bounded = (full.slurm.sbatch("-Jquick", f"-p{name}") for name in ("open", "ten"))
        assert_refused(full, unlimited, "no finite time limit")
        assert_refused(full, bounded, "no time limit of its own")


def test_a_heterogeneous_job_gets_none(full):
    job_id = full.slurm.sbatch(*QUICK, ":", *QUICK)
    assert_refused(full, job_id, "heterogeneous")


def test_none_gets_a_job_round_its_partitions_or_its_qos_limits(full):
    slurm = full.slurm
    job_id = slurm.sbatch(*QUICK)
    wait_until(lambda: full.time_min(job_id) == {1})
    partition = "scontrol update PartitionName=main MaxTime="
    with slurm.changed(f"{partition}60", f"{partition}2-0"):
        assert_refused(full, job_id, "MaxTime of partition main")
    for owner, name in [("qos normal", "MaxTRESMins"), ("account lab", "GrpTRESRunMins")]:
        wait_until(lambda: full.time_min(job_id) == {1})
        limit = f"sacctmgr -i modify {owner} set {name}=cpu="
        with slurm.changed(f"{limit}60", f"{limit}-1"):
            wait_until(lambda: full.time_min(job_id) == {0})
            assert_refused(full, job_id, f"get round {name}")


def test_it_comes_off_when_the_job_could_run_into_a_reservation(full):
    job_id = full.slurm.sbatch(*QUICK)
    wait_until(lambda: full.time_min(job_id) == {1})
    create = "scontrol create reservation Reservation=work StartTime=now+90minutes Duration=60"
    with full.slurm.changed(
        f"{create} Users=root Nodes=ALL Flags=MAINT,IGNORE_JOBS",
        "scontrol delete Reservation=work",
    ):
        assert_refused(full, job_id, "run into reservation work")


def test_it_does_not_stop_an_owner_from_lowering_the_limit(full):
    job_id = full.slurm.sbatch("-Jsecret", "-t120", user="sbxbob")
    wait_until(lambda: min(full.time_min(job_id)) > 2)
    full.settle()
    full.slurm.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=2", user="sbxbob")
    full.settle()
    assert (full.slurm.field(job_id, "TimeLimit"), full.time_min(job_id)) == ("2:00", {0})


def test_a_job_with_a_deadline_gets_none(full):
    assert_refused(full, full.slurm.sbatch(*QUICK, "--deadline=now+20hours"), "deadline")


def test_one_that_a_running_job_still_bears_comes_off_when_it_is_requeued(soft):
    blocker = soft.slurm.occupy("-n32")
    job_id = soft.slurm.sbatch(*QUICK, command="touch began$SLURM_JOB_ID; sleep 900")
    wait_until(lambda: soft.time_min(job_id) == {1})
    soft.slurm.run("scancel", blocker)
    wait_until((soft.slurm.work / f"began{job_id}").exists)
    soft.stop()
    assert soft.time_min(job_id) == {1}
    soft.slurm.run("scontrol", "requeuehold", job_id)
    soft.slurm.wait(job_id, "PENDING")
    assert "Jobs cleared: 1." in soft.walltime("off").stdout
    assert soft.time_min(job_id) == {0}


def test_an_array_that_is_backfilled_ten_tasks_at_a_time_keeps_its_limit(soft):
    slurm = soft.slurm
    with soft.slurm_conf(f"{SOFT_LIMITS},bf_max_job_start=10", PROLOG):
        wide = soft.open_gap()
        array = slurm.sbatch(*QUICK, "--array=1-40")
        single = slurm.sbatch(*QUICK)
        slurm.wait(single, "COMPLETED")  # so backfill has been through the queue
        assert_refused(soft, array, "an array's tasks")
        slurm.run("scancel", wide)
        slurm.wait(array, "COMPLETED")
        assert slurm.field(array, "TimeLimit").split() == ["2:00:00"] * 40


def test_a_task_that_was_given_five_days_does_not_start_in_a_two_day_partition(soft):
    slurm = soft.slurm
    blocker = slurm.occupy("-n32")
    array = slurm.sbatch(*QUICK, "--array=1-5%1", command="sleep 900")
    soft.settle()
    slurm.run("scontrol", "update", f"JobId={array}_1", "TimeLimit=5-0")
    slurm.run("scontrol", "update", f"JobId={array}_1", "TimeLimit=4-0", user="sbxalice")
    soft.settle()
    assert soft.time_min(array) == {0}
    slurm.run("scancel", blocker)
    wait_until(lambda: "RUNNING" in slurm.field(array, "State"))
    assert slurm.field(f"{array}_1", "State") == "PENDING"


def test_a_job_whose_limit_is_only_a_partitions_max_time_gets_none(full):
    slurm = full.slurm
    listed = slurm.sbatch("-Jquick", "-popen,main")
    moved = slurm.sbatch("-Jquick", "-popen")
    slurm.run("scontrol", "update", f"JobId={moved}", "Partition=main", user="sbxalice")
    asked = slurm.sbatch("-Jquick", "-t2-0")
    assert full.limits(moved) == full.limits(asked)
    wait_until(lambda: full.time_min(asked) != {0})  # accounting proves that this one has a limit
    assert_refused(full, moved, "no time limit of its own")
    assert full.time_min(listed) == {0}


def test_a_job_whose_limit_is_only_a_max_wall_gets_none(full):
    max_wall = "sacctmgr -i modify qos normal set MaxWall="
    with full.slurm.changed(f"{max_wall}300", f"{max_wall}-1"):
        full.settle()
        assert_refused(full, full.slurm.sbatch("-Jquick", "-popen"), "may only be MaxWallPJ")


def test_a_backfilled_job_is_told_its_real_end(soft):
    slurm = soft.slurm
    soft.open_gap()
    span = "echo $((SLURM_JOB_END_TIME - SLURM_JOB_START_TIME))"
    job_id = slurm.sbatch(*QUICK, command=f"{span} >span$SLURM_JOB_ID")
    slurm.wait(job_id, "COMPLETED")
    assert soft.time_min(job_id) == {1}
    told = (slurm.work / f"span{job_id}").read_text()
    interactive = slurm.run("srun", *QUICK, "sh", "-c", span, user="sbxalice").stdout
    assert [int(told), int(interactive)] == pytest.approx([7200, 7200], abs=30)


def test_none_is_set_without_a_prolog_and_the_line_to_add_is_given(full):
    with full.slurm_conf(SOFT_LIMITS):
        assert_refused(full, full.slurm.sbatch(*QUICK), "SLURM_JOB_END_TIME")
        check = full.doctor()["soft limits"]
        assert (check["status"], PROLOG in check["fix"]) == ("fail", True)
        assert PROLOG in full.walltime("setup", "--yes", "--prefix", full.slurm.folder).stdout


def test_any_edit_takes_it_off_until_the_job_is_checked_again(full):
    job_id = full.slurm.sbatch(*QUICK)
    wait_until(lambda: full.time_min(job_id) == {1})
    full.settle()
    with full.frozen():
        edit = "scontrol", "update", f"JobId={job_id}", "Deadline=now+20hours"
        full.slurm.run(*edit)
        assert full.time_min(job_id) == {0}


def test_removals_do_not_wait_for_the_rate_limit(full):
    slurm = full.slurm
    for _ in range(100):
        slurm.sbatch(*QUICK)

    def marked():
        return slurm.run("squeue", "-h", "-tPD", "-OMinTime:0").stdout.split().count("1:00")

    wait_until(lambda: marked() == 100)
    full.configure("soft", service={"updates_per_second": 1})
    with full.slurm_conf(PROLOG):
        full.settle()
        assert marked() == 0


@pytest.mark.parametrize("finder", ["service", "off"])
def test_a_limit_that_slurm_cut_is_restored_and_soft_limits_pause(soft, finder):
    slurm = soft.slurm
    blocker = slurm.occupy("-n16", "-t30")
    soft.open_gap()
    job_id = slurm.sbatch(*QUICK, command="sleep 900")
    wait_until(lambda: soft.time_min(job_id) == {1})
    soft.settle()
    soft.kill()
    with soft.slurm_conf(SOFT_LIMITS.removesuffix(",time_min_as_soft_limit"), PROLOG):
        slurm.run("scancel", blocker)
        slurm.wait(job_id, "RUNNING")
        assert soft.limits(job_id) != {"2:00:00"}
        if finder == "off":
            assert f"cut the time limit of job {job_id}" in soft.walltime("off").stdout
        soft.start()
        soft.settle()
        assert soft.limits(job_id) == {"2:00:00"}
    assert soft.metric("limits_restored_total") == (finder == "service")
    assert re.search(f"paused: .* cut the time limit of job {job_id} ", soft.log.read_text())
    assert soft.doctor()["paused"]["status"] == "fail"

    later = slurm.sbatch(*QUICK, "--hold")
    assert_refused(soft, later, "soft limits are paused")
    soft.walltime("resume")
    wait_until(lambda: soft.time_min(later) == {1})


def test_a_limit_that_its_owner_lowers_as_the_job_starts_stays_lowered(soft):
    slurm = soft.slurm
    blocker = slurm.occupy("-n32")
    job_id = slurm.sbatch(*QUICK, command="sleep 900")
    wait_until(lambda: soft.time_min(job_id) == {1})
    soft.settle()
    with soft.frozen():
        slurm.run("scancel", blocker)
        slurm.wait(job_id, "RUNNING")
        slurm.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=1", user="sbxalice")
    soft.settle()
    assert (soft.limits(job_id), soft.metric("paused")) == ({"1:00"}, 0)


def test_none_is_set_or_left_where_slurm_would_kill_at_it(plugin):
    plugin.configure("soft")
    plugin.slurm.occupy("-n32")
    job_id = plugin.slurm.sbatch(*QUICK)
    if plugin.slurm.version < (23, 11):  # the option is in slurm.conf, and does nothing
        assert_refused(plugin, job_id, "need Slurm 23.11")
        return
    wait_until(lambda: plugin.time_min(job_id) == {1})
    with plugin.slurm_conf(PROLOG):
        assert_refused(plugin, job_id, "lacks time_min_as_soft_limit")
