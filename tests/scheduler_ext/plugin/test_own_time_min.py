"""Users' own --time-min on real Slurm, once time_min_as_soft_limit is on."""

import pytest

from tests.scheduler_ext.plugin.installation import PROLOG, QUICK
from tests.slurm.cluster import wait_until

SLOW = ("-Jslow", "-t120")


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
    if stage == "stopped":
        full.stop()
    else:
        full.configure(stage)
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
