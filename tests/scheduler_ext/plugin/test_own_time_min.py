"""Users' own --time-min on real Slurm, once time_min_as_soft_limit is on."""

import pytest

from tests.scheduler_ext.plugin.installation import PROLOG, QUICK
from tests.slurm.cluster import wait_until

SLOW = ("-Jslow", "-t120")
DEADLINE_AND_NO_LIMIT = ("-popen", "--deadline=now+1day")
MODIFY = "sacctmgr -i modify"


def go_to(plugin, stage):
    """A service that stops has seen the cluster as it is now."""
    plugin.configure("soft" if stage == "stopped" else stage)
    if stage == "stopped":
        plugin.stop()


def max_wall_of(owner, plugin):
    setting = f"{MODIFY} {owner} set MaxWall="
    return plugin.slurm.changed(f"{setting}2-0", f"{setting}-1")


def assert_backfill_passes_it_by(plugin, job_id):
    wait_until(lambda: plugin.slurm.field(job_id, "Reason") != "BeginTime")
    plugin.slurm.wait(plugin.slurm.sbatch("-t1", command="sleep 5"), "COMPLETED")
    assert plugin.slurm.field(job_id, "State") == "PENDING"


@pytest.mark.parametrize("way", ["sbatch", "scontrol"])
def test_it_does_not_jump_the_queue(soft, way):
    soft.open_gap()
    soft.configure("soft", service={"poll_seconds": 4})
    if way == "sbatch":
        job_id = soft.slurm.sbatch(*SLOW, "--time-min=1")
    else:
        job_id = soft.slurm.sbatch(*SLOW)
        soft.slurm.run("scontrol", "update", f"JobId={job_id}", "TimeMin=1", user="sbxalice")
    assert_backfill_passes_it_by(soft, job_id)


@pytest.mark.parametrize("stage", ["advise", "soft"])
def test_it_does_not_pass_a_partitions_max_time(soft, stage):
    soft.configure(stage)
    job_id = soft.slurm.sbatch("-t5-0", "--time-min=1")
    assert_backfill_passes_it_by(soft, job_id)


@pytest.mark.parametrize("stage", ["shadow", "soft", "stopped"])
def test_a_job_without_a_limit_never_has_one(full, stage):
    go_to(full, stage)
    job_id, said = full.submit("-popen", "--time-min=1", "--wrap=true")
    assert (full.time_min(job_id), "--time-min is ignored" in said) == ({0}, True)
    full.slurm.run("scontrol", "update", f"JobId={job_id}", "TimeMin=1", user="sbxalice")
    assert full.time_min(job_id) == {0}


def test_an_unsafe_one_comes_off_at_stage_soft_before_the_option_is_on(full):
    with full.slurm_conf(PROLOG):
        full.configure("order")
        unsafe, safe = (full.slurm.sbatch(option, "--time-min=3") for option in ("-popen", "-t9"))
        full.settle()
        assert (full.time_min(unsafe), full.time_min(safe)) == ({3}, {3})
        full.configure("soft")
        assert (full.time_min(unsafe), full.time_min(safe)) == ({0}, {3})


@pytest.mark.parametrize("stage", ["soft", "stopped"])
def test_slurm_gives_none_of_its_own_to_a_job_with_a_deadline_and_no_limit(full, stage):
    go_to(full, stage)
    assert full.time_min(full.slurm.sbatch(*DEADLINE_AND_NO_LIMIT)) == {0}


@pytest.mark.parametrize("stage", ["soft", "stopped"])
@pytest.mark.parametrize(
    "limit",
    ["user sbxbob set MaxWall=", "qos normal set MaxTRESMinsPerJob=energy="],
    ids=["another user's", "on what the job does not ask for"],
)
def test_nor_where_a_limit_exists_that_slurm_does_not_give_the_job(full, stage, limit):
    with full.slurm.changed(f"{MODIFY} {limit}2880", f"{MODIFY} {limit}-1"):
        go_to(full, stage)
        assert full.time_min(full.slurm.sbatch(*DEADLINE_AND_NO_LIMIT)) == {0}


@pytest.mark.parametrize("stage", ["soft", "stopped"])
def test_nor_where_slurm_does_not_enforce_the_max_wall(soft, stage):
    unenforced = soft.slurm_conf(*soft.slurm.extra[1:], "AccountingStorageEnforce=associations")
    with unenforced, max_wall_of("qos normal", soft):
        go_to(soft, stage)
        job_id = soft.slurm.sbatch("--hold", *DEADLINE_AND_NO_LIMIT)
        assert (soft.limits(job_id), soft.time_min(job_id)) == ({"UNLIMITED"}, {0})


@pytest.mark.parametrize(
    ("stage", "owner"),
    [
        ("shadow", "qos normal"),
        ("soft", "qos normal"),
        ("stopped", "qos normal"),
        ("stopped", "account lab"),
        ("stopped", "user sbxalice"),
    ],
)
def test_a_job_with_a_deadline_whose_limit_is_a_max_wall_is_not_cancelled(soft, stage, owner):
    with max_wall_of(owner, soft):
        go_to(soft, stage)
        soft.slurm.wait(soft.slurm.sbatch(*DEADLINE_AND_NO_LIMIT), "COMPLETED", 30)


@pytest.mark.parametrize("way", [["-pcapped"], []], ids=["named", "by default"])
def test_nor_where_that_is_its_partitions_max_wall_and_the_service_is_stopped(soft, way):
    capped = "PartitionName=capped Nodes=ALL QOS=capped Default=YES"
    qos = "sacctmgr -i add qos capped MaxWall=2-0", "sacctmgr -i delete qos capped"
    with soft.slurm.changed(*qos), soft.slurm_conf(*soft.slurm.extra[1:], capped):
        go_to(soft, "stopped")
        soft.slurm.wait(soft.slurm.sbatch(*way, "--deadline=now+1day"), "COMPLETED", 30)
        assert soft.time_min(soft.slurm.sbatch("--hold", *DEADLINE_AND_NO_LIMIT)) == {0}
        soft.slurm.clear_queue()


def test_it_comes_off_a_job_with_a_deadline_once_slurm_has_taken_its_limit_away(soft):
    with soft.slurm_conf(*soft.slurm.extra[1:], "PartitionName=short Nodes=ALL MaxTime=3-0"):
        held = "--hold", "-pshort", "--deadline=now+1day"
        with max_wall_of("qos normal", soft):
            soft.settle()
            filled_in = soft.slurm.sbatch(*held)
            soft.settle()
            assert soft.time_min(filled_in) == {1}
        own = soft.slurm.sbatch(*held, "-t3-0", "--time-min=5")
        wait_until(lambda: soft.time_min(filled_in) == {0}, 30)
        # squeue shows both jobs with the partition's MaxTime.
        assert soft.limits(filled_in) == soft.limits(own) == {"3-00:00:00"}
        soft.settle()
        assert soft.time_min(own) == {5}
        soft.slurm.clear_queue()


def test_a_job_that_meets_its_deadline_only_by_its_time_min_is_accepted_and_runs(soft):
    job_id = soft.slurm.sbatch("-t120", "--time-min=5", "--deadline=now+30minutes")
    soft.slurm.wait(job_id, "COMPLETED")


def test_it_is_kept_where_the_site_says_so_and_given_back_on_the_way_down(full):
    full.configure("soft", service={"user_time_min": "keep"})
    honest, jumper = (full.slurm.sbatch(*job, "--time-min=3") for job in (QUICK, SLOW))
    full.settle()
    assert (full.time_min(honest), full.time_min(jumper)) == ({3}, {3})
    full.configure("soft")
    assert full.time_min(honest) == {1}
    assert not 0 < min(full.time_min(jumper)) < 100
    full.configure("shadow")
    assert (full.time_min(honest), full.time_min(jumper)) == ({3}, {3})
