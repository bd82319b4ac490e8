"""Walk forward through each log, and print our figures beside the peers' as Markdown tables.

    python benchmarks/forecast_quality.py LOG... [--results FOLDER] [--no-peers] [--lightgbm]

Each log's figures and forecasts are kept in FOLDER, so that a long run can be made in parts.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from forecast.scores import LEVELS, first_scored, held_seconds, pinball_losses
from forecast.walk import periods_of
from ingest import History, read_jobs
from ingest.history.features import FIRST_USAGE

LIGHTGBM_JOBS = 30_000
LIGHTGBM = {
    "objective": "quantile", "learning_rate": 0.1, "num_leaves": 31, "feature_fraction": 0.3,
    "max_bin": 63, "force_col_wise": True, "verbose": -1, "seed": 0,
}  # fmt: skip


def ours(log, results, peers):
    command = [sys.executable, "-m", "scheduler_ext", "evaluate", log, "--json"]
    options = ["--forecasts", results / f"{log.name}.csv", "--state", results / "state"]
    return json.loads(subprocess.check_output(command + options + ["--peers"] * peers))


def lightgbm_pinball(log):
    """One model a quantile, on our features, refitted weekly on the newest ended jobs."""
    import lightgbm

    jobs = read_jobs(log).jobs
    history = History(jobs, keep_features=True)
    history.record(jobs)
    features, log_held = history.arrays.at_submit[:, :FIRST_USAGE], np.log(held_seconds(jobs))
    first, quantiles_s = first_scored(jobs), np.full((len(jobs), len(LEVELS)), np.inf)
    for start, stop in periods_of(jobs.submit.to_numpy(), 7):
        known = np.flatnonzero((jobs.end < jobs.submit[start]) & ~np.isnan(log_held))
        if stop > first and len(known):
            rows = known[-LIGHTGBM_JOBS:]
            data = lightgbm.Dataset(features[rows], log_held[rows], params=LIGHTGBM)
            for place, level in enumerate(LEVELS):
                booster = lightgbm.train(LIGHTGBM | {"alpha": level}, data, 100)
                quantiles_s[start:stop, place] = np.exp(booster.predict(features[start:stop]))
    return float(np.nanmean(pinball_losses(jobs, np.sort(quantiles_s))[first:]))


def kept(path, measure):
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def show(title, columns, digits):
    table = pd.DataFrame(columns).astype(float)
    print(f"\n| {title} | {' | '.join(table.columns)} |\n|{'---|' * (1 + len(table.columns))}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in row)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--results", type=Path, default=Path("forecast-results"))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--lightgbm", action="store_true", help="needs `pip install lightgbm`")
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    found, boosted = {}, {}
    for log in options.logs:
        stem = options.results / log.name
        found[log.name] = kept(
            Path(f"{stem}.json"), lambda log=log: ours(log, options.results, not options.no_peers)
        )
        if options.lightgbm:
            pinball = kept(Path(f"{stem}.lightgbm"), lambda log=log: lightgbm_pinball(log))
            boosted[log.name] = {"pinball": pinball}

    def of(table, figure):
        return {log: {r["method"]: r[figure] for r in one[table]} for log, one in found.items()}

    advice = ("advised", "cut_short", "reclaimed")
    show("Advice", {log: {name: one[name] for name in advice} for log, one in found.items()}, 3)
    show("Pinball", of("methods", "pinball"), 4)
    show("ARMSE, s", of("methods", "armse_s"), 0)
    show("CPU efficiency, mean error", of("cpu_efficiency", "mean_absolute_error"), 4)
    show("CPU efficiency, RMSE", of("cpu_efficiency", "rmse"), 4)
    if boosted:
        show("LightGBM on our features", boosted, 4)


if __name__ == "__main__":
    main()
