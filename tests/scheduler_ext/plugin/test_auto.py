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
    notice_s = 1.5 * first * 60  # more than the first limit, and less than the next
    poll_s = (notice_s - 150) / 2
    auto.configure("advise", service={"poll_seconds": poll_s}, cluster="sandbox", wait=False)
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
    lower = minutes(auto, job_id) - 1
    auto.slurm.run("scontrol", "update", f"JobId={job_id}", f"TimeLimit={lower}", user="sbxalice")
    auto.settle()
    auto.stop()
    assert minutes(auto, job_id) == lower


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
        assert auto.limits(waiting) == WHOLE
        auto.slurm.run("scontrol", "release", waiting)
        reason = {"MaxWall": "QOSMaxWall", "GrpTRESRunMins": "QOSGrp"}.get(words, "ReqNodeNotAvail")
        wait_until(lambda: auto.slurm.field(waiting, "Reason").startswith(reason), seconds=40)
        auto.slurm.clear_queue()


@pytest.fixture
def move(auto):
    """Moves a held job to a partition of 20 minutes, and releases it, as its owner."""

    def move(job_id):
        for command in (("update", f"JobId={job_id}", "Partition=short"), ("release", job_id)):
            auto.slurm.run("scontrol", *command, user="sbxalice")

    with auto.slurm_conf("PartitionName=short Nodes=ALL MaxTime=20"):
        auto.settle()
        yield move
        auto.slurm.clear_queue()


@pytest.mark.parametrize("moved", ["before", "after"])
def test_a_request_that_was_given_back_does_not_pass_a_max_time(auto, move, moved):
    job_id = auto.slurm.sbatch(*QUICK, AUTO, "--hold")
    auto.settle()
    if moved == "before":
        auto.slurm.run("scontrol", "update", f"JobId={job_id}", "Partition=short")
    auto.stop()
    move(job_id)
    wait_until(lambda: auto.slurm.field(job_id, "Reason") == "PartitionTimeLimit", seconds=20)
    assert auto.limits(job_id) == WHOLE


def test_a_job_that_was_moved_and_started_unseen_is_raised_to_that_max_time_only(auto, move):
    job_id = auto.slurm.sbatch(*QUICK, AUTO, "--hold", command="sleep 900")
    with auto.frozen():
        move(job_id)
        auto.slurm.wait(job_id, "RUNNING")
    auto.stop()
    assert minutes(auto, job_id) == 20


def test_a_job_with_a_signal_on_its_command_line_gets_its_whole_request_back(auto):
    job_id, said = auto.submit(*QUICK, AUTO, "--hold", "--signal=USR1@600", "--wrap=true")
    assert "time limit set" in said  # the hook cannot see the option
    wait_until(lambda: auto.limits(job_id) == WHOLE, seconds=60)
    variable = {"SBATCH_SIGNAL": "USR1@600"}
    assert "acts on its time limit" in auto.submit(*QUICK, AUTO, "--wrap=true", env=variable)[1]


def test_it_says_what_it_did_to_srun_and_salloc_and_why_not_to_anyone(auto):
    def said(*command, **more):
        return auto.slurm.run(*command, user="sbxalice", **more).stderr

    for command in ("srun", "salloc"):
        assert "time limit set to" in said(command, *QUICK, AUTO, "true")
    test = "sbatch", "--test-only", AUTO
    assert "left the time limit as it is: " in said(*test, "-Jslow", "-t120", "--wrap=true")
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
