"""Run the same short jobs on a real, private Slurm and in the replay, and compare their waits.

    python -m benchmarks.replay_fidelity [--seed 0] [--keep PREFIX | --kept PREFIX]

Run as root from the checkout. Seed 0 takes 16 minutes, and seed 1 half that. The jobs are
synthetic: two users, two QOSes of different priority, a MaxJobsPerUser, and an array. The replay
knows the cluster only from `read_cluster`. With the policy on, both sides know each job's true run
time, so that only the schedulers differ. Soft limits need Slurm 23.11 or later; on an older one
only SiteFactor is set.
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
from scheduler_ext.safety.guards import PROLOG_LINE, JobGuard
from scheduler_ext.slurm.limits import read_limits
from scheduler_ext.slurm.priorities import priority_scale
from scheduler_ext.slurm.queue import Change, CommandQueue
from scheduler_ext.slurm.site import read_site
from tests.slurm.cluster import running_cluster, wait_until

POLICY = Policy(refresh_s=2)
RUNS = ("off", "policy")
LOAD = 1.0  # of the 32 CPUs, while jobs arrive
ARRAY_TASKS = 24  # more than backfill makes reservations for
MAX_JOBS_PER_USER = 6  # in QOS normal
# With any other Reason, something other than the queue holds a job back.
IN_LINE = ("Priority", "Resources", "None", "Nodes required")


def draw_submissions(count, seed):
    """Return one row for each call of sbatch. One of them, a quarter of the way in, is an array."""
    random = np.random.default_rng(seed)
    drawn = pd.DataFrame(
        {
            "user": random.choice(["sbxalice", "sbxbob"], count),
            "qos": random.choice(["normal", "high"], count, p=[0.75, 0.25]),
            "sleep_s": random.integers(10, 36, count),
            "minutes": random.choice([1, 2, 5, 20], count),
            "cpus": random.choice([1, 2, 4, 8, 32], count, p=[0.56, 0.25, 0.12, 0.05, 0.02]),
            "mem_mb": random.choice([100, 500, 3000], count, p=[0.6, 0.3, 0.1]),
            "tasks": 1,
        }
    )
    array = {"qos": "normal", "sleep_s": 20, "cpus": 1, "mem_mb": 100, "tasks": ARRAY_TASKS}
    drawn.loc[count // 4, list(array)] = list(array.values())
    drawn["nodes"] = 1 + (drawn.cpus > 16)
    span_s = (drawn.cpus * drawn.sleep_s * drawn.tasks).sum() / 32 / LOAD
    return drawn.assign(due_s=np.sort(random.uniform(0, span_s, count)))


def set_up(slurm):
    """Configure the cluster, and return the moment at which its controller started."""
    for change in (
        "add qos high Priority=10",
        f"modify qos normal set MaxJobsPerUser={MAX_JOBS_PER_USER}",
        "modify account lab set QOS=normal,high DefaultQOS=normal",
    ):
        slurm.run("sacctmgr", "--immediate", *change.split())
    options = "bf_interval=2,sched_interval=2,batch_sched_delay=0"
    if slurm.version >= (23, 11):
        options += ",time_min_as_soft_limit"
    slurm.configure(
        f"SchedulerParameters={options}",
        "PriorityWeightQOS=100000",
        "PriorityCalcPeriod=1",
        PROLOG_LINE,
    )
    return read_site().started_at


class Steering:
    """What the service does at a poll, with true run times in place of forecasts."""

    def __init__(self, submissions):
        self.sleep_s = submissions.sleep_s.to_numpy(np.float32)
        self.queue = CommandQueue()
        self.site = read_site()
        self.limits = read_limits()
        self.policy = POLICY.at_scale(priority_scale(self.site, self.limits))

    def poll(self):
        waiting = [job for job in self.queue.jobs() if job.waiting]
        if not waiting:
            return
        now = time.time()
        table = pd.DataFrame(job.request_fields() for job in waiting)
        table["priority"] = [job.priority - (job.site_factor or 0) for job in waiting]
        table["waited_s"] = [
            now - job.accrue if job.reason.startswith(IN_LINE) else 0 for job in waiting
        ]
        sleep_s = self.sleep_s[[int(job.name) for job in waiting]]
        decided = decide_queue(table, np.repeat(sleep_s[:, None], OUTLOOK_WIDTH, 1), self.policy)
        guard = JobGuard(self.site, self.limits, waiting, now)
        changes = []
        for job, boost, soft_s in zip(waiting, decided.boost, decided.soft_limit_s, strict=True):
            time_min = 0 if guard.against_soft_limit(job) else int(soft_s) // 60
            change = Change(
                job.job_id,
                site_factor=None if boost == job.site_factor else int(boost),
                time_min=None if time_min == job.time_min else time_min,
            )
            if change:
                changes.append(change)
        for refusal in self.queue.update(changes):  # a job may have started meanwhile
            print(f"# {refusal}", flush=True)


def submit(slurm, row, job):
    options = f"-J{row} -q{job.qos} -t{job.minutes} -n{job.cpus} -N{job.nodes} --mem={job.mem_mb}"
    if job.tasks > 1:
        options += f" --array=1-{job.tasks}"
    slurm.sbatch(*options.split(), command=f"sleep {job.sleep_s}", user=job.user)


def run_on_slurm(slurm, submissions, steering):
    began = time.monotonic()
    submitted = 0
    next_poll_s = 0
    while submitted < len(submissions) or slurm.run("squeue", "-h").stdout:
        for row, job in submissions[submitted:].iterrows():
            if job.due_s > time.monotonic() - began:
                break
            submit(slurm, row, job)
            submitted += 1
        if steering and time.monotonic() - began >= next_poll_s:
            next_poll_s += POLICY.refresh_s
            steering.poll()
        time.sleep(0.05 if submitted < len(submissions) else 0.5)


def accounted(slurm, submissions):
    """Return the job table of the run, or None while accounting lacks some of it."""
    fields = "-oJobID,JobName,Submit,Start,End"
    window = "-Snow-1hours", "-Enow", "--state=COMPLETED"
    listing = slurm.run("sacct", "-anXP", fields, *window, env={"SLURM_TIME_FORMAT": "%s"}).stdout
    names = ["job_id", "row", "submit", "start", "end"]
    real = pd.read_csv(io.StringIO(listing), sep="|", names=names, dtype={"job_id": str})
    if len(real) < submissions.tasks.sum():
        return None
    real = real.join(submissions, on="row")
    return job_table(
        real.assign(
            account="lab",
            partition="main",
            elapsed_s=real.end - real.start,
            limit_s=real.minutes * 60,
            mem_mb=real.mem_mb * real.nodes,
            array_size=real.tasks,
        )
    )


def measure(slurm, submissions, name, started_at):
    run_on_slurm(slurm, submissions, Steering(submissions) if name == "policy" else None)
    wait_until(lambda: accounted(slurm, submissions) is not None)
    real = accounted(slurm, submissions)
    # Slurm recalculates fair share in periods from its start, the replay in periods from 0.
    real[["submit", "start", "end"]] -= started_at
    return real


def replayed_waits_s(real, cluster, name):
    workload = lay_out(real, cluster)
    if name == "off":
        return waits_s(replay_unaided(workload))
    return waits_s(replay_clairvoyant(workload, POLICY))


def jobs_held_by_the_limit(real):
    """Return how many jobs really waited at a moment when their owner was at MaxJobsPerUser."""
    held = 0
    for _, jobs in real[real.qos == "normal"].groupby("user"):
        seconds = np.arange(jobs.submit.min(), jobs.end.max())[:, None]
        has_started = jobs.start.to_numpy() <= seconds
        running = (has_started & (seconds < jobs.end.to_numpy())).sum(axis=1)
        waiting = (jobs.submit.to_numpy() <= seconds) & ~has_started
        held += waiting[running >= MAX_JOBS_PER_USER].any(axis=0).sum()
    return int(held)


def compare(real, cluster, name):
    real_s = real.start - real.submit
    replayed_s = replayed_waits_s(real, cluster, name)
    # This shows whether the run could tell a replay that knows QOSes from one that does not.
    without_qos_s = replayed_waits_s(
        real, cluster.model_copy(update={"qos": {}, "limits": ()}), name
    )
    return {
        "jobs": len(real),
        "held_by_the_limit": jobs_held_by_the_limit(real),
        "real_mean_wait_s": round(real_s.mean(), 2),
        "replay_mean_wait_s": round(replayed_s.mean(), 2),
        "error": round(replayed_s.mean() / real_s.mean() - 1, 3),
        "correlation": round(np.corrcoef(real_s, replayed_s)[0, 1], 2),
        "error_without_qos": round(without_qos_s.mean() / real_s.mean() - 1, 3),
        "correlation_without_qos": round(np.corrcoef(real_s, without_qos_s)[0, 1], 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submissions", type=int, default=90)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--keep", metavar="PREFIX", help="save the real runs as Parquet")
    files.add_argument("--kept", metavar="PREFIX", help="replay saved runs, and make no new ones")
    arguments = parser.parse_args()
    submissions = draw_submissions(arguments.submissions, arguments.seed)
    for name in arguments.runs:
        with running_cluster() as slurm:  # a new one each time, without past usage
            os.environ["SLURM_CONF"] = str(slurm.etc / "slurm.conf")
            started_at = set_up(slurm)
            cluster = read_cluster()
            version = ".".join(map(str, slurm.version))
            if arguments.kept:
                real = pd.read_parquet(f"{arguments.kept}{name}.parquet")
            else:
                real = measure(slurm, submissions, name, started_at)
        if arguments.keep:
            real.to_parquet(f"{arguments.keep}{name}.parquet")
        result = {"slurm": version, "run": name} | compare(real, cluster, name)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
