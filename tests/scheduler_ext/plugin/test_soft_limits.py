"""Soft limits on real Slurm: what they gain, and the traps that they must not fall into."""

from contextlib import contextmanager

import pytest

from tests.slurm.cluster import wait_until

QUICK = ("-Jquick", "-t120")


@pytest.fixture
def soft(plugin):
    if plugin.slurm.version < (23, 11):
        pytest.skip("soft limits need Slurm 23.11: see tests/slurm/on")
    plugin.configure("soft")
    return plugin


@pytest.fixture
def full(soft):
    soft.slurm.occupy("-n32", "-t600")
    return soft


def assert_refused(plugin, job_id, reason):
    """The policy must have wanted one, so that it is this guard that stops it."""
    plugin.settle()
    assert plugin.time_min(job_id) == {0}
    assert reason in plugin.walltime("explain", job_id).stdout


@contextmanager
def changed(slurm, do, undo):
    slurm.run(*do.split())
    try:
        yield
    finally:
        slurm.run(*undo.split())


def test_a_padded_job_is_backfilled_and_completes_past_its_soft_limit(soft):
    slurm = soft.slurm
    soft.configure("advise")
    slurm.occupy("-n16", "-t30")
    wide = slurm.sbatch("-n32", "-t60", "--comment=walltime=off", user="sbxbob")
    slurm.run("scontrol", "update", f"JobId={wide}", "Priority=1000000")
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
    with changed(
        full.slurm,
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
    with changed(slurm, f"{partition}60", f"{partition}2-0"):
        assert_refused(full, job_id, "MaxTime of partition main")
    for owner, name in [("qos normal", "MaxTRESMins"), ("account lab", "GrpTRESRunMins")]:
        wait_until(lambda: full.time_min(job_id) == {1})
        limit = f"sacctmgr -i modify {owner} set {name}=cpu="
        with changed(slurm, f"{limit}60", f"{limit}-1"):
            wait_until(lambda: full.time_min(job_id) == {0})
            assert_refused(full, job_id, f"get round {name}")


def test_it_comes_off_when_the_job_could_run_into_a_reservation(full):
    job_id = full.slurm.sbatch(*QUICK)
    wait_until(lambda: full.time_min(job_id) == {1})
    create = "scontrol create reservation Reservation=work StartTime=now+90minutes Duration=60"
    with changed(
        full.slurm,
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


def test_an_owners_time_min_is_kept_unless_the_site_says_otherwise(full):
    honest, jumper = (
        full.slurm.sbatch(f"-J{name}", "-t120", "--time-min=3") for name in ("quick", "slow")
    )
    full.settle()
    assert (full.time_min(honest), full.time_min(jumper)) == ({3}, {3})
    full.configure("soft", service={"user_time_min": "replace"})
    assert full.time_min(honest) == {1}
    assert not 0 < min(full.time_min(jumper)) < 100
    full.configure("shadow")
    assert (full.time_min(honest), full.time_min(jumper)) == ({3}, {3})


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


def test_an_arrays_tasks_keep_their_limit(soft):
    blocker = soft.slurm.occupy("-n32")
    array = soft.slurm.sbatch(*QUICK, "--array=1-3")
    wait_until(lambda: soft.time_min(array) == {1})
    soft.slurm.run("scancel", blocker)
    soft.slurm.wait(array, "COMPLETED")
    assert soft.slurm.field(array, "TimeLimit").split() == ["2:00:00"] * 3


def test_none_is_set_or_left_where_slurm_would_kill_at_it(plugin):
    plugin.configure("soft")
    plugin.slurm.occupy("-n32")
    job_id = plugin.slurm.sbatch(*QUICK)
    if plugin.slurm.version < (23, 11):  # the option is in slurm.conf, and does nothing
        assert_refused(plugin, job_id, "need Slurm 23.11")
        return
    wait_until(lambda: plugin.time_min(job_id) == {1})
    with_option = plugin.slurm.extra[1:]
    plugin.load_hook()
    try:
        assert_refused(plugin, job_id, "lacks time_min_as_soft_limit")
    finally:
        plugin.load_hook(*with_option)
