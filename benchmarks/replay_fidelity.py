"""Run the same short jobs on a real, private Slurm and in the replay, and compare their waits.

    python -m benchmarks.replay_fidelity [--jobs 250] [--seed 0]

Run as root from the checkout. It takes about five minutes. The jobs are synthetic. With the policy
on, both sides know each job's true run time, so that only the schedulers differ. Soft limits need
Slurm 23.11 or later; on an older one only SiteFactor is set.
"""

import argparse
import io
import json
import os
import time

import numpy as np
import pandas as pd

from forecast.outlook import OUTLOOK_WIDTH
from ingest import job_table
from policies import Policy, decide_queue
from policies.replay.figures import waits_s
from policies.replay.simulation import replay_clairvoyant, replay_unaided
from policies.replay.workload import lay_out
from scheduler_ext.live_cluster import read_cluster
from tests.slurm.cluster import running_cluster

POLICY = Policy(refresh_s=2)
RUNS = ("off", "policy")
LOAD = 1.0  # of the 32 CPUs, while jobs arrive


def draw_jobs(count, seed):
    random = np.random.default_rng(seed)
    jobs = pd.DataFrame(
        {
            "user": random.choice(["sbxalice", "sbxbob"], count),
            "sleep_s": random.integers(2, 13, count),
            "minutes": random.choice([1, 2, 5, 20], count),
            "cpus": random.choice([1, 2, 4, 8, 32], count, p=[0.56, 0.25, 0.12, 0.05, 0.02]),
            "mem_mb": random.choice([100, 500, 3000], count, p=[0.6, 0.3, 0.1]),
        }
    )
    jobs["nodes"] = 1 + (jobs.cpus > 16)
    span_s = (jobs.cpus * jobs.sleep_s).sum() / 32 / LOAD
    return jobs.assign(due_s=np.sort(random.uniform(0, span_s, count)))


def steer(slurm, jobs, applied, soft):
    """What the service does at a poll, with true run times in place of forecasts."""
    lines = slurm.run("squeue", "-h", "-tPD", "-o%i %j %Q").stdout.splitlines()
    if not lines:
        return
    job_ids, rows, priorities = np.array([line.split() for line in lines], int).T
    waiting = jobs.iloc[rows].assign(account="lab", partition="main", qos="", comment="")
    waiting = waiting.assign(limit_s=waiting.minutes * 60, priority=priorities, waited_s=0)
    outlooks = np.repeat(waiting[["sleep_s"]].to_numpy(np.float32), OUTLOOK_WIDTH, axis=1)
    decided = decide_queue(waiting, outlooks, POLICY)
    script = ""
    for job_id, boost, soft_s in zip(job_ids, decided.boost, decided.soft_limit_s, strict=True):
        line = f"update JobId={job_id} SiteFactor={boost}" + f" TimeMin={soft_s // 60}" * soft
        script += f"{line}\n" * (applied.get(job_id) != line)
        applied[job_id] = line
    slurm.run("scontrol", input=script, check=False)  # a job may have started meanwhile


def run_on_slurm(slurm, jobs, steering, soft):
    job_ids, applied, began, polled = [], {}, time.monotonic(), 0
    while len(job_ids) < len(jobs) or slurm.run("squeue", "-h").stdout:
        for row, job in jobs[len(job_ids) :].iterrows():
            if job.due_s > time.monotonic() - began:
                break
            options = f"-J{row} -t{job.minutes} -n{job.cpus} -N{job.nodes} --mem={job.mem_mb}"
            job_ids.append(
                slurm.sbatch(*options.split(), command=f"sleep {job.sleep_s}", user=job.user)
            )
        if steering and time.monotonic() - polled >= POLICY.refresh_s:
            polled = time.monotonic()
            steer(slurm, jobs, applied, soft)
        time.sleep(0.05 if len(job_ids) < len(jobs) else 0.5)
    time.sleep(3)  # for accounting
    fields = ("-anXP", "-oSubmit,Start,End,State", f"-j{','.join(job_ids)}")
    listing = slurm.run("sacct", *fields, env={"SLURM_TIME_FORMAT": "%s"}).stdout
    real = pd.read_csv(io.StringIO(listing), sep="|", names=["submit", "start", "end", "state"])
    assert len(real) == len(jobs) and (real.state == "COMPLETED").all()
    return job_table(
        jobs.join(real).assign(
            account="lab",
            partition="main",
            elapsed_s=real.end - real.start,
            limit_s=jobs.minutes * 60,
            mem_mb=jobs.mem_mb * jobs.nodes,
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=250)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", metavar="PREFIX", help="save the real runs as Parquet")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    arguments = parser.parse_args()
    jobs = draw_jobs(arguments.jobs, arguments.seed)
    for name in arguments.runs:
        with running_cluster() as slurm:  # a new one each time, without past usage
            os.environ["SLURM_CONF"] = str(slurm.etc / "slurm.conf")
            soft = slurm.version >= (23, 11)
            options = "bf_interval=2,sched_interval=2,batch_sched_delay=0"
            slurm.configure(f"SchedulerParameters={options}" + ",time_min_as_soft_limit" * soft)
            restarted = int(time.time())
            cluster, version = read_cluster(), slurm.version
            real = run_on_slurm(slurm, jobs, name == "policy", soft)
        # Slurm recalculates fair share in periods from its start, the replay in periods from 0.
        real[["submit", "start", "end"]] -= restarted
        if arguments.keep:
            real.to_parquet(f"{arguments.keep}{name}.parquet")
        workload = lay_out(real, cluster)
        replayed = (
            replay_unaided(workload) if name == "off" else replay_clairvoyant(workload, POLICY)
        )
        real_s, replayed_s = real.start - real.submit, waits_s(replayed)
        result = {
            "slurm": ".".join(map(str, version)),
            "run": name,
            "jobs": len(real),
            "real_mean_wait_s": round(real_s.mean(), 2),
            "replay_mean_wait_s": round(replayed_s.mean(), 2),
            "error": round(replayed_s.mean() / real_s.mean() - 1, 3),
            "correlation": round(np.corrcoef(real_s, replayed_s)[0, 1], 2),
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
