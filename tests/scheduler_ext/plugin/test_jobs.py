"""`walltime jobs` on a login node, as a plain user, against a real Slurm."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.scheduler_ext.plugin.installation import QUICK
from tests.scheduler_ext.plugin.plain_user import run_as_user
from tests.slurm.cluster import wait_until

WATCH_IMPORTS = """
import atexit, sys
heavy = {"numba", "numpy", "pandas", "sqlalchemy", "scheduler_ext.config"}
atexit.register(lambda: heavy.isdisjoint(sys.modules) or print("slow start", file=sys.stderr))
"""


def jobs(plugin, *words, **variables):
    done = run_as_user(plugin.slurm, ["jobs", *words], ["jobs", "no-id"], WATCH_IMPORTS, variables)
    assert "slow start" not in done.stderr
    return done


def by_id(plugin, *words, **variables):
    done = jobs(plugin, "--json", *words, **variables)
    assert done.returncode == 0, done.stderr
    return {job["job_id"]: job for job in json.loads(done.stdout)["jobs"]}


def test_each_job_is_told_what_it_waits_for_or_when_it_ends(plugin):
    slurm = plugin.slurm
    plugin.configure()
    failed = slurm.sbatch(command="false")
    slurm.wait(failed, "FAILED")
    runs = slurm.occupy("-Jslow", "-t120", user="sbxalice")
    expected = {
        slurm.sbatch("-n32"): ("in_turn", "resources to come free"),
        slurm.sbatch("--hold"): ("once_released", "it is held"),
        slurm.sbatch(f"-dafterok:{runs}"): ("once_released", "depends on another job"),
        slurm.sbatch("--begin=now+2hours"): ("after_begin", "begin time"),
        slurm.sbatch("-t3-0"): ("never", "more time than its partition"),
    }
    doomed = slurm.sbatch(f"-dafterok:{failed}")
    expected[doomed] = "never", "did not end as required"
    wait_until(lambda: slurm.field(doomed, "Reason") == "DependencyNeverSatisfied")
    wait_until(lambda: "None" not in slurm.run("squeue", "-h", "-tPD", "-o%r").stdout)
    plugin.settle()

    found = by_id(plugin)
    for job_id, (starts, words) in expected.items():
        assert found[job_id]["starts"] == starts
        assert words in found[job_id]["why"]
    assert found[runs]["left_typical_s"] == pytest.approx(6500, abs=500)
    assert (found[failed]["phase"], found[failed]["state"]) == ("ended", "FAILED")
    assert re.search(rf"(?m)^{doomed} .* never .*`scancel {doomed}`", jobs(plugin).stdout)

    remedy = re.search(r"`(scontrol .*)`", found[doomed]["remedy"])[1]
    slurm.run(*remedy.split(), user="sbxalice")
    wait_until(lambda: not slurm.field(doomed, "Reason").startswith("Dependency"))


def test_arrays_and_heterogeneous_jobs_are_found_by_any_of_their_ids(plugin):
    array = plugin.slurm.sbatch("--hold", "--array=1-900")
    parts = plugin.slurm.sbatch("--hold", "-n1", ":", "-n2")
    plugin.settle()
    (line,) = re.findall(rf"(?m)^{array}_.*", jobs(plugin).stdout)
    assert "900 waiting" in line
    assert [*by_id(plugin, f"{array}_[1-5]")] == [array]
    assert [*by_id(plugin, f"{array}_3.batch")] == [f"{array}_3"]
    assert sorted(by_id(plugin, parts)) == [f"{parts}+0", f"{parts}+1"]
    assert by_id(plugin, f"{parts}+1")[f"{parts}+1"]["cpus"] == 2


def test_a_remedy_works_in_a_shell_and_spares_the_other_tasks(plugin):
    slurm = plugin.slurm
    failed = slurm.sbatch(command="false")
    slurm.wait(failed, "FAILED")
    array = slurm.sbatch("--begin=now+2hours", "--array=1-6")
    parts = slurm.sbatch(f"-dafterok:{failed}", "-n1", ":", "-n2")

    def listed(job_id, form):
        return slurm.run("squeue", "-h", "-r", f"-j{job_id}", f"-o{form}").stdout.split()

    def follow_remedy(job_id, command, stuck_tasks):
        wait_until(lambda: listed(job_id, "%r").count("DependencyNeverSatisfied") >= stuck_tasks)
        plugin.settle()
        line = re.search(rf"`({command} .*?)`", jobs(plugin, job_id).stdout)[1]
        slurm.run("sh", "-c", line, user="sbxalice")

    doom = "scontrol", "update", f"JobId={array}_[2-3,5]", f"Dependency=afterok:{failed}"
    slurm.run(*doom, "StartTime=now")
    follow_remedy(array, "scancel", stuck_tasks=3)
    wait_until(lambda: sorted(listed(array, "%K")) == ["1", "4", "6"])
    follow_remedy(parts, "scancel", stuck_tasks=1)
    wait_until(lambda: not listed(parts, "%i"))
    assert listed(array, "%T") == ["PENDING"] * 3


def test_one_job_is_shown_with_what_walltime_did_to_it(plugin):
    plugin.configure("advise")
    job_id, _ = plugin.submit(*QUICK, "--hold", "--comment=walltime=auto", "--wrap=true")
    plugin.settle()
    shown = jobs(plugin, job_id, TZ="UTC").stdout
    assert "Asks for       2 h" in shown
    assert "is raised as needed" in shown
    explained = plugin.walltime("explain", job_id).stdout
    assert re.search(r"limit set to \d+ min", explained)[0] in shown
    hours = [
        int(re.search(r"(\d\d):\d\d:\d\d  at submit", text)[1])
        for text in (shown, jobs(plugin, job_id, TZ="JST-9").stdout)
    ]
    assert (hours[1] - hours[0]) % 24 == 9


def test_nothing_is_shown_of_another_users_jobs(plugin):
    others = plugin.slurm.sbatch("--hold", "-Jsecret", user="sbxbob")
    plugin.settle()
    assert "secret" not in jobs(plugin, "--json", USER="sbxbob", LOGNAME="sbxbob").stdout
    with plugin.frozen():
        theirs, nobodys = (jobs(plugin, job_id) for job_id in (others, 777_777))
    assert (theirs.returncode, theirs.stdout) == (nobodys.returncode, nobodys.stdout) == (1, "")
    assert theirs.stderr.replace(f"job {others}", "job 777777") == nobodys.stderr
    assert "only root may ask" in jobs(plugin, "--user=sbxbob").stderr
    as_root = json.loads(plugin.walltime("jobs", others, "--user=sbxbob", "--json").stdout)
    assert (as_root["source"], as_root["jobs"][0]["name"]) == ("service", "secret")


def test_it_takes_one_call_of_sbatch_and_leaves_no_trace(plugin):
    calls = plugin.slurm.work / "calls"
    (tools := plugin.slurm.work / "tools").mkdir(mode=0o755)
    (tools / "sbatch").write_text(f'#!/bin/sh\necho $1 >>{calls}\n{shutil.which("sbatch")} "$@"\n')
    (tools / "sbatch").chmod(0o755)
    assert jobs(plugin, PATH=str(tools)).returncode == 0
    plugin.settle()
    assert calls.read_text() == "--test-only\n"
    assert plugin.slurm.run("squeue", "-h").stdout == ""
    with closing(sqlite3.connect(plugin.state.folder / "decisions.sqlite")) as log:
        assert not log.execute("SELECT 1 FROM answers WHERE name = 'walltime-jobs'").fetchall()


@pytest.mark.parametrize(
    "variables",
    [
        {"SBATCH_PARTITION": "mian", "SBATCH_ACCOUNT": "lba", "SBATCH_QOS": "hihg"},
        {"SBATCH_TIMELIMIT": "never", "SBATCH_CLUSTERS": "north", "SBATCH_GRES": "gpu:x"},
        {"SLURM_CLUSTERS": "north", "WALLTIME_WISH": "auto", "WALLTIME_ADVICE": "off"},
    ],
)
def test_the_users_variables_do_not_get_in_the_way(plugin, variables):
    job_id = plugin.slurm.sbatch("--hold", "-J%s%n\x1b[2J")
    plugin.settle()
    assert by_id(plugin, **variables)[job_id]["name"] == "%s%n\x1b[2J"


@pytest.mark.parametrize(
    "change",
    [
        "scontrol update PartitionName=main Default={NO|YES}",
        "sacctmgr -i modify user sbxalice set MaxSubmitJobs={1|-1}",
    ],
)
def test_it_works_although_slurm_would_refuse_any_job(plugin, change):
    slurm = plugin.slurm
    job_id = slurm.sbatch("--hold")
    do, undo = (re.sub(r"\{(.*)\|(.*)\}", side, change) for side in (r"\1", r"\2"))
    with slurm.changed(do, undo):
        refused = "sbatch", "--test-only", "--wrap=true"
        wait_until(lambda: slurm.run(*refused, user="sbxalice", check=False).returncode)
        plugin.settle()
        assert job_id in by_id(plugin)


def test_with_the_service_stopped_only_those_who_can_read_the_store_get_an_answer(plugin):
    plugin.stop()
    done = jobs(plugin)
    assert done.returncode == 1
    assert "tell your administrator" in done.stderr
    as_root = plugin.walltime("jobs", "--user=sbxalice")
    assert "as of the store's last news" in as_root.stdout
    assert "service did not answer" in as_root.stderr
