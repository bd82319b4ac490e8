"""Candidate policies on the twins' earlier jobs, under their own and real sites' weights.

    python -m benchmarks.policy_choice TRACES MODELS [--logs KTH ...] [--sites twin A ...]
        [--policies "" "boost_scale = 4" ...]

One replay of each log fits the models, which are kept in the folder MODELS. Each policy is given as
the lines of a policy file, with ; between them.
"""

import argparse
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.replay_quality import LOGS
from forecast import Settings
from ingest import read_jobs
from policies import Cluster, Figures, Policy, fit_twin
from policies.replay.agreement import earlier_count
from policies.replay.figures import score
from policies.replay.records import NEVER
from policies.replay.simulation import THREADS, replay_unaided
from policies.replay.workload import lay_out
from policies.tuning.trials import Bench

NEWEST_JOBS = 70_000  # of the earlier ones
MODELS = 10
SEEDS = range(1, 3)
# From public configurations: the weights for age, fair share and size, and any backfill settings.
SITES = {
    "A": (
        1000,
        20_000_000,
        0,
        {"window": 2880, "resolution": 3600, "max_job_user": 10, "max_job_start": 100},
    ),
    "B": (
        20_160,
        250_000,
        1000,
        {"window": 4320, "resolution": 180, "max_job_test": 1500, "max_job_user": 128},
    ),
    "C": (
        100_000,
        1_000_000,
        0,
        {"window": 1440, "resolution": 300, "max_job_user": 10, "max_job_start": 10},
    ),
    "D": (1000, 100_000, 1000, {}),
    "E": (70_000, 140_000, 200_000, {}),
    "F": (0, 20_000_000, 0, {}),
    "G": (500, 100_000, 12_500, {}),
    "H": (0, 0, 0, {}),
}


def bench_of(log, traces, models):
    if not (models / log / "complete").exists():
        jobs = read_jobs(traces / LOGS[log][0]).jobs
        twin = fit_twin(jobs).cluster
        earlier = jobs[: earlier_count(len(jobs))].tail(NEWEST_JOBS).reset_index(drop=True)
        refit_days = max(7, np.ptp(earlier.submit) / 86_400 / MODELS)
        Bench.build(models / log, earlier, lay_out(earlier, twin), Policy(), Settings(), refit_days)
    return Bench.load(models / log, "slurm")


def at_site(bench, site):
    """The logs have no QOS, and their partitions are not the site's, so neither adds priority."""
    if site == "twin":
        return bench
    age, fair_share, size, backfill = SITES[site]
    settings = bench.workload.cluster.model_dump()
    settings["partitions"] = {}
    settings["priority"] = {
        "weight_age": age,
        "weight_fairshare": fair_share,
        "weight_job_size": size,
    }
    settings["backfill"] |= {f"bf_{name}": value for name, value in backfill.items()}
    return replace(bench, workload=lay_out(bench.workload.table, Cluster(**settings)))


def ratios(bench, policies):
    """Return each policy's figures over those without walltime."""
    workload = bench.workload
    off = Figures.mean([score(workload, replay_unaided(workload, seed)) for seed in SEEDS])
    found = {name: asdict(bench.try_out(one, SEEDS, NEVER)) for name, one in policies.items()}
    return pd.DataFrame(found).T / pd.Series(asdict(off))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=LOGS)
    parser.add_argument("--sites", nargs="+", choices=["twin", *SITES], default=["twin", *SITES])
    parser.add_argument("--policies", nargs="+", default=[""])
    arguments = parser.parse_args()
    policies = {
        lines or "default": Policy(**tomllib.loads(lines.replace(";", "\n")))
        for lines in arguments.policies
    }
    arguments.models.mkdir(parents=True, exist_ok=True)
    benches = [bench_of(log, arguments.traces, arguments.models) for log in arguments.logs]
    for site in arguments.sites:
        with ThreadPoolExecutor(THREADS) as threads:
            found = threads.map(lambda bench: ratios(at_site(bench, site), policies), benches)  # noqa: B023
            by_policy = np.log(pd.concat(found)).groupby(level=0, sort=False)
        gains = np.exp(-by_policy[["slowdown", "mean_wait_h"]].mean()).add_prefix("gain ")
        worst = np.exp(by_policy[["p99_wait_h", "max_wait_h", "area_wait_h"]].max())
        print(
            f"{site}\n{gains.join(worst.add_prefix('worst ')).round(2).to_string()}\n", flush=True
        )


if __name__ == "__main__":
    main()
