"""Walk forward through each log, and print our figures beside the peers' as Markdown tables.

    python benchmarks/forecast_quality.py LOG... [--parts weekly peers ...] [--results FOLDER]

weekly    `walltime evaluate` as it comes, and how each sort of advice in its forecasts fared.
peers     The same with --peers, all methods refitted every 28 days.
lightgbm  LightGBM on our features, freshly fitted for every fourth week, beside `weekly` on those
          weeks. Needs `pip install lightgbm`.
waits     The same for the waits, on our features of the queue.
remaining What remains of the wait, for the jobs that wait at 50 random moments of those weeks.

Each log's figures and forecasts are kept in FOLDER, so that a long run can be made in pieces.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from forecast import Settings
from forecast.outcomes import Outcomes, is_shorter
from forecast.scores import LEVELS, first_scored, held_seconds, pinball_losses, score_forecasts
from forecast.waits import curve
from forecast.waits.scores import Waited, score_waits
from forecast.waits.training import fit_waits
from forecast.walk import HELD_COLUMNS, OFFER_COLUMNS, WAIT_COLUMNS, periods_of
from ingest import History, read_jobs
from ingest.history.features import TIME_COLUMNS
from ingest.history.queue.events import SHORT_WAIT_S, log_wait
from ingest.history.timeline import Times

MOMENTS_A_WEEK = 50
LIGHTGBM_JOBS = 30_000
LIGHTGBM = {
    "objective": "quantile", "learning_rate": 0.1, "num_leaves": 31, "feature_fraction": 0.3,
    "max_bin": 63, "force_col_wise": True, "verbose": -1, "seed": 0,
}  # fmt: skip


def evaluated(log, results, *options):
    command = [sys.executable, "-m", "scheduler_ext", "evaluate", log, "--json", *options]
    return json.loads(subprocess.check_output([*command, "--state", results / "state"]))


def weekly(log, results):
    return evaluated(log, results, "--forecasts", results / f"{log.name}.csv")


def peers(log, results):
    return evaluated(log, results, "--peers", "--refit-days", "28")


def every_fourth_week(jobs):
    first = first_scored(jobs)
    return [week for week in periods_of(jobs.submit.to_numpy(), 7) if week[0] >= first][::4]


def boosted_quantiles(jobs, features, targets, known_at, levels):
    """One model a quantile, on the newest jobs whose target was known. NaN in the other weeks."""
    from lightgbm import Dataset, train

    quantiles = np.full((len(jobs), len(levels)), np.nan)
    for start, stop in every_fourth_week(jobs):
        known = np.flatnonzero((known_at < jobs.submit[start]) & ~np.isnan(targets))
        data = Dataset(features[known[-LIGHTGBM_JOBS:]], targets[known[-LIGHTGBM_JOBS:]])
        for place, level in enumerate(levels):
            booster = train(LIGHTGBM | {"alpha": level}, data, 100)
            quantiles[start:stop, place] = booster.predict(features[start:stop])
    return np.sort(quantiles)


def lightgbm(log, results):
    jobs = read_jobs(log).jobs
    history = History(jobs, keep_features=True)
    history.record(jobs)
    features = history.arrays.at_submit[:, TIME_COLUMNS]
    log_held = np.log(held_seconds(jobs))
    boosted_s = np.exp(boosted_quantiles(jobs, features, log_held, jobs.end, LEVELS))
    scored = ~np.isnan(boosted_s[:, 0] + log_held)
    ours_s = pd.read_csv(results / f"{log.name}.csv")[HELD_COLUMNS].to_numpy()
    return {
        name: pinball_losses(jobs, quantiles_s)[scored].mean()
        for name, quantiles_s in (("walltime", ours_s), ("LightGBM", boosted_s))
    }


def waits(log, results):
    jobs = read_jobs(log).jobs
    history = History(jobs)
    history.record(jobs)
    everyone = np.arange(len(jobs))
    features = history.queue.catch_up(history.arrays, np.inf, everyone, jobs.submit.to_numpy())
    waited = Waited.of_jobs(jobs, jobs.end.max())
    boosted = boosted_quantiles(jobs, features, log_wait(waited.wait_s), waited.start, curve.LEVELS)
    boosted_s = np.maximum(np.exp(boosted) - SHORT_WAIT_S, 0)
    scored = ~np.isnan(boosted_s[:, 0] + waited.start)
    ours_s = pd.read_csv(results / f"{log.name}.csv")[WAIT_COLUMNS].to_numpy()
    return {
        name: waited.pinball_losses(quantiles_s)[scored].mean()
        for name, quantiles_s in (("walltime", ours_s), ("LightGBM", boosted_s))
    }


def remaining(log, results):
    jobs = read_jobs(log).jobs
    history = History(jobs)
    random = np.random.default_rng(0)
    starts = Times.of_jobs(jobs).start
    real_s = []
    quantiles_s = []
    for first, stop in every_fourth_week(jobs):
        began = jobs.submit[first]
        ended = jobs.submit[stop - 1]
        history.record(jobs, until=began)
        forest = fit_waits(history, began, Settings())
        history.record(jobs, until=ended)
        for now in np.sort(random.uniform(began, ended, MOMENTS_A_WEEK)):
            history.queue.catch_up(history.arrays, now)
            waiting = np.flatnonzero((jobs.submit <= now) & (starts > now))
            features = history.queue.describe_jobs(history.arrays, waiting, now)
            quantiles_s.append(curve.wait_quantiles(forest, features))
            real_s.append(starts[waiting] - now)
    waits_s = np.concatenate(real_s)
    waited = Waited(waits_s, start=np.zeros_like(waits_s))  # all of them started in the end
    scores = score_waits("", waited, np.concatenate(quantiles_s))
    return {name: value for name, value in asdict(scores).items() if name != "method"}


def advice_figures(log, results):
    jobs = read_jobs(log).jobs
    forecasts = pd.read_csv(results / f"{log.name}.csv")[first_scored(jobs) :]
    figures = {}
    for risk, name in ({0.05: "suggested_s"} | OFFER_COLUMNS).items():
        scores = score_forecasts(jobs, forecasts.assign(suggested_s=forecasts[name]))
        figures[f"At {risk:.0%}: advised"] = scores.advised / scores.jobs
        figures[f"At {risk:.0%}: too short"] = scores.cut_short
        figures[f"At {risk:.0%}: given back"] = scores.reclaimed

    jobs = jobs.loc[forecasts.index]
    suggested_s = forecasts.suggested_s.to_numpy()
    shorter_s = np.where(is_shorter(suggested_s, jobs.limit_s.to_numpy()), suggested_s, np.inf)
    tested, outran = Outcomes.of_jobs(jobs, jobs.end.max()).put_to_test(shorter_s)
    low = tested & (forecasts.risk < 0.02)
    longer = (suggested_s > jobs.limit_s) & (jobs.elapsed_s > 0)
    return figures | {
        "Mean stated risk": forecasts.risk[tested].mean(),
        "Stated under 2%: jobs": low.sum(),
        "Stated under 2%: too short": pd.Series(outran[low]).mean(),
        "Longer: advised": longer.sum() / (jobs.elapsed_s > 0).sum(),
        "Longer: timed out": (jobs.state[longer] == "TIMEOUT").mean(),
    }


def show(title, columns, digits):
    table = pd.DataFrame(columns).astype(float)
    print(f"\n| {title} | {' | '.join(table.columns)} |\n|{'---|' * (1 + len(table.columns))}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(f'{value:.{digits}f}' for value in row)} |")


def show_evaluations(found):
    def of(table, figure):
        return {log: {r["method"]: r[figure] for r in one[table]} for log, one in found.items()}

    show("Pinball", of("methods", "pinball"), 4)
    show("ARMSE, s", of("methods", "armse_s"), 0)
    show("CPU efficiency, mean error", of("cpu_efficiency", "mean_absolute_error"), 4)
    show("CPU efficiency, RMSE", of("cpu_efficiency", "rmse"), 4)
    for figure in ("pinball", "typical_factor", "started_by_latest"):
        show(f"Waits, {figure}", of("waits", figure), 3)


def main():
    parts = {part.__name__: part for part in (weekly, peers, lightgbm, waits, remaining)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--results", type=Path, default=Path("forecast-results"))
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    for part in options.parts:
        found = {}
        for log in options.logs:
            if not (kept := options.results / f"{log.name}.{part}.json").exists():
                kept.write_text(json.dumps(parts[part](log, options.results)))
            found[log.name] = json.loads(kept.read_text())
        if part in ("lightgbm", "waits", "remaining"):
            show(f"Every fourth week: {part}", found, 4)
        else:
            show_evaluations(found)
        if part == "weekly":
            advice = {log.name: advice_figures(log, options.results) for log in options.logs}
            show("Advice", advice, 3)


if __name__ == "__main__":
    main()
