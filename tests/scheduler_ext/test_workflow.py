"""Workflows' steps through the commands, from a synthetic sacct export."""

import json
import re
import subprocess
import sys
import time
import uuid

import numpy as np
import pandas as pd
import pytest
import yaml

import ingest

# Each step's seconds and MB. Both ask for 8 hours and 32 GB.
NEEDS = {"pass1": (20, 260), "pass2": (3 * 3600, 11 * 1024)}
OWNERS = {"snakemake": "ann", "nextflow": "bo", "wrap": "cy"}
UNSEEN_RUN_ID = "3f2b8c1e-7a45-4d09-9e63-b1c5d8a07f24"
# The hour of the day is a feature, so only a fixed hour trains the same forest in every run.
END = time.time() // 86_400 * 86_400


def labels(engine, step, sample, run_id):
    if engine == "snakemake":
        comment = f"rule_{step}_wildcards_{sample}"
        return {"name": run_id, "comment": comment, "work_dir": "/data/study"}
    if engine == "nextflow":
        return {"name": f"nf-MAIN_{step}_({sample})", "work_dir": f"/data/study/work/{sample}"}
    return {"name": "wrap", "work_dir": f"/data/{step}"}


def workflow_jobs(runs=8, samples=6):
    """New samples in every run, and the steps in shuffled order."""
    random, rows = np.random.default_rng(0), []
    for engine, user in OWNERS.items():
        for run in range(runs):
            run_id = str(uuid.UUID(bytes=random.bytes(16)))
            names = ["".join(random.choice(list("ghjkmnpqrstvwxyz"), 6)) for _ in range(samples)]
            tasks = random.permutation([(step, name) for step in NEEDS for name in names])
            for place, (step, sample) in enumerate(tasks):
                elapsed_s, peak_mb = (np.array(NEEDS[step]) * random.uniform(0.9, 1, 2)).round()
                start = END - (runs - run) * 3 * 86_400 + place
                rows.append(
                    labels(engine, step, sample, run_id)
                    | {"user": user, "submit": start, "start": start, "end": start + elapsed_s}
                    | {"elapsed_s": elapsed_s, "peak_mem_mb": peak_mb, "job_id": str(len(rows) + 1)}
                )
    shared = {"cluster": "synthetic", "account": "lab", "partition": "main", "state": "COMPLETED"}
    shared |= {"limit_s": 8 * 3600, "mem_mb": 32 * 1024, "cpus": 1, "nodes": 1}
    return ingest.job_table(pd.DataFrame(rows).assign(**shared))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflows")
    jobs = pd.concat([ingest.synthetic_jobs(3000, 30, end=END), workflow_jobs()])
    ingest.write_sacct(ingest.job_table(jobs), folder / "jobs.psv")
    for words in (("ingest", folder / "jobs.psv"), ("train",)):
        command = sys.executable, "-m", "scheduler_ext", "--state", folder, *words
        subprocess.run(command, check=True, capture_output=True)
    return folder


def assert_fits(step, time_s, memory_mb):
    peak_s, peak_mb = NEEDS[step]
    assert peak_s < time_s <= 1.6 * peak_s + 900
    assert peak_mb < memory_mb <= 1.6 * peak_mb + 500


def snakemakes_attempts(profile, rule):
    """(seconds, MB) for attempts 1 to 4, as Snakemake evaluates them."""
    resources = yaml.safe_load(profile)["set-resources"][rule]
    return [
        (60 * eval(resources["runtime"], variables), eval(resources["mem_mb"], variables))
        for variables in ({"attempt": attempt} for attempt in range(1, 5))
    ]


def nextflows_attempts(configuration, process):
    """The same. Nextflow matches a selector against the whole of a process's full name."""
    blocks = re.findall(r"withName: '(.*)' \{\n((?: {8}.*\n)+)    \}", configuration)
    (block,) = [block for selector, block in blocks if re.fullmatch(selector, process)]
    assert "errorStrategy = 'retry'\n        maxRetries = 2" in block
    choice = r"\{ task.attempt == 1 \? (\d+).%s : task.attempt == 2 \? (\d+).%s : (\d+).%s \}"
    minutes = re.search("time = " + choice % (("min",) * 3), block).groups()
    sizes = re.search("memory = " + choice % (("MB",) * 3), block).groups()
    return [(60 * int(minutes[place]), int(sizes[place])) for place in (0, 1, 2, 2)]


@pytest.mark.parametrize("step", NEEDS)
@pytest.mark.parametrize("engine", OWNERS)
def test_suggest_advises_a_new_sample_by_its_step(walltime, trained, engine, step):
    job = labels(engine, step, "unseen", UNSEEN_RUN_ID)
    options = f"-J{job['name']}", f"-D{job['work_dir']}", f"--comment={job.get('comment', '')}"
    asked = "--time=8:00:00", "--mem=32G", "--wrap=true", "--user", OWNERS[engine]
    found = json.loads(walltime("suggest", "--state", trained, "--json", *options, *asked).out)
    assert_fits(step, found["suggested_s"], found["suggested_mem_mb"])
    assert engine == "wrap" or all(f"{step} (" in job["name"] for job in found["similar"])


@pytest.mark.parametrize(
    ("folder", "reason"), [("/data/new", "in this folder"), ("/home/cy", "give it a --job-name")]
)
def test_a_job_without_a_name_is_not_advised_by_other_folders(walltime, trained, folder, reason):
    asked = "--time=8:00:00", "--mem=32G", "--wrap=true", "--user=cy", f"-D{folder}"
    found = json.loads(walltime("suggest", "--state", trained, "--json", *asked).out)
    assert (found["verdict"], found["suggested_s"]) == ("thin_history", 8 * 3600)
    assert (found["suggested_mem_mb"], found["similar"]) == (None, [])
    assert reason in found["reason"]


@pytest.mark.parametrize("step", NEEDS)
@pytest.mark.parametrize("engine", ["snakemake", "nextflow"])
def test_the_first_attempt_is_tight_and_the_last_has_the_old_request(
    walltime, trained, engine, step
):
    text = walltime("workflow", engine, "--state", trained, "--user", OWNERS[engine]).out
    if engine == "snakemake":
        attempts = snakemakes_attempts(text, step)
        assert yaml.safe_load(text)["retries"] == 2
    else:
        attempts = nextflows_attempts(text, f"MAIN:{step}")
    assert_fits(step, *attempts[0])
    assert (np.diff(attempts[:3], axis=0) > 0).all()
    assert attempts[2] == attempts[3] == (8 * 3600, 32 * 1024)
    assert "48 completed runs" in text


@pytest.mark.parametrize("engine", ["snakemake", "nextflow"])
def test_the_digest_gives_a_step_what_workflow_does(walltime, trained, engine):
    whole = walltime("workflow", engine, "--state", trained, "--user", OWNERS[engine]).out
    digest = walltime("digest", "--state", trained, "--user", OWNERS[engine], "--days", 90).out
    assert "#SBATCH" not in digest
    blocks = re.findall(r"(?ms)^(?:retries: |process {).*?\n\n", digest)
    assert len(blocks) == len(NEEDS)
    for step in NEEDS:
        (block,) = [block for block in blocks if step in block]
        if engine == "snakemake":
            assert snakemakes_attempts(block, step) == snakemakes_attempts(whole, step)
        else:
            name = f"MAIN:{step}"
            assert nextflows_attempts(block, name) == nextflows_attempts(whole, name)


def stored(walltime, tmp_path, jobs):
    ingest.write_sacct(ingest.job_table(jobs), tmp_path / "jobs.psv")
    assert walltime("ingest", "jobs.psv").status == 0


def test_work_dir_picks_one_project(walltime, tmp_path):
    jobs = workflow_jobs().query("user == 'ann'")
    other = jobs.assign(job_id="9" + jobs.job_id, work_dir="/data/study2", peak_mem_mb=20_000)
    stored(walltime, tmp_path, pd.concat([jobs, other]))
    command = "workflow", "snakemake", "--user=ann"
    assert "2 folders" in walltime(*command).out
    assert snakemakes_attempts(walltime(*command).out, "pass1")[0][1] > 20_000
    one = walltime(*command, "--work-dir=/data/study/").out
    assert_fits("pass1", *snakemakes_attempts(one, "pass1")[0])
    assert "The last one ran in '/data/study" in walltime(*command, "--work-dir=/data/stud").err


def test_what_accounting_does_not_show_is_left_as_it_is(walltime, tmp_path):
    jobs = workflow_jobs().query("user == 'ann'").assign(peak_mem_mb=np.nan)
    rare = jobs.comment.str.contains("pass2")
    stored(walltime, tmp_path, pd.concat([jobs[~rare], jobs[rare].tail(2)]))
    text = walltime("workflow", "snakemake", "--user=ann").out
    assert {rule: [*found] for rule, found in yaml.safe_load(text)["set-resources"].items()} == {
        "pass1": ["runtime"]
    }
    assert "pass2 is left as it is: 2 of its runs completed" in text


def test_a_rules_name_stays_text(walltime, tmp_path):
    jobs = workflow_jobs().query("user == 'ann'")
    comments = np.resize(["rule_no", "rule_a:{b}#", "rule_größe"], len(jobs))
    stored(walltime, tmp_path, jobs.assign(comment=comments))
    profile = yaml.safe_load(walltime("workflow", "snakemake", "--user=ann").out)
    assert set(profile["set-resources"]) == {"no", "größe"}


def test_a_user_without_such_jobs_is_told_so(walltime, trained):
    outcome = walltime("workflow", "nextflow", "--state", trained, "--user=ann")
    assert (outcome.status, outcome.out) == (1, "")
    assert "no Nextflow job of user 'ann'" in outcome.err


def test_a_nextflow_task_that_stops_itself_before_its_limit_has_timed_out(walltime, tmp_path):
    jobs = workflow_jobs().query("user == 'bo'")
    stopped = jobs.index[jobs.name.str.contains("pass2")][:2]
    jobs.loc[stopped, ["state", "elapsed_s"]] = "FAILED", 8 * 3600 - 40
    stored(walltime, tmp_path, jobs.assign(end=jobs.start + jobs.elapsed_s))
    text = walltime("workflow", "nextflow", "--user=bo").out
    assert "Timed out: 2." in text
    assert "Check that your partition allows" in text
    assert nextflows_attempts(text, "MAIN:pass2")[1][0] > 8 * 3600


def test_a_selector_is_left_out_if_it_would_catch_a_process_with_too_few_runs(walltime, tmp_path):
    jobs = workflow_jobs().query("user == 'bo'").assign(name="nf-ALIGN_(a)")
    jobs.loc[jobs.index[0], "name"] = "nf-WGS_ALIGN_(a)"
    stored(walltime, tmp_path, jobs)
    text = walltime("workflow", "nextflow", "--user=bo").out
    assert "withName" not in text
    assert "ALIGN is left as it is: its resources could also be given to WGS_ALIGN" in text


def test_one_of_two_clusters_must_be_picked(walltime, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    jobs = workflow_jobs().query("user == 'ann'")
    stored(walltime, tmp_path, pd.concat([jobs, jobs.assign(cluster="south")]))
    command = "workflow", "snakemake", "--user=ann"
    assert "--cluster-name" in walltime(*command).err
    assert "96 jobs on 'south'" in walltime(*command, "--cluster-name=south").out


def test_the_command_loads_no_kernel_since_a_login_node_may_have_nowhere_to_cache_one(trained):
    command = "-m", "scheduler_ext", "workflow", "snakemake", "--user=ann", f"--state={trained}"
    done = subprocess.run(
        [sys.executable, "-Ximporttime", *command], capture_output=True, text=True
    )
    assert "set-resources" in done.stdout
    assert " numba\n" not in done.stderr
