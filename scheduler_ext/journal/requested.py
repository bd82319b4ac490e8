"""Undoes `walltime=auto` in job records. Accounting keeps only the limit that we set, and a model
that learnt from its own answers would ratchet them down."""

import math
from contextlib import closing

import pandas as pd

from ingest import Added, Store
from policies.auto_limits import steps_s
from scheduler_ext.journal.decisions import SUBMIT_LAG_S, SUBMIT_SLACK_S, DecisionLog
from scheduler_ext.journal.log_file import FILE_NAME
from scheduler_ext.state_folder import StateFolder


def as_requested(jobs: pd.DataFrame, log: DecisionLog) -> pd.DataFrame:
    """The job table with each owner's own limit wherever the one that it shows is ours."""
    if jobs.empty:
        return jobs
    # A requeued run has a new submit time, but keeps its id and its limit.
    families = jobs["job_id"].str.replace(r"\D.*", "", regex=True).replace("", None).astype(float)
    if not (rows := log.limits_set(families.dropna().unique().tolist(), jobs["submit"].min())):
        return jobs
    # Accounting has whichever step the limit had been raised to when the job ended.
    steps = [
        (at, user, name, family, step_s, asked_s)
        for at, user, name, family, set_s, asked_s in rows
        for step_s in steps_s(set_s, math.inf if asked_s is None else asked_s)
    ]
    edits = pd.DataFrame(steps, columns=["at", "user", "name", "family", "limit_s", "asked_s"])
    edits = edits.astype({"user": "str", "name": "str", "family": float, "limit_s": float})
    edits["submit"] = (edits["at"] - SUBMIT_SLACK_S) // 1  # the earliest that Slurm may show
    ours = jobs[["user", "name", "limit_s", "submit"]].assign(family=families)
    ours = ours.reset_index(drop=True)
    ours = ours[ours["limit_s"].isin(edits["limit_s"]) & ours["user"].isin(edits["user"])]
    ours = ours.dropna(subset="submit").sort_values("submit").reset_index(names="row")

    matched = edits["family"].notna()
    by_id = pd.merge_asof(ours, edits[matched], on="submit", by=["family", "user", "limit_s"])
    # The service has not seen every job: some reach accounting first, or end while it is down.
    by_moment = pd.merge_asof(
        ours, edits[~matched], on="submit", by=["user", "name", "limit_s"], tolerance=SUBMIT_LAG_S
    )
    asked_s = by_id["asked_s"].fillna(by_moment["asked_s"]).set_axis(ours["row"]).dropna()
    limits_s = jobs["limit_s"].to_numpy(copy=True)
    limits_s[asked_s.index] = asked_s
    return jobs.assign(limit_s=limits_s)


class RequestedStore(Store):
    """A store that holds owners' requests, so that nothing that reads it can see our edits."""

    def __init__(self, url: str, cluster: str | None, state: StateFolder) -> None:
        super().__init__(url, cluster)
        self._owner = state

    def add(self, jobs: pd.DataFrame) -> Added:
        if (self._owner.folder / FILE_NAME).exists():
            with closing(DecisionLog(self._owner)) as log:
                log.take_in_spools()
                jobs = as_requested(jobs, log)
        return super().add(jobs)
