"""AttentionSurvivalForest beside ranger, comprisk and scikit-survival, on one log, in one run.

    python benchmarks/forest_speed.py LOG [--jobs N] [--ours-only]

Needs `pip install comprisk`, and R with ranger and survival. All get the same rows, two threads,
leaves of 15, samples of 63% without replacement (scikit-survival: with), and times in 64 bins.
"""

import argparse
import pickle
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from abrsf import AttentionSurvivalForest
from ingest import observations, read_jobs

TREES, LEAF, THREADS, TIME_BINS, HELD_OUT = 100, 15, 2, 64, 10_000
FEW_TREES = 2  # all that scikit-survival is timed on: one a thread
OF_GROUP = (
    "ended", "last", "second_last", "median", "shortest", "longest", "spread", "mean_share",
    "failures", "since_end", "running",
)  # fmt: skip
FEATURES = [
    "limit", "cpus", "hour_utc", "partition_label", "user_label", "like_last_limit_gap",
    *(f"{key}_{name}" for key in ("user", "kind", "limit", "request") for name in OF_GROUP),
]  # fmt: skip
RANGER = f"""
library(survival)
rows <- read.csv(commandArgs(TRUE)[1])
cat(system.time(ranger::ranger(
  x = rows[-(1:2)], y = Surv(rows[[1]], rows[[2]]), num.trees = {TREES}, min.node.size = {LEAF},
  splitrule = "extratrees", replace = FALSE, num.threads = {THREADS}, oob.error = FALSE,
  verbose = FALSE))[["elapsed"]])
"""


def seconds(call, repeats=1):
    """The median of the repeats."""
    found = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        found.append(time.perf_counter() - began)
    return float(np.median(found))


def read_rows(log, count):
    seen = observations(read_jobs(log).jobs.pipe(lambda jobs: jobs[jobs.elapsed_s > 0]))
    rows = slice(count + HELD_OUT)
    log_times = np.log(seen.time_s.to_numpy()[rows])
    bins = 1 + np.floor(log_times / log_times.max() * (TIME_BINS - 1))
    features = np.ascontiguousarray(seen.features[FEATURES][rows].fillna(-99))  # ranger needs it
    return features, Surv.from_arrays(seen.event.to_numpy()[rows], bins)


def report(name, model, curves, fit_s, X, y):
    concordance = concordance_index_censored(y["event"], y["time"], model.predict(X))[0]
    one_s, bulk_s = seconds(lambda: curves(X[:1]), 200), seconds(lambda: curves(X), 3)
    print(
        f"{name}: fit {fit_s:.2f} s, concordance {concordance:.4f}, one curve {one_s * 1e3:.2f} ms,"
        f" {len(X) / bulk_s:,.0f} curves/s, {len(pickle.dumps(model)) / 1e6:.0f} MB",
        flush=True,
    )


def survival_forest(name, model, train, test, repeats=1):
    fit_s = seconds(lambda: model.fit(*train), repeats)
    report(name, model, lambda X: model.predict_survival_function(X, True), fit_s, *test)


def ranger_seconds(X, y):
    with tempfile.TemporaryDirectory() as folder:
        path, table = Path(folder) / "rows.csv", np.c_[y["time"], y["event"], X]
        header = ",".join(["time", "event", *FEATURES])
        np.savetxt(path, table, "%.8g", ",", header=header, comments="")
        return float(subprocess.check_output(["Rscript", "-e", RANGER.replace("\n  ", ""), path]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--ours-only", action="store_true")
    options = parser.parse_args()
    X, y = read_rows(options.log, options.jobs)
    train, test = (X[:-HELD_OUT], y[:-HELD_OUT]), (X[-HELD_OUT:], y[-HELD_OUT:])
    alike = {"min_samples_leaf": LEAF, "n_jobs": THREADS, "random_state": 0}

    AttentionSurvivalForest(2, **alike).fit(X[:2000], y[:2000])  # loads the compiled kernels
    survival_forest("walltime", AttentionSurvivalForest(TREES, **alike), train, test, repeats=3)
    if options.ours_only:
        return
    print(f"ranger: fit {ranger_seconds(*train):.2f} s", flush=True)

    from comprisk import CompetingRiskForest

    rival = CompetingRiskForest(TREES, **alike)
    CompetingRiskForest(2, **alike).fit(X[:2000], y["time"][:2000], y["event"][:2000].astype(int))
    fit_s = seconds(lambda: rival.fit(train[0], train[1]["time"], train[1]["event"].astype(int)))
    report("comprisk", rival, rival.predict_cif, fit_s, *test)

    for few in AttentionSurvivalForest, RandomSurvivalForest:
        name = f"{few.__name__}, {FEW_TREES} trees"
        survival_forest(name, few(FEW_TREES, **alike), train, test)


if __name__ == "__main__":
    main()
