"""Synthetic job tables for the tests."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from forecast import Forecaster, Settings, train
from ingest import Request, job_table, synthetic_history

END = 1_700_006_400.0
HOUR, DAY = 3600.0, 86_400.0
SETTINGS = Settings(trees=24, threads=2)
ASKED = Request("tester", name="solve", limit_s=12 * HOUR, cpus=8, nodes=1, mem_mb=16_000)
STEADY = np.random.default_rng(0).normal(HOUR, 100, 20).round().tolist()


@cache
def cluster():
    return synthetic_history(8000, 56, seed=1, end=END)


@cache
def model():
    return train(cluster().jobs, SETTINGS, END)


def runs(elapsed_s, first=END, gap_s=HOUR, **columns):
    """One user's jobs, each submitted and started `gap_s` after the one before has ended."""
    elapsed_s = np.array(elapsed_s, float)
    start = first + np.r_[0, np.cumsum(elapsed_s + gap_s)[:-1]]
    table = {
        "job_id": [f"{first:.0f}{place}" for place in range(len(start))],
        "submit": start, "start": start, "end": start + elapsed_s, "elapsed_s": elapsed_s,
        "user": "tester", "name": "solve", "state": "COMPLETED", "limit_s": 12 * HOUR,
        "cpus": 8, "nodes": 1, "mem_mb": 16_000, "array_size": 1,
    }  # fmt: skip
    return job_table(pd.DataFrame(table | columns))


def joined(*tables):
    return job_table(pd.concat(tables))


def told(own, longest_s=None, **changes):
    """The forecast for ASKED, with these changes, after the user's own jobs."""
    forecaster = Forecaster(model(), joined(cluster().jobs, own), SETTINGS)
    return forecaster.forecast(replace(ASKED, **changes), own.end.max() + HOUR, longest_s)


def as_known_at(jobs, moment):
    """The table that accounting would have given then."""
    jobs = jobs[jobs.submit <= moment].copy()
    jobs.loc[jobs.eligible > moment, "eligible"] = np.nan
    waiting, unended = ~(jobs.start <= moment), ~(jobs.end <= moment)
    jobs.loc[waiting, "start"] = np.nan
    jobs.loc[unended, ["end", "cpu_s", "peak_mem_mb"]] = np.nan
    jobs.loc[unended, "elapsed_s"] = moment - jobs.start
    jobs.loc[unended, "state"] = np.where(waiting[unended], "PENDING", "RUNNING")
    return jobs


def queued(waits_s, first=END - 20 * DAY, **columns):
    """Jobs of ten users, one every 15 minutes, that wait so long and then run for ten minutes."""
    submit = first + 900.0 * np.arange(len(waits_s))
    start = submit + np.round(waits_s)
    table = {
        "job_id": np.arange(len(submit)).astype(str), "submit": submit, "eligible": submit,
        "start": start, "end": start + 600, "elapsed_s": 600, "state": "COMPLETED",
        "user": [f"user{place % 10}" for place in range(len(submit))], "name": "solve",
        "limit_s": 12 * HOUR, "cpus": 8, "nodes": 1, "array_size": 1,
    }  # fmt: skip
    return job_table(pd.DataFrame(table | columns))


@cache
def strict_site():
    """A job that asks for half an hour or less starts at once, and any other after about 3 h."""
    random = np.random.default_rng(0)
    limits_s = random.choice([900, 1800, 4 * HOUR, 12 * HOUR], 1900)
    waits_s = np.where(limits_s > 1800, random.normal(3 * HOUR, 600, len(limits_s)), 0)
    return queued(waits_s, limit_s=limits_s)
