"""Time every command and public library call on eight weeks of synthetic jobs, with memory.

    python benchmarks/scale.py FOLDER [--jobs 1000 100000 1000000] [--only REGEX]

Prints Markdown tables of CPU time. FOLDER keeps the inputs and the results, so a later run with
--only renews just those rows. Commands that need Slurm are left out.
"""

import argparse
import ctypes
import gc
import json
import re
import shutil
import time
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from sksurv.util import Surv
from timed_command import Cost, walltime

import abrsf
import forecast
import ingest
import policies

DAYS = 56
SEED = 2024  # of no other test or benchmark
SETTINGS, POLICY, TRIALS = forecast.Settings(), policies.Policy(), 4
COMMANDS = (
    "ingest EXPORT",
    "train",
    "suggest --user user003 --time 12:00:00",
    "workflow snakemake --user user001",
    "export out.parquet",
    "evaluate",
    "replay --size CPUS --policy off",
    "replay --size CPUS",
    f"tune --size CPUS --trials {TRIALS}",
    "report --size CPUS",
    "nightly NOTHING_NEW",
    "models",
)


class Inputs:
    """Each is made when a call first needs it, outside the timing."""

    def __init__(self, folder, count):
        self.folder, self.count = folder / str(count), count
        self.folder.mkdir(parents=True, exist_ok=True)
        self.history = ingest.synthetic_history(count, DAYS, SEED, end=1_700_000_000)
        self.jobs, self.cluster = self.history.jobs, policies.Cluster(size=self.history.cpus)
        self.export, self.nothing_new = self.folder / "all.sacct", self.folder / "last.sacct"
        if not self.nothing_new.exists():
            ingest.write_sacct(self.jobs, self.export)
            ingest.write_sacct(self.jobs.tail(100), self.nothing_new)

    def fresh(self, name):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        return self.folder / name

    def new_store(self):
        return ingest.Store(f"sqlite:///{self.fresh('store')}/jobs.sqlite")

    @cached_property
    def store(self):
        store = self.new_store()
        store.add(self.jobs)
        return store

    @cached_property
    def model(self):
        return forecast.train(self.jobs, SETTINGS)

    @cached_property
    def models(self):
        models = forecast.Models(self.fresh("models"))
        models.promote(models.save(self.model))
        return models

    @cached_property
    def forecaster(self):
        return forecast.Forecaster(self.model, self.jobs, SETTINGS)

    @cached_property
    def outlooks(self):
        some = self.forecaster.outlooks(self.jobs.tail(900), self.history.end)
        return np.resize(some, (self.count, some.shape[1]))

    @cached_property
    def examples(self):
        seen = ingest.observations(self.jobs)
        times = np.maximum(seen.time_s.to_numpy(float), 1)
        return seen.features.to_numpy(np.float32)[:, :50].copy(), times, np.asarray(seen.event)

    def fit_forest(self, features, times, events):
        self.forest = abrsf.AttentionSurvivalForest(n_jobs=-1, random_state=0)
        self.forest.fit(features, Surv.from_arrays(events, times))


def fit_regressor(features, times, _):
    forest = abrsf.AsymmetricForestRegressor(
        min_samples_leaf=5, max_features="sqrt", max_samples=min(len(times) // 2, 20_000), n_jobs=-1
    )
    return forest.fit(features, times)


REQUEST = ingest.Request(user="user003", limit_s=43_200)
# Each gives a function and its arguments. Only the call is timed. `evaluate`, `compare` and `tune`
# are timed through their commands.
CALLS = {
    "ingest.synthetic_jobs": lambda i: (ingest.synthetic_jobs, i.count, DAYS, SEED),
    "ingest.write_sacct": lambda i: (ingest.write_sacct, i.jobs, "/dev/null"),
    "ingest.read_jobs": lambda i: (ingest.read_jobs, i.export),
    "ingest.ingest_files": lambda i: (ingest.ingest_files, i.new_store(), i.export),
    "Store.add": lambda i: (i.new_store().add, i.jobs),
    "Store.jobs": lambda i: (i.store.jobs,),
    "ingest.observations": lambda i: (ingest.observations, i.jobs),
    "AttentionSurvivalForest.fit": lambda i: (i.fit_forest, *i.examples),
    "AttentionSurvivalForest.predict_quantiles": lambda i: (
        i.forest.predict_quantiles, i.examples[0], [0.5, 0.95],
    ),
    "AsymmetricForestRegressor.fit": lambda i: (fit_regressor, *i.examples),
    "forecast.train": lambda i: (forecast.train, i.jobs, SETTINGS),
    "Models.save": lambda i: (i.models.save, i.model),
    "Models.load": lambda i: (i.models.load,),
    "forecast.local_forecast": lambda i: (
        forecast.local_forecast, i.store, i.model, REQUEST, SETTINGS,
    ),
    "forecast.Forecaster": lambda i: (forecast.Forecaster, i.model, i.jobs, SETTINGS),
    "Forecaster.forecast": lambda i: (i.forecaster.forecast, REQUEST, i.history.end),
    "Forecaster.outlooks": lambda i: (i.forecaster.outlooks, i.jobs, i.history.end),
    "policies.decide_queue": lambda i: (
        policies.decide_queue, i.jobs.assign(priority=1, waited_s=60), i.outlooks, POLICY,
    ),
}  # fmt: skip


def memory_mb(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def call(function, *arguments):
    """Memory is the most that the call added to the process."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    held_mb, began, cpu_began = memory_mb("VmRSS"), time.monotonic(), time.process_time()
    function(*arguments)
    seconds, cpu_seconds = time.monotonic() - began, time.process_time() - cpu_began
    return Cost(seconds, cpu_seconds, max(memory_mb("VmHWM") - held_mb, 0))


def command(line, inputs):
    words = {
        "EXPORT": inputs.export,
        "NOTHING_NEW": inputs.nothing_new,
        "CPUS": inputs.cluster.size,
    }
    state = inputs.fresh("state") if line.startswith("ingest") else inputs.folder / "state"
    shutil.rmtree(state / "tuning", ignore_errors=True)  # or `tune` would resume
    return walltime("--state", state, *(words.get(word, word) for word in line.split()))


def print_table(heading, names, results, sizes):
    print(f"\n| {heading} | {' | '.join(f'{size:,} jobs' for size in sizes)} |")
    print("|---" * (len(sizes) + 1) + "|")
    for name in names:
        costs = (results.get((name, size)) for size in sizes)
        cells = (f"{c.cpu_seconds:.3g} s, {c.megabytes:,.0f} MB" if c else "" for c in costs)
        print(f"| `{name}` | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, nargs="*", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--only", default="", help="The rows to run.")
    options = parser.parse_args()
    folder = options.folder.absolute()
    saved, warm_up = folder / "results.jsonl", Inputs(folder, 900)
    chosen = [name for name in (*COMMANDS, *CALLS) if re.search(options.only, name)]
    for name in chosen if options.jobs else ():
        if name in CALLS:
            call(*CALLS[name](warm_up))
    for count in options.jobs:
        inputs = Inputs(folder, count)
        for name in chosen:
            cost = call(*CALLS[name](inputs)) if name in CALLS else command(name, inputs)
            print(f"{count:,} jobs, {name}: {cost}", flush=True)
            with saved.open("a") as file:
                print(json.dumps([name, count, *cost]), file=file)
    rows = map(json.loads, saved.read_text().splitlines())
    results = {(name, count): Cost(*cost) for name, count, *cost in rows}
    sizes = sorted({count for _, count in results})
    print_table("Command", COMMANDS, results, sizes)
    print_table("Library call", CALLS, results, sizes)


if __name__ == "__main__":
    main()
