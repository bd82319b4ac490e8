"""How the digest's shorter limits would have fared, had their owners pasted them and left them.

    python benchmarks/digest_lines.py LOG... [--at 0.6 0.7 0.8 0.9]

At each share of a log's jobs, a model is trained and the digests are written from what was known
then. Each line is tried on its kind's jobs of the next four weeks that asked for the old limit.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from forecast import Settings, train
from ingest import read_jobs
from ingest.history import keys
from scheduler_ext.config import Config
from scheduler_ext.digest.ledger import Memory
from scheduler_ext.digest.selection import Selection, Summary

LATER_S = 28 * 86_400
TRAINED_ON = 100_000


def as_known_at(jobs, moment):
    known = jobs[jobs.submit <= moment].tail(TRAINED_ON).reset_index(drop=True)
    is_open = known.end > moment
    is_waiting = is_open & ~(known.start <= moment)
    return known.assign(
        start=known.start.mask(is_waiting),
        end=known.end.mask(is_open),
        elapsed_s=known.elapsed_s.mask(is_open, moment - known.start).mask(is_waiting),
        state=known.state.mask(is_open, "RUNNING").mask(is_waiting, "PENDING"),
        cpu_s=known.cpu_s.mask(is_open),
        peak_mem_mb=known.peak_mem_mb.mask(is_open),
    )


def tried_lines(jobs, moment):
    known = as_known_at(jobs, moment)
    selection = Selection(known, 7, Config(), Settings(), partial(train, known, Settings()))
    later = jobs[jobs.submit.between(moment, moment + LATER_S, "right")]
    kinds = keys.kinds(keys.encode_jobs(later))
    for user in selection.users:
        summary = selection.for_mail(user, Memory())
        for fix in summary.fixes if isinstance(summary, Summary) else ():
            if not (fix.limit_s and fix.limit_s < fix.request.limit_s):
                continue
            runs = later[(kinds == fix.kind.key) & (later.limit_s == fix.request.limit_s)]
            completed = runs[runs.state == "COMPLETED"]
            yield {
                "source": "model" if fix.forecast.new_limit_s else "runs alone",
                "lines": 1,
                "jobs": len(completed),
                "killed": (completed.elapsed_s > fix.limit_s).sum(),
                "kept": fix.limit_s / fix.request.limit_s,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--at", type=float, nargs="+", default=[0.6, 0.7, 0.8, 0.9])
    options = parser.parse_args()
    print("| Log | Line from | Lines | Later jobs | Cut short | Mean over lines | Limit left |")
    print("|---|---|---|---|---|---|---|")
    for log in options.logs:
        jobs = read_jobs(log).jobs
        moments = np.quantile(jobs.submit, options.at)
        lines = pd.DataFrame([line for moment in moments for line in tried_lines(jobs, moment)])
        for source, own in lines.groupby("source") if len(lines) else ():
            print(
                f"| {log.name} | {source} | {len(own)} | {own.jobs.sum():,} "
                f"| {own.killed.sum() / max(own.jobs.sum(), 1):.1%} "
                f"| {(own.killed / own.jobs).mean():.1%} | {own.kept.median():.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
