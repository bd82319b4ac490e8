"""Which is closer to the real starts on a busy Slurm: `walltime jobs` or `squeue --start`?

    python -m benchmarks.start_forecasts [--learn-minutes 10] [--score-minutes 8] [--seed 0]

Run as root from the checkout. It takes a few minutes more than its two phases. Slurm is the tests'
private sandbox, with the plugin in shadow, so walltime changes no job.

The workload is synthetic. Two users submit `sleep` jobs of mixed widths at random moments, at a
rate that rises and falls, so that the queue grows and shrinks. A limit is the run time times a
random factor, rounded up to whole minutes. Jobs last seconds in place of hours, so backfill, the
service's polls and its ingest all run more often than by default.

1. walltime starts with an empty store, which the service fills from sacct.
2. After the learning phase, `walltime train` makes the only model of the run.
3. In the scoring phase, at regular moments, each user's waiting jobs are looked up with
   `walltime jobs --json` as on a login node, and straight afterwards with `squeue --start`.
4. The load goes on until all those jobs have started. Accounting then tells when they did.

Slurm gets every chance. Backfill plans all jobs, to the second. Its plan reserves whole nodes, so
every job takes whole nodes. An expected start that has passed counts as "now", for both methods.

Only looks at which both methods gave a time are scored. A job's first forecast is the first such
look. The typical factor is exp(mean(|log((real + 60) / (forecast + 60))|)), of the waits that
remained in seconds. A tie counts as closer for neither method.
"""

import argparse
import io
import json
import math
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ingest.history.queue.events import SHORT_WAIT_S
from tests.scheduler_ext.plugin.installation import installed
from tests.slurm.cluster import running_cluster, wait_until

USERS = ("sbxalice", "sbxbob")
NODES = 16
SHARE_BY_WIDTH = {1: 0.5, 2: 0.25, 4: 0.18, 8: 0.07}
SHORTEST_RUN_S = 8
LONGEST_RUN_S = 60
LEAST_PADDING = 2
MOST_PADDING = 10
MEAN_LOAD = 0.8  # This is the work that arrives, as a share of what the nodes can do.
LOAD_SWING = 0.6
LOAD_PERIOD_S = 270
# `walltime jobs` lists no more than this, so a user who has so many waiting submits no more.
MOST_WAITING = 20

LOOK_EVERY_S = 10
SERVICE = {"poll_seconds": 2, "ingest_seconds": 10}
SCHEDULER = (
    "SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2,bf_continue,"
    "bf_max_time=30,bf_window=1440,bf_resolution=1,bf_max_job_test=1000"
)
EPOCH_TIMES = {"SLURM_TIME_FORMAT": "%s"}
METHODS = {"walltime_s": "`walltime jobs`", "squeue_s": "`squeue --start`"}


class Job(NamedTuple):
    due_s: float
    user: str
    nodes: int
    run_s: int
    limit_minutes: int


class Look(NamedTuple):
    """What a waiting job was told at a moment. Waits count from then, and NaN is no answer."""

    job_id: str
    moment: float
    squeue_s: float
    walltime_s: float
    late_bound_s: float
    is_listed: bool


def log_uniform(random, low, high):
    return low * (high / low) ** random.random()


def synthetic_jobs(seed):
    """Yield jobs without end, in the order in which they are due."""
    random = np.random.default_rng(seed)
    widths = list(SHARE_BY_WIDTH)
    shares = list(SHARE_BY_WIDTH.values())
    mean_run_s = (LONGEST_RUN_S - SHORTEST_RUN_S) / math.log(LONGEST_RUN_S / SHORTEST_RUN_S)
    mean_node_seconds = np.dot(widths, shares) * mean_run_s
    peak_load = MEAN_LOAD + LOAD_SWING
    due_s = 0.0
    while True:
        # Arrivals are drawn at the peak rate, and then thinned to the rate of their moment.
        due_s += random.exponential(mean_node_seconds / NODES / peak_load)
        load = MEAN_LOAD + LOAD_SWING * math.sin(2 * math.pi * due_s / LOAD_PERIOD_S)
        if random.random() > load / peak_load:
            continue
        run_s = round(log_uniform(random, SHORTEST_RUN_S, LONGEST_RUN_S))
        padding = log_uniform(random, LEAST_PADDING, MOST_PADDING)
        yield Job(
            due_s=due_s,
            user=str(random.choice(USERS)),
            nodes=int(random.choice(widths, p=shares)),
            run_s=run_s,
            limit_minutes=math.ceil(run_s * padding / 60),
        )


def waiting_ids(slurm, *options):
    return set(slurm.run("squeue", "-h", "-tPD", "-o%i", *options).stdout.split())


def submit_until(stopped, slurm, jobs):
    began = time.monotonic()
    for job in jobs:
        if stopped.wait(began + job.due_s - time.monotonic()):
            return
        if len(waiting_ids(slurm, f"--user={job.user}")) < MOST_WAITING:
            options = f"--nodes={job.nodes}", f"--time={job.limit_minutes}"
            slurm.sbatch(*options, command=f"sleep {job.run_s}", user=job.user)


@contextmanager
def under_load(slurm, jobs):
    stopped = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        submitting = pool.submit(submit_until, stopped, slurm, jobs)
        try:
            yield
        finally:
            stopped.set()
        # A failed submission ends the load, which must not pass for a quiet cluster.
        submitting.result()


def train(plugin):
    """Return once the service answers from the new model."""
    print(plugin.walltime("train").stdout, flush=True)
    wait_until(lambda: plugin.metric("model_version") > 0)
    plugin.settle()


def look_at_jobs(plugin, user):
    """Return what both methods say now about each of the user's waiting jobs."""
    slurm = plugin.slurm
    # A login node has no state folder, so only the service can answer.
    no_state = slurm.folder / "none"
    answer = plugin.walltime("jobs", "--json", "--user", user, "--state", no_state)
    moment = time.time()
    plan = slurm.run("squeue", "--start", "-h", f"--user={user}", "-o%i %S", env=EPOCH_TIMES)

    listing = json.loads(answer.stdout)
    reports = {report["job_id"]: report for report in listing["jobs"]}

    def wait_until_s(start):
        return np.maximum(start - moment, 0)

    def forecast_s(job_id, field):
        wait_s = reports.get(job_id, {}).get(field)
        return math.nan if wait_s is None else wait_until_s(listing["now"] + wait_s)

    return [
        Look(
            job_id=job_id,
            moment=moment,
            squeue_s=wait_until_s(int(start)) if start.isdigit() else math.nan,
            walltime_s=forecast_s(job_id, "wait_typical_s"),
            late_bound_s=forecast_s(job_id, "wait_latest_s"),
            is_listed=job_id in reports,
        )
        for job_id, start in map(str.split, plan.stdout.splitlines())
    ]


def take_looks(plugin, seconds):
    looks = []
    began = time.monotonic()
    for due_s in np.arange(0, seconds, LOOK_EVERY_S):
        time.sleep(max(began + due_s - time.monotonic(), 0))
        for user in USERS:
            looks += look_at_jobs(plugin, user)
    return pd.DataFrame(looks, columns=Look._fields)


def accounted_jobs(slurm):
    """Return the jobs that have started, by id."""
    fields = "--format=JobID,Submit,Start,TimelimitRaw,ElapsedRaw,State"
    listing = slurm.run("sacct", "-aXP", "--starttime=now-1days", fields, env=EPOCH_TIMES).stdout
    jobs = pd.read_csv(io.StringIO(listing), sep="|", dtype={"JobID": str}, index_col="JobID")
    jobs["Start"] = pd.to_numeric(jobs.Start, errors="coerce")
    return jobs.dropna(subset="Start")


def measure(plugin, arguments):
    """Return the looks with the waits that really remained, and the accounted jobs."""
    slurm = plugin.slurm
    plugin.configure(service=SERVICE, cluster="sandbox", model={"seed": arguments.seed})
    with under_load(slurm, synthetic_jobs(arguments.seed)):
        time.sleep(60 * arguments.learn_minutes)
        train(plugin)
        looks = take_looks(plugin, 60 * arguments.score_minutes)
        watched = set(looks.job_id)
        wait_until(lambda: watched.isdisjoint(waiting_ids(slurm)), seconds=1800)
    wait_until(lambda: watched <= set(accounted_jobs(slurm).index))
    jobs = accounted_jobs(slurm)
    # Accounting rounds a start down to the second, which can put it just before a look.
    looks["real_s"] = (looks.job_id.map(jobs.Start) - looks.moment).clip(lower=0)
    return looks, jobs


def print_workload(looks, jobs):
    waits_s = jobs.Start - jobs.Submit
    completed = jobs[jobs.State == "COMPLETED"]
    padding = 60 * completed.TimelimitRaw / completed.ElapsedRaw
    print(
        f"{len(jobs):,} synthetic jobs started."
        f" Their median wait was {waits_s.median():.0f} s, and the longest {waits_s.max():.0f} s."
        f" The median limit was {padding.median():.1f} times the run time."
    )
    print(
        f"Of {len(looks):,} looks at {looks.job_id.nunique():,} waiting jobs,"
        f" squeue gave no time at {looks.squeue_s.isna().sum():,}"
        f" and walltime at {looks.walltime_s.isna().sum():,}."
        f" At {(~looks.is_listed).sum():,} of those, walltime did not list the job.\n"
    )


def typical_factor(real_s, forecast_s):
    ratios = (real_s + SHORT_WAIT_S) / (forecast_s + SHORT_WAIT_S)
    return np.exp(np.log(ratios).abs().mean())


def print_scores(label, looks):
    forecasts_s = looks[list(METHODS)]
    errors_s = forecasts_s.sub(looks.real_s, axis=0).abs()
    for method, name in METHODS.items():
        factor = typical_factor(looks.real_s, looks[method])
        is_closer = errors_s[method] < errors_s.max(axis=1)
        by_late_bound = "-"
        if method == "walltime_s":
            by_late_bound = f"{(looks.real_s <= looks.late_bound_s).mean():.0%}"
        print(
            f"| {label} | {name} | {len(looks):,} | {errors_s[method].median():.0f} s"
            f" | {factor:.2f} | {is_closer.mean():.0%} | {by_late_bound} |"
        )


def print_table(looks):
    compared = looks.dropna(subset=list(METHODS))
    print(
        "| Scored | Method | Forecasts | Median error | Typical factor | Closer | By late bound |"
    )
    print("|---|---|---|---|---|---|---|")
    print_scores("Each job's first", compared.drop_duplicates("job_id"))
    print_scores("All", compared)

    # Any short guess beats a plan by padded limits, so this shows what the model itself adds.
    constant_s = compared.real_s.median()
    print(
        f"\nThe best constant answer in hindsight, {constant_s:.0f} s, has a typical factor of"
        f" {typical_factor(compared.real_s, constant_s):.2f} on all forecasts."
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--learn-minutes", type=float, default=10)
    parser.add_argument("--score-minutes", type=float, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="save every look as CSV")
    arguments = parser.parse_args()
    os.environ["SANDBOX_NODES"] = str(NODES)
    os.environ["SANDBOX_CPUS"] = "1"
    with (
        tempfile.TemporaryDirectory() as empty_state,
        running_cluster() as slurm,
        installed(slurm, empty_state, SCHEDULER) as plugin,
    ):
        print("Slurm", ".".join(map(str, slurm.version)), flush=True)
        looks, jobs = measure(plugin, arguments)
        # The results come first, so that a fault in taking the sandbox down cannot lose them.
        if arguments.keep:
            looks.to_csv(arguments.keep, index=False)
        print_workload(looks, jobs)
        print_table(looks)


if __name__ == "__main__":
    main()
