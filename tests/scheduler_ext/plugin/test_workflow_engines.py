"""Workflows on a real Slurm: Snakemake itself, a login node, and WALLTIME_WISH."""

import os
import pwd
import shutil
import uuid
from pathlib import Path

import pytest
import yaml

import ingest
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.live_queue import as_job_table
from scheduler_ext.slurm.queue import CommandQueue
from scheduler_ext.slurm.site import read_site
from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import QUICK
from tests.slurm.cluster import require, wait_until

SNAKEMAKE = Path(__file__).parents[3] / ".venv/snakemake/bin/snakemake"
SNAKEFILE = """
rule all:
    input: expand(["{sample}.small", "{sample}.large"], sample=config["samples"].split("+"))

rule small:
    output: "{sample}.small"
    resources: runtime=120, mem_mb=4000
    shell: "if [ {wildcards.sample} = flaky ] && mkdir tried; then exit 1; fi; touch {output}"

rule large:
    output: "{sample}.large"
    resources: runtime=120, mem_mb=4000
    shell: "python -c 'import time; held = b\\"x\\" * 700_000_000; time.sleep(3)'; touch {output}"
"""
SLURM_EXECUTOR = (
    "--executor=slurm", "--jobs=8", "--seconds-between-status-checks=1",
    "--slurm-init-seconds-before-status-checks=2", "--default-resources", "slurm_partition=main",
    "slurm_account=root",
)  # fmt: skip


@pytest.fixture
def slurm(plugin, monkeypatch):
    """Unlike the usual fixture, this leaves the plugin installed."""
    monkeypatch.setenv("SLURM_CONF", plugin.env["SLURM_CONF"])
    return plugin.slurm


@pytest.fixture
def project(slurm):
    folder = slurm.work / f"project{uuid.uuid4().hex[:6]}"
    folder.mkdir()
    shutil.chown(folder, "sbxalice")
    return folder


def test_snakemake_is_learned_from_and_runs_to_the_end_with_our_profile(
    plugin, slurm, project, walltime
):
    require(SNAKEMAKE.exists(), "Snakemake: make .venv/snakemake/installed")
    (project / "Snakefile").write_text(SNAKEFILE)
    environment = {"HOME": str(project), "USER": "root"}
    environment["PATH"] = f"{project}:{SNAKEMAKE.parent}:{os.environ['PATH']}"
    environment["WALLTIME_WISH"] = "auto"
    # Within a job Snakemake drops SLURM_CONF, by which srun finds the sandbox.
    srun = f'SLURM_CONF={slurm.etc}/slurm.conf exec {shutil.which("srun")} "$@"'
    (project / "srun").write_text(f"#!/bin/sh\n{srun}\n")
    (project / "srun").chmod(0o755)

    def run(samples, *options):
        command = SNAKEMAKE, *options, *SLURM_EXECUTOR, "--config", f"samples={samples}"
        slurm.run("env", f"--chdir={project}", *command, env=environment)

    plugin.configure("advise")
    # As at many sites, the rule reaches accounting only in the submit line.
    with plugin.slurm_conf("AccountingStoreFlags=job_script"):
        run("liver+gut+skin")
        profile = walltime("workflow", "snakemake", f"--work-dir={project}").out
        (project / "walltime").mkdir()
        (project / "walltime/config.yaml").write_text(profile)
        run("flaky", "--workflow-profile=walltime")
        assert walltime("ingest", "--days=1").status == 0

    assert (project / "flaky.large").exists()
    assert set(yaml.safe_load(profile)["set-resources"]) == {"small", "large"}
    jobs = State().store().jobs()
    failed, retried = jobs[jobs.comment == "rule_small_wildcards_flaky"].itertuples()
    (large,) = jobs[jobs.comment == "rule_large_wildcards_flaky"].itertuples()
    assert (failed.state, retried.state, large.state) == ("FAILED", "COMPLETED", "COMPLETED")
    assert failed.limit_s < retried.limit_s < 900
    assert (retried.mem_mb, large.limit_s < 900) == (2 * failed.mem_mb, True)
    assert failed.mem_mb < large.peak_mem_mb < large.mem_mb < 1.6 * large.peak_mem_mb + 500


def test_a_login_node_shows_only_ones_own_steps_within_the_partitions_limits(
    slurm, project, walltime, monkeypatch, tmp_path
):
    options = "-t3", "--mem=100", f"--chdir={project}"
    for sample in "abc":
        job_id = slurm.sbatch(f"-Jnf-MAIN_ALIGN_({sample})", *options, command="sleep 2")
        slurm.wait_for_accounting(job_id)
    command = "workflow", "nextflow"
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam("sbxalice").pw_uid)
    shorter = "scontrol update PartitionName=main MaxTime=8"
    with slurm.changed(shorter, "scontrol update PartitionName=main MaxTime=2-0"):
        own = walltime(*command, f"--work-dir={project}").out
    assert "withName: 'MAIN[_:]ALIGN'" in own
    assert "time = { task.attempt == 1 ? 3.min : task.attempt == 2 ? 6.min : 8.min }" in own
    assert not (tmp_path / "state").exists()

    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam("sbxbob").pw_uid)
    assert "no Nextflow job of user 'sbxbob'" in walltime(*command).err
    assert "only root" in walltime(*command, "--user=sbxalice").err


@pytest.mark.parametrize("flags", ["job_comment", "job_script"])
def test_the_hook_the_queue_and_accounting_agree_on_the_rule(plugin, slurm, flags):
    plugin.configure()
    run_id = str(uuid.uuid4())
    comments = [f"rule_{rule}_wildcards_two words" for rule in ("sort", "align")]
    with plugin.slurm_conf(f"AccountingStoreFlags={flags}"):
        plugin.settle()
        jobs = [slurm.sbatch("--hold", "-J", run_id, "--comment", text) for text in comments]
        plugin.settle()
        queued = as_job_table(CommandQueue().jobs(), (), read_site()).set_index("job_id")
        slurm.run("scontrol", "release", ",".join(jobs))
        for job_id, rule in zip(jobs, ("sort", "align"), strict=True):
            slurm.wait_for_accounting(job_id)
            (accounted,) = ingest.Sacct().by_id([job_id], ingest.Tally())
            asked = DecisionLog(plugin.state).about(job_id)[0].request
            assert asked.comment == queued.comment[job_id] == accounted.comment[0]
            assert f"'{rule} (two)' of sbxalice" in plugin.walltime("explain", job_id).stdout


def test_the_variable_says_auto_as_the_comment_does(plugin):
    plugin.configure("advise")
    job_id, said = plugin.submit(*QUICK, "-H", "--wrap=true", env={"WALLTIME_WISH": "auto"})
    assert "time limit set to" in said
    assert plugin.limits(job_id) != {"2:00:00"}
    plugin.stop()
    assert plugin.limits(job_id) == {"2:00:00"}


def test_an_engine_is_told_nothing_of_a_wish_from_the_variable(plugin):
    plugin.configure("advise")
    options = *QUICK, "-H", "--wrap=python -m snakemake"
    job_id, said = plugin.submit(*options, env={"WALLTIME_WISH": "auto"})
    assert said == ""
    assert plugin.limits(job_id) != {"2:00:00"}


@pytest.mark.parametrize(
    ("comment", "wish", "added"),
    [
        ("rule_align", "off", " walltime=off"),
        ("", "OFF", "walltime=OFF"),
        ("walltime=off", "auto", ""),
        ("rule_align", "off; rm", ""),
        ("x" * 1020, "off", ""),  # Slurm would refuse the job
    ],
    ids=range(5),
)
def test_the_variable_reaches_the_comment_without_the_service(plugin, comment, wish, added):
    plugin.stop()
    options = "-H", f"--comment={comment}", "--wrap=true"
    job_id, said = plugin.submit(*options, env={"WALLTIME_WISH": wish})
    assert (plugin.slurm.field(job_id, "Comment"), said) == (comment + added, "")


def test_a_job_that_says_off_by_the_variable_gets_no_soft_limit(full):
    declined, _ = full.submit(*QUICK, "--wrap=true", env={"WALLTIME_WISH": "off"})
    usual, _ = full.submit(*QUICK, "--wrap=true")
    wait_until(lambda: full.time_min(usual) != {0})
    assert full.time_min(declined) == {0}
