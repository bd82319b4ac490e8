"""A state folder with synthetic jobs, written as the hook, the service and ingest write them."""

import time

import pandas as pd

from ingest import Request, job_table
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.record_log import RecordLog
from scheduler_ext.journal.spool import Answer, Entry, Figures, Outcome, Spool, as_row
from scheduler_ext.live_record import read_live_record
from scheduler_ext.slurm.queue import QueuedJob

NOW = time.time() // 1
HOUR = 3600
DAY = 86_400
SIZE = {"cpus": 1, "nodes": 1}


class SyntheticSite:
    def __init__(self, state):
        self.state = state
        self.log = DecisionLog(state)
        self.record_log = RecordLog(state)
        self.metrics()

    def close(self):
        self.log.close()
        self.record_log.close()

    def metrics(self, file="walltime.prom", **values):
        values = {"last_poll_timestamp_seconds": NOW} | values
        lines = [f"walltime_{name} {value}\n" for name, value in values.items()]
        (self.state.folder / file).write_text("".join(lines))

    def spool(self, *entries):
        with Spool(self.log.spool_folder) as spool:
            for entry in entries:
                spool.write(entry)

    def poll(self):
        self.record_log.add_calls(self.log.take_in_spools(in_use=set()))

    def answer(self, at, outcome="quiet", name="align", limit_s=2 * HOUR, user="cy", **figures):
        """A call of the hook. It stays in the spool."""
        set_s = figures.pop("set_s", None)
        detail = figures.pop("detail", "")
        if "advised_s" in figures:
            figures["limit_s"] = figures.pop("advised_s")
        request = Request(user=user, name=name, limit_s=limit_s, **SIZE)
        row = as_row(Answer(at + 0.5, request, Outcome(outcome), detail, set_s))
        self.spool(Entry(row, None, 0, figures=Figures(**figures) if figures else None))

    def submit(self, job_id, at, outcome="quiet", ended="COMPLETED", ran_s=60, tasks=0, **more):
        """A real job that the service saw. With `ended=None`, accounting does not have it."""
        self.answer(at, outcome, **more)
        self.poll()
        job = {key: more[key] for key in ("user", "name", "limit_s") if key in more}
        job = {"user": "cy", "name": "align", "limit_s": 2 * HOUR} | job
        self.log.match([QueuedJob(str(job_id), job_id, submit=at, **job)])
        for task_id in [f"{job_id}_{task}" for task in range(tasks)] or [job_id]:
            if ended:
                self.account(task_id, at, ended, ran_s, **job)

    def account(self, job_id, at, state="COMPLETED", ran_s=60, **columns):
        job = {"job_id": str(job_id), "submit": at, "user": "cy", "name": "align", "state": state}
        job |= {"limit_s": 2 * HOUR, "start": at + 1, **SIZE} | columns
        if job["start"] is not None and state != "RUNNING":
            job = {"end": job["start"] + ran_s, "elapsed_s": ran_s} | job
        self.state.store().add(job_table(pd.DataFrame([job])))

    def read(self, **options):
        return read_live_record(self.state, NOW, **{"ask_slurm": False} | options)
