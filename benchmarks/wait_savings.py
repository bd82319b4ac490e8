"""Whether a shorter limit really starts a job as much sooner as walltime says.

    python benchmarks/wait_savings.py TRACES [--logs KTH ...] [--schedulers easy slurm]

Each log is replayed without walltime, and the model learns from the waits of that replay. In the
later half of the log, it is refitted eight times. Each job that is advised a shorter limit is given
its waits at both limits, as `suggest` would. Then the replay is run again from its submission, with
that one job asking for the shorter limit. The true saving is the difference between its two starts.
"""

import argparse
import copy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from replay_quality import LOGS

from forecast import Reason, Settings, fit_model
from forecast.advice import advise
from forecast.wait_advice import clear_saving_s, waits_at_limits
from ingest import History, read_jobs
from ingest.history.queue.events import record_queue_events
from ingest.history.timeline import in_order
from policies import Cluster
from policies.replay import records, simulation
from policies.replay.loop import advance
from policies.replay.workload import lay_out

REFITS = 8
ADVISED_JOBS = 2000  # are drawn after each refit
OTHER_JOBS = 10  # of those with a difference that is shown but not claimed, these are replayed
CLAIMED_JOBS = 40
NOTICED_S = 900


def replayed_table(workload):
    start = simulation.replay_unaided(workload).start
    run_s = workload.jobs["run_s"].astype(float)
    return workload.table.assign(start=start, end=start + run_s, elapsed_s=run_s)


def stated_savings(jobs, random):
    """One row for each advised job that was drawn, in order of submission."""
    settings = Settings()
    history = History(jobs, keep_features=True)
    submits = jobs.submit.to_numpy()
    model = None
    rows = []
    for period, (first, stop) in enumerate(
        pairwise(np.linspace(len(jobs) // 2, len(jobs), REFITS + 1).astype(int))
    ):
        fitted_at = submits[first] - 0.5
        history.record(jobs, until=fitted_at)
        model = fit_model(history, fitted_at, settings, model, advise=True)
        history.record(jobs, until=submits[stop - 1])
        arrays = history.arrays
        advice = advise(model, arrays.at_submit[first:stop], arrays.requests[first:stop], settings)
        advised = np.flatnonzero(advice.time["reason"] == Reason.PADDED)
        drawn = np.sort(random.permutation(advised)[:ADVISED_JOBS])
        for job in at_their_submissions(history, first + drawn, submits):
            limit_s = advice.time["suggested_s"][job - first]
            request = arrays.requests[job]
            wait, (shorter_s,) = waits_at_limits(model, history, request, [limit_s], submits[job])
            is_claimed = clear_saving_s(wait.typical_s, shorter_s) is not None
            rows.append((period, job, limit_s, wait.typical_s - shorter_s, is_claimed))
    return pd.DataFrame(rows, columns=["period", "job", "limit_s", "stated_s", "is_claimed"])


def at_their_submissions(history, numbers, submits):
    """Yield each job while the history's queue is as it was just before that job's second."""
    history.queue = history.queue.from_the_beginning()
    times = history.queue.times(history.arrays)
    events = in_order(times.as_events(np.arange(len(submits))))
    places = np.searchsorted(events["moment"], submits[numbers])
    for number, (done, place) in zip(numbers, pairwise([0, *places]), strict=True):
        record_queue_events(history.queue.arrays, events[done:place])
        yield number


def start_with_limit(replay, job, limit_s):
    """When the job would start with this limit. The replay must not have submitted it yet."""
    replay = copy.deepcopy(replay)
    record = replay.machine.jobs[job]
    record["hard_s"] = record["limit_s"] = limit_s
    record["run_s"] = min(record["run_s"], limit_s)
    ahead_s = 600
    while record["start"] == records.NONE:
        advance(replay, record["submit"] + ahead_s)
        ahead_s *= 2
    return record["start"]


def trials(log, traces, scheduler):
    file, size = LOGS[log]
    random = np.random.default_rng(0)
    workload = lay_out(read_jobs(traces / file).jobs, Cluster(size=size), scheduler)
    jobs = replayed_table(workload)
    stated = stated_savings(jobs, random)
    shuffled = stated[stated.stated_s >= NOTICED_S].sample(frac=1, random_state=random)
    place = shuffled.groupby(["period", "is_claimed"]).cumcount()
    tried = shuffled[place < np.where(shuffled.is_claimed, CLAIMED_JOBS, OTHER_JOBS)].sort_index()

    replay = simulation.prepare(workload, None, records.UNAIDED)
    true_s = []
    for job, limit_s in zip(tried.job, tried.limit_s, strict=True):
        advance(replay, int(jobs.submit[job]))
        true_s.append(jobs.start[job] - start_with_limit(replay, job, limit_s))
    return tried.assign(true_s=true_s, log=log, claimed_share=stated.is_claimed.mean())


def summary(tried):
    return pd.Series(
        {
            "Jobs replayed": f"{len(tried)}",
            "Stated, mean h": f"{tried.stated_s.mean() / 3600:.1f}",
            "True, mean h": f"{tried.true_s.mean() / 3600:.1f}",
            "Stated, median h": f"{tried.stated_s.median() / 3600:.1f}",
            "True, median h": f"{tried.true_s.median() / 3600:.1f}",
            "Started sooner": f"{(tried.true_s > 60).mean():.0%}",
            "By half the stated or more": f"{(tried.true_s >= tried.stated_s / 2).mean():.0%}",
            "Started later": f"{(tried.true_s < -60).mean():.0%}",
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--schedulers", nargs="+", default=["easy", "slurm"])
    options = parser.parse_args()
    for scheduler in options.schedulers:
        tried = pd.concat([trials(log, options.traces, scheduler) for log in options.logs])
        claimed = tried[tried.is_claimed]
        columns = {log: summary(rows) for log, rows in claimed.groupby("log", sort=False)}
        columns["All claimed"] = summary(claimed)
        columns["Not claimed"] = summary(tried[~tried.is_claimed])
        print(f"\n| {scheduler} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
        for name, row in pd.DataFrame(columns).iterrows():
            print(f"| {name} | {' | '.join(row)} |")
        shares = tried.groupby("log", sort=False).claimed_share.first()
        print("Advised jobs with a claim:", shares.map("{:.1%}".format).to_dict(), flush=True)


if __name__ == "__main__":
    main()
