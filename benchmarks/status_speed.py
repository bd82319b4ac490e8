"""Times `walltime status`, start-up included, on a small and on a large synthetic state folder.

    python benchmarks/status_speed.py [JOBS]

The jobs are spread over 90 days, so a third lie in the default period. The log has an answer, a
queue decision and two actions for each. It also times the service's record of 50,000 waiting jobs.
"""

import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from timed_command import walltime

import forecast
from ingest import Request, job_table
from scheduler_ext.config import Config
from scheduler_ext.journal.decisions import QueueDecision
from scheduler_ext.journal.record_log import RecordLog
from scheduler_ext.journal.spool import Answer, Outcome, as_row
from scheduler_ext.service.planner import Wanted
from scheduler_ext.service.recorder import Recorder
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.state import State

DAYS = 90
WAITING_JOBS = 50_000
REASONS = "boost 900 of 1000: 90% for its expected run time and size\nsoft limit 9 min"


def synthetic_jobs(count, now):
    random = np.random.default_rng(0)
    submit = np.sort(random.uniform(now - DAYS * 86_400, now - 86_400, count)).round()
    start = submit + random.exponential(1800, count).round()
    elapsed_s = random.exponential(900, count).round()
    users = random.integers(0, count // 2000 + 2, count).astype(str)
    columns = {
        "job_id": np.arange(1, count + 1).astype(str),
        "user": np.char.add("user", users),
        "name": np.char.add("step_", random.choice(list("abcdefgh"), count)),
        "work_dir": np.char.add("/scratch/project/user", users),
        "submit": submit,
        "start": start,
        "end": start + elapsed_s,
        "elapsed_s": elapsed_s,
        "limit_s": random.choice([3600, 14_400], count),
        "cpus": random.choice([1, 8], count),
    }
    return job_table(pd.DataFrame(columns).assign(nodes=1, state="COMPLETED", cluster="synthetic"))


def fill_log(state, jobs):
    """One job in five is advised, and each has a boost and a forecast of its start."""
    with closing(RecordLog(state)) as log:
        log.add_stage(jobs.submit.min(), "order", {})
    request = as_row(Answer(0, Request(), Outcome.QUIET, "")).request
    families = jobs.job_id.str.partition("_")[0].astype(int)
    rows = jobs[["submit", "user", "name", "limit_s"]].assign(family=families)
    rows = rows.drop_duplicates("family")
    with closing(sqlite3.connect(state.folder / "decisions.sqlite")) as log, log:
        log.execute("CREATE TEMP TABLE jobs (submit, user, name, limit_s, family)")
        log.executemany("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", rows.itertuples(index=False))
        at = "submit + family % 997 / 1000.0"
        outcome = "CASE WHEN family % 5 THEN 'quiet' ELSE 'advised' END"
        log.executescript(
            f"""INSERT OR IGNORE INTO answers SELECT {at}, user, name, {outcome},
                    'shorten to 60 min at 3% risk', '{request}', limit_s, NULL, family FROM jobs;
                INSERT OR IGNORE INTO figures
                    SELECT {at}, user, 3600, NULL, NULL FROM jobs WHERE family % 5 = 0;
                INSERT INTO queue
                    SELECT submit + 9, family, family, 'order', 900, 540, '{REASONS}' FROM jobs;
                INSERT INTO actions SELECT submit + 9, family, submit, column1, column2, ''
                    FROM jobs CROSS JOIN (
                        VALUES ('boost', 'applied'), ('soft_limit', 'would_apply'));
                INSERT INTO starts
                    SELECT submit + 9, family, family, submit, 1200, 4200, family % 20 = 0
                    FROM jobs;
            """
        )


def time_status(count):
    with tempfile.TemporaryDirectory() as folder:
        state = State(Path(folder))
        jobs = synthetic_jobs(count, time.time())
        state.store().add(jobs)
        model = forecast.train(jobs.tail(20_000), forecast.Settings())
        state.models().promote(state.models().save(model))
        fill_log(state, jobs)
        best = min(walltime("status", "--state", folder) for _ in range(3))
    print(f"status, {count:,} synthetic jobs and answers: {best}")


def time_recorder():
    jobs = [QueuedJob(str(number), number, submit=1) for number in range(WAITING_JOBS)]
    wanted = [Wanted(job, 900, 0) for job in jobs]
    polls = {"every job is new": jobs, "a tenth of the boosts is revised": jobs[::10]}
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Recorder(State(Path(folder)))) as recorder,
    ):
        for what, changed in polls.items():
            began = time.monotonic()
            for job in changed:
                decision = QueueDecision(began, job.family, job.job_id, "order", 900, 540, REASONS)
                recorder.note_decision(job, decision)
            recorder.note_wanted(wanted)
            recorder.note_sent([Change(job.job_id, 900) for job in changed[:3000]], [])
            recorder.write(Config(stage="order"), began)
            print(
                f"record of {WAITING_JOBS:,} waiting jobs, {what}: {time.monotonic() - began:.2f} s"
            )


if __name__ == "__main__":
    time_recorder()
    time_status(300)
    time_status(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
