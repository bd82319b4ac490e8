"""What we need of the queue and accounting: through the commands, and pyslurm if it imports."""

import math
import time
from importlib.util import find_spec

import pytest

from ingest import Sacct, Store, ingest_live
from scheduler_ext.slurm.arrays import family_of, first_task
from scheduler_ext.slurm.binding import PyslurmAccounting, PyslurmQueue
from scheduler_ext.slurm.queue import Change, CommandQueue
from tests.slurm.cluster import wait_until

ODD = "a\"b'c|%s\n\udcff é"
BACKENDS = 2 if find_spec("pyslurm") else 1


@pytest.fixture(params=[CommandQueue, PyslurmQueue][:BACKENDS])
def queue(request, slurm):
    slurm.occupy("-n32")
    return request.param()


def by_id(queue):
    return {job.job_id: job for job in queue.jobs()}


def test_a_waiting_job_is_read_whole_whatever_its_name(slurm, queue, monkeypatch):
    job_id = slurm.sbatch("-t1-2", "--time-min=7", "-N2", "--mem=1G", "-J", ODD, "--comment", ODD)
    with monkeypatch.context() as personal:
        personal.setenv("SQUEUE_USERS", "sbxbob")
        job = by_id(queue)[job_id]
    assert (job.user, job.account, job.partition, job.qos) == ("sbxalice", "lab", "main", "normal")
    assert job.name == job.comment == "a`b'c|%s\n? é"
    assert (job.waiting, job.family, job.work_dir) == (True, int(job_id), str(slurm.work))
    assert (job.limit_s, job.time_min, job.has_deadline) == (26 * 3600, 7, False)
    assert [job.tres[name] for name in ("cpu", "node", "mem")] == [2, 2, 2048]
    assert job.submit == pytest.approx(time.time(), abs=120)


def test_a_job_is_eligible_unless_it_is_held_or_dependent(slurm, queue):
    plain = slurm.sbatch()
    later = slurm.sbatch("--begin=now+2hours")
    kept_back = [slurm.sbatch("--hold"), slurm.sbatch(f"-dafterok:{plain}"), slurm.sbatch()]
    wait_until(lambda: by_id(queue)[kept_back[-1]].eligible > 0)
    slurm.run("scontrol", "hold", kept_back[-1])
    jobs = by_id(queue)
    assert jobs[plain].eligible == pytest.approx(jobs[plain].submit, abs=5)
    assert jobs[later].eligible == pytest.approx(jobs[later].submit + 7200, abs=5)
    assert all(math.isnan(jobs[job_id].eligible) for job_id in kept_back)


def test_the_jobs_that_guards_look_for_are_recognised(slurm, queue):
    het = slurm.sbatch("-n1", ":", "-n2")
    unlimited, deadline = slurm.sbatch("-popen"), slurm.sbatch("--deadline=now+5hours")
    array = slurm.sbatch("--hold", "--array=0-998:2%3")
    jobs = by_id(queue)
    assert {f"{het}+0", f"{het}+1"} <= jobs.keys()
    assert [family_of(job_id) for job_id in jobs] == [job.family for job in jobs.values()]
    assert jobs[unlimited].limit_s == math.inf
    assert jobs[deadline].has_deadline
    (tasks,) = (job for job in jobs.values() if job.family == int(array))
    assert (tasks.task_count, tasks.site_factor) == (500, None)


def test_values_are_set_and_cleared_past_a_job_that_has_gone(slurm, queue):
    scattered = ",".join(str(task) for task in range(1000) if task % 3)
    options = ((), ("--array=1-999:2%3",), (f"--array={scattered}",))
    families = {int(slurm.sbatch(*option)) for option in options}

    def ours():
        return [job for job in queue.jobs() if job.family in families]

    for values in ((700, 5), (0, 0)):
        changes = [Change(job.job_id, *values) for job in ours()]
        assert queue.update([Change("99999999", 1, 1), *changes]) == []
        wait_until(lambda: all(job.site_factor is not None for job in ours()))
        assert {(job.site_factor, job.time_min) for job in ours()} == {values}
    assert len(ours()) < 100  # the arrays were not split into their tasks


def test_an_edited_task_does_not_hide_in_its_array(slurm, queue):
    array = slurm.sbatch("--array=1-5", "-t60")
    slurm.run("scontrol", "update", f"JobId={array}_3", "TimeLimit=5")
    limits = {job.job_id: job.limit_s for job in queue.jobs() if job.family == int(array)}
    assert limits == {f"{array}_[1-2,4-5]": 3600, f"{array}_3": 300}
    queue.update([Change(f"{array}_[1-2,4-5]", limit_s=7200)])
    assert sorted(slurm.field(array, "TimeLimit").split()) == [*["2:00:00"] * 4, "5:00"]


def test_refusals_are_reported_and_a_running_jobs_end_is_read(slurm, queue):
    ids = slurm.sbatch("-t5"), slurm.sbatch("-t5", "--array=1") + "_1"
    refusals = queue.update([Change(job_id, time_min=6) for job_id in ids])
    assert tuple(first_task(refusal.job_id) for refusal in refusals) == ids
    assert all("time-min" in refusal.reason for refusal in refusals)
    (running,) = (job for job in queue.jobs() if job.running)
    assert running.end == pytest.approx(time.time() + 3600, abs=120)
    assert not running.was_requeued
    wait_until(lambda: by_id(queue)[ids[0]].accrue >= by_id(queue)[ids[0]].submit)


@pytest.mark.parametrize("accounting", [Sacct, PyslurmAccounting][:BACKENDS])
def test_accounting_gives_ended_running_and_waiting_jobs(slurm, accounting, tmp_path):
    ended = slurm.sbatch("-t5", "-n2", "--mem=300", "-J", ODD, command="sleep 2; exit 1")
    array, unlimited = slurm.sbatch("--array=0-1"), slurm.sbatch("-popen")
    for job_id, state in ((ended, "FAILED"), (array, "COMPLETED"), (unlimited, "COMPLETED")):
        slurm.wait_for_accounting(job_id, state)
    running, waiting = slurm.occupy("-n32"), slurm.sbatch("--array=3-5")
    store = Store(f"sqlite:///{tmp_path}/jobs.sqlite")

    def ingested(states):
        ingest_live(store, accounting(), days=0.1)
        return states.items() <= dict(store.jobs()[["job_id", "state"]].to_numpy()).items()

    tasks = [f"{waiting}_{task}" for task in (3, 4, 5)]
    wait_until(lambda: ingested({running: "RUNNING"} | dict.fromkeys(tasks, "PENDING")))
    jobs = store.jobs().set_index("job_id")
    job = jobs.loc[ended]
    assert (job.user, job.account, job.partition, job.qos) == ("sbxalice", "lab", "main", "normal")
    assert (job["name"], job.work_dir) == ("a`b'c|%s\n? é", str(slurm.work))
    assert (job.limit_s, job.cpus, job.nodes, job.mem_mb) == (300, 2, 1, 300)
    assert 2 <= job.elapsed_s == job.end - job.start
    assert 0 < job.peak_mem_mb < 300
    assert jobs.array_size[[f"{array}_0", f"{array}_1", tasks[0]]].tolist() == [2, 2, 3]
    assert not jobs.limit_s[unlimited] < math.inf
    assert jobs.loc[[running, *tasks], "end"].isna().all()
    assert jobs.loc[tasks, "start"].isna().all()
    slurm.run("scancel", waiting)
    wait_until(lambda: ingested(dict.fromkeys(tasks, "CANCELLED")))
