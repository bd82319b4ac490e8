"""A figure that accounting cannot have measured is missing, and a true one is kept."""

import json
from math import nan

import pytest

import ingest
from ingest import Added, Store, spellings
from tests.ingest.exports import CASES, JOB, T0, export, recorded

HOUR_S = 3600
START = T0 + 10
# An hour on 8 CPUs of each of 4 nodes.
SPREAD = JOB | {"ReqCPUS": 32, "NNodes": 4, "End": START + HOUR_S}
SINGLE = SPREAD | {"ReqCPUS": 4, "NNodes": 1}
USAGE = ["cpu_s", "peak_mem_mb"]


def step(name, cpu_s, rss="1G", nodes=1, start_s=0, end_s=HOUR_S, **more):
    times = {"Start": START + start_s, "End": START + end_s}
    size = {"NNodes": nodes, "NTasks": nodes, "ReqCPUS": 8 * nodes}
    return {"JobID": f"1.{name}", "TotalCPU": cpu_s, "MaxRSS": rss} | times | size | more


BUSY_SCRIPT = step("batch", 28_000)
IDLE_SCRIPT = step("batch", 1, "4M")
IDLE_EXTERN = step("extern", "00:00.004", "1M", nodes=4)
HOSTNAME = step("0", "00:00.020", "2M", nodes=4, end_s=1)
SEEN_IN_PART = {
    "launched by ssh": [BUSY_SCRIPT],
    "an extern step that holds nothing": [BUSY_SCRIPT, IDLE_EXTERN],
    "an extern step that holds one node's work": [IDLE_SCRIPT, step("extern", 28_000, nodes=4)],
    "steps whose names sacct cut off": [step("+", 28_000), step("+", 0, "1M", nodes=4)],
    "srun hostname": [BUSY_SCRIPT, IDLE_EXTERN, HOSTNAME],
    "srun hostname from an idle script": [IDLE_SCRIPT, HOSTNAME],
    "files staged for a minute": [BUSY_SCRIPT, step("0", 200, nodes=4, end_s=60)],
    "a monitor on each node": [BUSY_SCRIPT, step("0", 20, "9M", nodes=4)],
    "a step without figures": [IDLE_SCRIPT, step("0", 0, "", nodes=4)],
    "a step on half the nodes": [IDLE_SCRIPT, HOSTNAME, step("1", 56_000, nodes=2)],
    "many steps on one node": [step(n, 3000, NodeList="n1") for n in range(8)],
}
SEEN_WHOLE = {
    "srun": [IDLE_SCRIPT, IDLE_EXTERN, step("0", 100_000, nodes=4)],
    "srun of idle tasks": [IDLE_SCRIPT, step("0", "00:00.300", nodes=4)],
    "mpirun, with a step on the other nodes": [BUSY_SCRIPT, step("0", 84_000, nodes=3)],
    "ssh under pam_slurm_adopt": [BUSY_SCRIPT, step("extern", 84_000, nodes=4)],
    "srun after a serial part": [step("batch", 3000), step("0", 19_000, nodes=4, start_s=3000)],
    "a step on each node": [step(n, 28_000, NodeList=f"n{n}") for n in range(4)],
    "many short steps": [
        step(n, 1900, nodes=4, start_s=60 * n, end_s=60 * n + 60, NodeList="n[1-4]")
        for n in range(60)
    ],
}


def usage(reading):
    assert not reading.set_aside
    return reading.jobs.loc[0, USAGE].tolist()


def approx(*values):
    return pytest.approx(list(values), nan_ok=True)


@pytest.mark.parametrize("kind", SEEN_IN_PART)
def test_usage_from_some_nodes_only_is_missing(read, kind):
    assert usage(read(export({}, *SEEN_IN_PART[kind], base=SPREAD))) == approx(nan, nan)


@pytest.mark.parametrize("kind", SEEN_WHOLE)
def test_usage_from_steps_that_did_the_work_on_every_node_is_kept(read, kind):
    steps = SEEN_WHOLE[kind]
    cpu_s, peak_mb = usage(read(export({}, *steps, base=SPREAD)))
    assert cpu_s == pytest.approx(sum(spellings.duration_s(str(s["TotalCPU"])) for s in steps))
    assert peak_mb >= 1024


def test_a_list_of_nodes_shows_how_many_a_job_had(read):
    job = {"NNodes": None, "NodeList": "n[01-02,07],gpu3"}
    script = BUSY_SCRIPT | {"NodeList": "n01"}
    assert usage(read(export(job, script, base=SPREAD))) == approx(nan, nan)
    launched = step("0", 84_000, NodeList="n[02,07],gpu3")
    assert usage(read(export(job, script, launched, base=SPREAD)))[0] == 112_000


def test_without_node_counts_the_batch_steps_cpus_show_that_a_job_had_several(read):
    job = {"NNodes": None, "NCPUS": 32}
    assert usage(read(export(job, BUSY_SCRIPT | job | {"NCPUS": 8}, base=SPREAD))) == approx(
        nan, nan
    )
    assert usage(read(export(job, BUSY_SCRIPT | job, base=SPREAD))) == approx(28_000, 1024)


@pytest.mark.parametrize(("cpu_s", "expected"), [(28_000, nan), (90_000, 90_000)])
def test_without_steps_only_more_than_one_nodes_cpu_time_is_trusted(read, cpu_s, expected):
    assert usage(read(export({"TotalCPU": cpu_s}, base=SPREAD))) == approx(expected, nan)


def json_job(**changes):
    """A recorded job that has only a batch step, with its nodes and that step's usage changed."""
    job = json.loads(recorded("26.05/jobs.json"))["jobs"][0]
    for tres in job["tres"]["allocated"]:
        tres["count"] = changes.get(tres["type"], tres["count"])
    return job


def test_json_has_no_usage_from_the_first_node_alone(read):
    assert usage(read(json.dumps([json_job()])))[1] > 0
    assert usage(read(json.dumps([json_job(node=4, cpu=4)]))) == approx(nan, nan)


def test_json_gives_the_sampled_cpu_time_in_milliseconds(read):
    job = json_job()
    job["steps"][0]["tres"]["requested"]["total"][0]["count"] = 2000
    assert usage(read(json.dumps([job])))[0] == 2


def test_cpu_time_may_be_in_the_tres_usage_alone():
    assert ingest.read_jobs(CASES / "totalcpu_zero.psv").jobs.cpu_s.tolist() == [14_000]


@pytest.mark.parametrize(
    ("total", "sampled", "expected"),
    [
        ("01:02.500", "00:01:00", 62.5),
        ("00:00.010", "03:00:00", 10_800),  # killed, so that no parent collected its CPU time
        ("03:00:00", "213503982334-14:25:51", 10_800),
        ("00:00:00", "00:00:00", nan),
        ("04:05:00", "", 14_700),
        ("04:30:00", "", nan),
        ("49710-06:28:15", "", nan),
        ("213503982334-14:25:51", "", nan),
    ],
)
def test_cpu_time_is_the_larger_count_unless_the_cores_never_had_it(read, total, sampled, expected):
    script = step("batch", total, TRESUsageInTot=f"cpu={sampled},mem=1G")
    assert usage(read(export({"TotalCPU": total}, script, base=SINGLE))) == approx(expected, 1024)


def test_a_job_of_under_a_second_keeps_its_cpu_time(read):
    assert usage(read(export({"End": START, "TotalCPU": "00:03.100"}, base=SINGLE)))[0] == 3.1


@pytest.mark.parametrize(
    ("rss", "expected"),
    [("20G", 20_480), ("18014398509481982K", nan), ("16E", nan), ("4294967294K", nan)],
)
def test_memory_may_exceed_the_request_but_not_any_node(read, rss, expected):
    records = {"ReqMem": "1G"}, IDLE_SCRIPT, step("0", 99, rss), step("1", 99, "1M")
    assert usage(read(export(*records, base=SINGLE))) == approx(199, expected)


@pytest.mark.parametrize("elapsed_s", ["", 0, 600, 2**32 - 100])
def test_a_job_that_ends_before_it_starts_is_set_aside_whatever_its_elapsed_time(read, elapsed_s):
    reading = read(export({"JobID": 2}, {"End": START - 100, "ElapsedRaw": elapsed_s}))
    assert reading.jobs.job_id.tolist() == ["2"]
    assert reading.set_aside == {"that end before they start (another time zone?)": 1}


def test_an_elapsed_time_that_start_and_end_rule_out_is_not_used(read):
    assert read(export({"Elapsed": "49710-06:28:15"})).jobs.elapsed_s.tolist() == [100]


def test_reading_a_job_again_takes_back_a_stored_figure_of_its_first_node(tmp_path):
    path = CASES / "mpi_unaccounted.psv"
    store = Store(f"sqlite:///{tmp_path}/jobs.sqlite")
    store.add(ingest.read_jobs(path).jobs.assign(cpu_s=28_740, peak_mem_mb=4096))
    assert ingest.ingest_files(store, path).added == Added(0, 30)
    assert ingest.ingest_files(store, path).added == Added(0, 0)
    for jobs in store.jobs(), store.changed_since(0)[0]:
        assert len(jobs) == 30 and jobs[USAGE].isna().all(axis=None)


def test_a_job_measured_on_its_first_node_gets_no_cpu_or_memory_advice(walltime, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/sh\n#SBATCH -J solver -A cs -p main -N 10 -n 80 --mem 8G -t 4:00:00\n"
    )
    walltime("ingest", CASES / "mpi_unaccounted.psv")
    walltime("train")
    advice = json.loads(walltime("suggest", "--json", "--user", "mpiuser", "job.sh").out)
    assert advice["suggested_s"] < 2 * HOUR_S
    assert (advice["suggested_cpus"], advice["suggested_mem_mb"]) == (None, None)
