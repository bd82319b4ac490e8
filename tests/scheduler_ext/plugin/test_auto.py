"""walltime=auto on real Slurm: the limit that it sets, and that no job dies of it."""

import re

import pytest

from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import QUICK
from tests.slurm.cluster import wait_until

AUTO = "--comment=walltime=auto"
WHOLE = {"2:00:00"}


@pytest.fixture
def auto(plugin):
    plugin.configure("advise")
    return plugin


def minutes(plugin, job_id):
    return int(plugin.slurm.field(job_id, "TimeLimit").removesuffix(":00"))


def running(plugin, *options):
    job_id = plugin.slurm.occupy(*QUICK, AUTO, *options, user="sbxalice")
    assert minutes(plugin, job_id) < 10
    return job_id


def test_it_sets_a_limit_within_what_the_owner_and_slurm_allow(auto):
    def limit(*options):
        job_id, said = auto.submit("--hold", "--comment=a walltime=auto", *options, "--wrap=true")
        assert auto.slurm.field(job_id, "Comment") == "a walltime=auto"
        assert "walltime=auto" in said
        return auto.slurm.field(job_id, "TimeLimit")

    assert re.fullmatch("[1-9]:00", limit("-Jquick", "-t120"))
    assert limit("-Jquick", "-t120", "--time-min=17") == "17:00"
    assert limit("-Jslow", "-t120") == "2:00:00"
    assert limit("-Jslow", "-t30") == "30:00"
    assert limit("-Jquick", "-popen") != "UNLIMITED"


def test_a_running_jobs_limit_is_raised_a_step_and_accounting_teaches_its_request(auto):
    slurm = auto.slurm
    job_id = running(auto)
    first = minutes(auto, job_id)
    auto.settle()
    assert minutes(auto, job_id) == first
    # With polls so far apart, the job would reach its limit before the next but one.
    auto.configure("advise", service={"poll_seconds": 200}, cluster="sandbox", wait=False)
    try:
        wait_until(lambda: minutes(auto, job_id) == 2 * first, seconds=30)
        slurm.run("scancel", job_id)
        slurm.wait_for_accounting(job_id, "CANCELLED")
        assert int(slurm.run("sacct", "-nXP", f"-j{job_id}", "-oTimelimitRaw").stdout) == 2 * first
        auto.walltime("ingest", "--recent")
        assert State(auto.state.folder).store().jobs().set_index("job_id").limit_s[job_id] == 7200
        assert (
            f"raised from {first} min to {2 * first} min" in auto.walltime("explain", job_id).stdout
        )
    finally:
        auto.stop()
        auto.configure()


@pytest.mark.parametrize("way", ["off", "stop", "kill", "shadow"])
def test_the_whole_request_comes_back_whenever_the_service_stops(auto, way):
    slurm = auto.slurm
    started = running(auto)
    array = slurm.sbatch(*QUICK, AUTO, "--hold", "--array=1-3")
    auto.settle()
    with auto.frozen():  # so that the service has not seen this one, nor its new name
        unseen = slurm.sbatch("-Jquick", "-popen", AUTO, "--hold")
        slurm.run("scontrol", "update", f"JobId={unseen}", "JobName=other", user="sbxalice")
        assert minutes(auto, unseen) < 10
        if way == "kill":
            auto.process.kill()
    if way == "off":
        auto.walltime("off")
    if way == "shadow":
        auto.configure("shadow")
    else:
        auto.stop()
    wait_until(lambda: auto.limits(unseen) == {"UNLIMITED"}, seconds=20)
    wait_until(lambda: auto.limits(started) == auto.limits(array) == WHOLE, seconds=20)


def test_the_whole_request_comes_back_when_the_service_hangs(auto):
    job_id = running(auto)
    with auto.frozen():
        wait_until(lambda: auto.limits(job_id) == WHOLE, seconds=100)


def test_the_whole_request_comes_back_on_a_requeue(auto):
    job_id = running(auto)
    auto.slurm.run("scontrol", "requeue", job_id)
    wait_until(lambda: auto.limits(job_id) == WHOLE, seconds=20)


def test_a_limit_that_its_owner_has_set_since_stays(auto):
    job_id = running(auto)
    auto.slurm.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=3", user="sbxalice")
    auto.settle()
    auto.stop()
    assert minutes(auto, job_id) == 3


RESERVE = (
    "scontrol create reservation Reservation=work StartTime=now+90minutes Duration=60 Users=root "
    "Nodes=ALL Flags=MAINT,IGNORE_JOBS"
)
QOS = "sacctmgr -i modify qos normal set "


@pytest.mark.parametrize(
    ("do", "undo", "words"),
    [
        (f"{QOS}MaxWall=30", f"{QOS}MaxWall=-1", "MaxWall"),
        (f"{QOS}GrpTRESRunMins=cpu=30", f"{QOS}GrpTRESRunMins=cpu=-1", "GrpTRESRunMins"),
        (RESERVE, "scontrol delete Reservation=work", "reservation work"),
    ],
)
def test_it_shortens_only_where_the_whole_request_would_fit(auto, do, undo, words):
    waiting = auto.slurm.sbatch(*QUICK, AUTO, "--hold")
    assert minutes(auto, waiting) < 10
    with auto.slurm.changed(do, undo):
        auto.settle()
        job_id, said = auto.submit(*QUICK, AUTO, "--hold", "--wrap=true")
        assert (auto.limits(job_id), words in said) == (WHOLE, True)
        # Slurm does not hold a limit that we give back to MaxWall, so we do.
        assert auto.limits(waiting) == ({"30:00"} if words == "MaxWall" else WHOLE)


def test_a_job_moved_to_a_short_partition_is_not_raised_past_its_max_time(auto):
    slurm = auto.slurm
    create = "scontrol create PartitionName=short Nodes=ALL MaxTime=20"
    with slurm.changed(create, "scontrol update PartitionName=short Hidden=YES"):
        job_id = slurm.sbatch(*QUICK, AUTO, "--hold")
        slurm.run("scontrol", "update", f"JobId={job_id}", "Partition=short", user="sbxalice")
        auto.stop()
        assert minutes(auto, job_id) == 20


def test_it_says_what_it_did_to_srun_and_salloc_and_why_not_to_anyone(auto):
    def said(*command, **more):
        return auto.slurm.run(*command, user="sbxalice", **more).stderr

    for command in ("srun", "salloc"):
        assert "time limit set to" in said(command, *QUICK, AUTO, "true")
    test = "sbatch", "--test-only", AUTO
    assert "does not support a shorter one" in said(*test, "-Jslow", "-t120", "--wrap=true")
    script = "#!/bin/sh\n#SBATCH --signal=B:USR1@600\n"
    assert "acts on its time limit" in said(*test, *QUICK, input=script)
    auto.stop()
    assert "the service gave no answer" in said(*test, *QUICK, "--wrap=true")


@pytest.mark.parametrize("stage", ["shadow", "advise"])
def test_a_mistyped_wish_is_named(plugin, stage):
    plugin.configure(stage)
    job_id, said = plugin.submit(*QUICK, "--hold", "--comment=walltime=atuo,size:3", "--wrap=true")
    assert (plugin.limits(job_id), "unknown wish 'atuo';" in said) == (WHOLE, True)


def test_open_siblings_stop_it_within_a_loop(auto):
    with auto.frozen():  # a loop can be over before the next poll
        for _ in range(40):
            _, said = auto.submit(*QUICK, AUTO, "--hold", "--wrap=true")
    limits = auto.slurm.run("squeue", "-h", "-o%l").stdout.split()
    assert limits.count("2:00:00") == 35
    assert "like jobs are still waiting or running" in said
