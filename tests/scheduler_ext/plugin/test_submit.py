"""What users see at submit, and what happens to their jobs, on real Slurm."""

import json
import re
import sqlite3
import time
from contextlib import closing, suppress

import numpy as np
import pytest

from ingest import Request
from ingest.history.keys import encode_jobs, encode_request
from scheduler_ext.journal.decisions import SUBMIT_SLACK_S
from scheduler_ext.live_queue import as_job_table
from scheduler_ext.slurm.queue import CommandQueue
from scheduler_ext.slurm.site import read_site
from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import UNDER_TEN_MINUTES
from tests.slurm.cluster import wait_until

QUICK = ("--hold", "-Jquick", "-t120")


def test_in_shadow_a_job_is_logged_and_nothing_else(plugin):
    plugin.configure("shadow")
    job_id, said = plugin.submit(*QUICK, "--comment=walltime=auto", "--wrap=true")
    plugin.settle()
    assert plugin.slurm.field(job_id, "TimeLimit") == "2:00:00"
    assert "only watches this partition, and would have set its limit to" in said
    assert plugin.submit(*QUICK, "--wrap=true")[1] == ""
    assert plugin.time_min(job_id) == {0}
    story = plugin.walltime("explain", job_id).stdout
    assert "asked for 120 min" in story
    assert "would have set its limit to" in story
    assert "stage shadow: logged only" in story


def test_advice_comes_once_a_day_and_only_to_those_who_can_use_it(plugin):
    plugin.configure("advise", advice={"quiet_users": ["sbxbob"]})
    for options, more in [
        (("--hold", "-Jslow", "-t120"), {}),
        (("--hold", "-Jsecret", "-t120"), {"user": "sbxbob"}),
        ((*QUICK, "--comment=walltime=off"), {}),
        (QUICK, {"env": {"WALLTIME_ADVICE": "off"}}),
    ]:
        assert plugin.submit(*options, "--wrap=true", **more)[1] == ""
    assert plugin.submit(*QUICK, "--wrap=python -m snakemake")[1] == ""
    assert "walltime" not in plugin.slurm.run("srun", *QUICK[1:], "true", user="sbxalice").stderr

    plugin.slurm.clear_queue()
    plugin.configure("advise")
    time.sleep(1 + SUBMIT_SLACK_S)  # or the answer to a like job that no poll saw would fit too
    job_id, said = plugin.submit(*QUICK, "--wrap=true")
    assert f"walltime: {UNDER_TEN_MINUTES}" in said
    assert len(said.splitlines()) <= 4
    assert plugin.slurm.field(job_id, "TimeLimit") == "2:00:00"
    assert plugin.submit(*QUICK, "--wrap=true")[1] == ""
    plugin.stop()
    plugin.start()
    plugin.settle()
    assert plugin.submit(*QUICK, "--wrap=true")[1] == ""
    assert (
        json.loads(plugin.walltime("explain", job_id, "--json").stdout)["submit"]["outcome"]
        == "advised"
    )


@pytest.mark.parametrize("option", ["--mem", "--mem-per-cpu"])
def test_memory_is_advised_as_the_job_spells_it(plugin, option):
    plugin.configure("advise")
    _, said = plugin.submit(*QUICK, f"{option}=900", "--comment=walltime=explain", "--wrap=true")
    assert f"#SBATCH {option}=100M" in said
    assert "in place of your 900M" in said


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--nice=0", "As written, it will probably wait under 1 min."),
        ("--hold", "Once it is released"),
        ("--dependency=singleton", "Once it is released"),
        ("--begin=now+1hour", "Once it is released"),
    ],
)
def test_a_job_is_told_its_wait_or_its_wait_once_it_is_released(plugin, option, words):
    plugin.configure("advise")
    asking = "--test-only", "--comment=walltime=explain", "--wrap=true"
    said = plugin.slurm.run("sbatch", *QUICK[1:], option, *asking, user="sbxalice").stderr
    assert "Typical wait" in said
    assert words in said


def stored(plugin):
    """The sandbox's own jobs, which the service's history leaves out."""
    plugin.configure("advise", cluster="sandbox")
    plugin.walltime("ingest", "--recent")
    jobs = State(plugin.state.folder).store().jobs()
    plugin.configure("advise")
    return jobs


def test_the_hook_the_queue_and_accounting_give_the_same_features(plugin, monkeypatch):
    plugin.configure("shadow")
    slurm = plugin.slurm
    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    (slurm.work / "bare.sh").write_text("#!/bin/sh\n")
    blocker = slurm.occupy("-n32")
    batches = {
        "bare.sh": ("bare.sh",),
        "array": ("-Jarray", "--array=1-5:2", "bare.sh"),
        "sized": ("-Jsized", "-t5", "-N2", "-n4", "-c2", "--mem=1G", "bare.sh"),
        "by-cpu": ("-Jby-cpu", "-n3", "--mem-per-cpu=300", "--comment=walltime=size:42", "bare.sh"),
        "by-node": ("-Jby-node", "-N2", "--ntasks-per-node=3", "-Alab", "-D/tmp", "bare.sh"),
        "no-limit": ("-Jno-limit", "-popen", "bare.sh"),
        "a`b?": ('-Ja"b\udcff', "bare.sh"),
    }
    ids = [plugin.submit(*options)[0] for options in batches.values()]
    queue = [job for job in CommandQueue().jobs() if job.waiting]
    queued = as_job_table(queue, queue, read_site())
    slurm.run("scancel", blocker)
    slurm.run("srun", "/bin/true", user="sbxalice")
    slurm.run("salloc", "-n2", "/bin/echo", user="sbxalice")
    for job_id in {
        *ids,
        *slurm.run("squeue", "-h", "-tall", "-ntrue,interactive", "-o%i").stdout.split(),
    }:
        slurm.wait_for_accounting(job_id)
    plugin.settle()
    accounted = stored(plugin)

    with closing(sqlite3.connect(plugin.state.folder / "decisions.sqlite")) as log:
        asked = dict(log.execute("SELECT name, request FROM answers ORDER BY at"))
    for name in (*batches, "true", "interactive"):
        # The hook cannot see the default QOS. The history takes it from the user's last job.
        request = Request(**json.loads(asked[name]) | {"qos": "normal"})
        for jobs in (accounted, queued) if name in batches else (accounted,):
            job = jobs[jobs.name == name].tail(1)
            np.testing.assert_equal(
                encode_jobs(job), encode_request(request), f"{job.to_dict('records')}\n{request}"
            )


@pytest.mark.parametrize(
    "text", ['it\'s "so"', "two\nlines", "%s%n%d", "\udcff\udcfe", "]]..os.exit()..[[", "é" * 500]
)
def test_odd_names_and_comments_pass_through(plugin, text):
    options = "--hold", "-t120", f"--job-name={text}", "--wrap=true"
    job_id, said = plugin.submit(*options, f"--comment={text} walltime=explain")
    assert "walltime: #SBATCH --time=" in said
    assert plugin.slurm.field(job_id, "Name") == text
    assert plugin.slurm.field(job_id, "TimeLimit") == "2:00:00"
    plugin.settle()
    assert "at submit, explained" in plugin.walltime("explain", job_id).stdout


def test_a_script_of_4_mb_passes_through(plugin):
    plugin.configure()
    script = "#!/bin/sh\n" + "# \udcff %s\n" * (4_190_000 // 7)
    job_id, said = plugin.submit(*QUICK, "--comment=walltime=explain", input=script)
    assert UNDER_TEN_MINUTES in said
    assert plugin.slurm.run("scontrol", "write", "batch_script", job_id, "-").stdout == script


def test_suggest_asks_through_sbatch_and_submits_nothing(plugin, tmp_path):
    plugin.configure("shadow")
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH -J quick -t 2:00:00 --comment=mine\n")
    login_node = "suggest", "--state", tmp_path / "none", "--user", "sbxalice"
    lines = plugin.walltime(*login_node, script).stdout.splitlines()
    assert lines[0].startswith(UNDER_TEN_MINUTES)
    piped = plugin.walltime(*login_node, "--json", "-Q", "-", input=script.read_text()).stdout
    assert json.loads(piped)["suggested_s"] < 600
    assert "should not need" not in plugin.walltime(*login_node, "-Jslow", "-t120").stdout
    refused = plugin.walltime(*login_node, "-pnone", script, check=False)
    assert (refused.returncode, "invalid partition" in refused.stderr) == (1, True)
    assert plugin.slurm.run("squeue", "-h").stdout == ""
    assert not (tmp_path / "none").exists()


def test_no_user_is_shown_anothers_jobs(plugin):
    def explained(user, *options):
        question = "--test-only", "--comment=walltime=explain", "-Jsecret", "--wrap=true"
        return plugin.slurm.run("sbatch", *question, *options, user=user, check=False).stderr

    assert "secret" in explained("sbxbob")
    assert "no run of this script has ended" in explained("sbxalice")
    assert "secret" not in explained("sbxalice")
    assert "secret" not in explained("sbxalice", "--uid=sbxbob")
    for path in (plugin.state.folder, *plugin.state.folder.rglob("*")):
        with suppress(FileNotFoundError):  # the service's drafts come and go
            assert not path.stat().st_mode & 0o077, path


def test_the_service_takes_in_ended_jobs_by_itself(plugin):
    plugin.configure(service={"ingest_seconds": 2}, cluster="sandbox")
    job_id = plugin.slurm.sbatch("-Jfresh", command="sleep 2")
    question = "sbatch", "--test-only", "--comment=walltime=explain", "-Jfresh", "--wrap=true"
    listed = re.compile(rf" {job_id} +fresh .* COMPLETED")
    wait_until(lambda: listed.search(plugin.slurm.run(*question, user="sbxalice").stderr), 300)
    plugin.configure()


def test_the_hook_is_counted_in_the_metrics(plugin):
    names = 'decisions_total{kind="explained"}', "hook_latency_seconds_count"
    for _ in range(2):
        plugin.settle()
    before = [plugin.metric(name) for name in names]
    for _ in range(3):
        plugin.submit(*QUICK, "--comment=walltime=explain", "--wrap=true")
    wait_until(lambda: plugin.metric(names[0]) == before[0] + 3)
    assert plugin.metric(names[1]) >= before[1] + 2
    assert 0 < plugin.metric("model_age_seconds") < 86_400
    assert plugin.metric("promised_risk") == 0.05
