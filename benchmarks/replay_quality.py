"""What the policy gains on five real logs under EASY, as means over five shaken replays.

    python benchmarks/replay_quality.py TRACES MODELS [--logs KTH ...]

One unshaken replay of each log fits the models, which are kept in the folder MODELS. The scored
replays borrow each model once the runs that it learned from have happened in them too.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from forecast import Settings
from ingest import read_jobs
from policies import Cluster, Figures, Policy
from policies.replay import simulation
from policies.replay.figures import score
from policies.replay.workload import lay_out
from policies.tuning.trials import Bench

LOGS = {
    "TACC": ("TACC-Lonestar6-2023.csv.gz", 80),
    "Curie": ("CEA-Curie-2011-2.1-cln.swf.gz", 80_640),
    "BLUE": ("SDSC-BLUE-2000-4.2-cln.swf.gz", 1152),
    "CTC": ("CTC-SP2-1996-3.1-cln.swf.gz", 338),
    "KTH": ("KTH-SP2-1996-2.1-cln.swf.gz", 100),
}
SEEDS = range(1, 6)
MOST_MODELS = 52
SOFT_LIMITS = ("waiting", "running")


def bench_of(log, traces, models):
    if not (models / log / "complete").exists():
        file, size = LOGS[log]
        jobs = read_jobs(traces / file).jobs
        refit_days = max(7, np.ptp(jobs.submit) / 86_400 / MOST_MODELS)
        workload = lay_out(jobs, Cluster(size=size), "easy")
        Bench.build(models / log, jobs, workload, Policy(), Settings(), refit_days)
    return Bench.load(models / log, "easy")


def replays(bench, policy):
    """Each way of scheduling, by name, as a function of the seed."""

    def workload(**more):
        cluster = Cluster(size=bench.workload.cluster.size, **more)
        jobs = pd.read_parquet(bench.folder / "jobs.parquet")
        return lay_out(jobs, cluster, "easy")

    plain = workload()
    yield "without", lambda seed: simulation.replay_unaided(plain, seed)
    yield "by request", lambda seed: simulation.replay_by_requests(plain, policy, seed)
    for kind in SOFT_LIMITS:
        soft = replace(bench, workload=workload(soft_limits=kind))
        yield f"policy, soft limits {kind}", lambda seed, soft=soft: soft.replay(policy, seed)
    yield "clairvoyant", lambda seed: simulation.replay_clairvoyant(plain, policy, seed)


def measure(bench, policy, keep):
    workload, rows = bench.workload, {}
    later = slice(len(workload.jobs) // 2, None)
    for name, replay in replays(bench, policy):
        schedules = [replay(seed) for seed in SEEDS]
        whole, half = (
            Figures.mean([score(workload, one, part) for one in schedules])
            for part in (slice(None), later)
        )
        rows[name] = asdict(whole) | {"later_slowdown": half.slowdown}
        for seed, one in zip(SEEDS, schedules, strict=True) if keep else ():
            waits = workload.table[["job_id"]].assign(wait_s=one.start - one.submit)
            waits.to_parquet(keep / f"{bench.folder.name}.{name}.{seed}.parquet")
    table = pd.DataFrame(rows).T
    gains = table.loc["without"] / table
    return table.assign(gain=gains.slowdown, later_gain=gains.later_slowdown)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=LOGS)
    parser.add_argument("--policy", type=Path, help="a policy file instead of the default")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each job's waits")
    arguments = parser.parse_args()
    policy = Policy.load(arguments.policy) if arguments.policy else Policy()
    arguments.models.mkdir(parents=True, exist_ok=True)
    gains = []
    for log in arguments.logs:
        table = measure(bench_of(log, arguments.traces, arguments.models), policy, arguments.keep)
        print(f"{log}\n{table.round(2).to_string()}\n", flush=True)
        gains.append(np.log(table[["gain", "later_gain"]]))
    print(f"Geometric mean\n{np.exp(sum(gains) / len(gains)).round(2)}")


if __name__ == "__main__":
    main()
