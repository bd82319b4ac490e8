"""One table of real jobs: what the hook answered to each, and what accounting knows of it.

The log has a job at once, but not its end, and also holds `--test-only` and rejected submissions.
The store has the end, and the jobs that the hook missed, but lags behind.
"""

import math
from collections import defaultdict

import numpy as np
import pandas as pd

from ingest import Request
from ingest.job_kinds import KIND_COLUMNS, number_kinds
from scheduler_ext.journal.decisions import SUBMIT_LAG_S, SUBMIT_SLACK_S
from scheduler_ext.journal.spool import Outcome, read_request
from scheduler_ext.live_record.log_reader import LogReader
from scheduler_ext.live_record.stored_jobs import Ending, as_submissions

_APPEARS_WITHIN_S = 2  # a job is in the queue this long after the hook has answered, as a rule
_COUNTED = (Outcome.ADVISED, Outcome.LIMIT_SET, Outcome.SHADOW)
_OF_ANSWER = [
    "at", "outcome", "asked_s", "advised_s", "would_set", "typical_s", "latest_s", "declined",
    "was_thin",
]  # fmt: skip


def read_submissions(log: LogReader, attempts: pd.DataFrame, looked_at: float) -> pd.DataFrame:
    """Return the period's jobs in the order of submission.

    The columns are those of `as_submissions` and of the log's answers, `kind`, and `is_seen`. That
    is False for an answer that came after the service last `looked_at` the queue. It may be no job.
    """
    stored = as_submissions(attempts)
    answers = log.answers()
    places = _places_by_id(answers, stored)

    # Where the store lacks an answer's job, only the answer tells what was asked for.
    is_lacking = places.isna() & (answers.family.notna() | answers.outcome.isin(_COUNTED))
    lacking = _with_requests(answers[is_lacking], log)
    without_id = lacking[lacking.family.isna()]
    places = places.fillna(_places_by_moment(without_id, stored[~stored.index.isin(places)]))
    lacking = lacking[places[lacking.index].isna()]
    lacking = lacking[lacking.family.notna() | (lacking["at"] > looked_at - _APPEARS_WITHIN_S)]

    found = places.dropna().drop_duplicates(keep="last").astype(int)
    stored = stored.join(answers.loc[found.index, _OF_ANSWER].set_axis(found))
    stored["at"] = stored["at"].fillna(stored.submit)
    stored["asked_s"] = stored.asked_s.fillna(stored.limit_s)
    jobs = pd.concat(
        [
            stored.assign(is_seen=True),
            lacking.assign(is_seen=lacking.family.notna(), ending=int(Ending.NOT_YET)),
        ]
    )
    jobs = jobs.sort_values(["at", "family"], ignore_index=True)
    return jobs.assign(kind=number_kinds(jobs))


def _places_by_id(answers: pd.DataFrame, stored: pd.DataFrame) -> pd.Series:
    """Return each answer's row of `stored`, or NaN. The time tells the jobs of one id apart."""
    pairs = pd.merge(
        answers[["family", "at"]].dropna().reset_index(names="answer"),
        stored[["family", "submit"]].reset_index(names="place"),
        on="family",
    )
    pairs = pairs[(pairs.submit - pairs["at"]).abs() <= SUBMIT_LAG_S + 1]
    places = pairs.drop_duplicates("answer").set_index("answer").place
    return places.reindex(answers.index).astype(float)


def _places_by_moment(answers: pd.DataFrame, unclaimed: pd.DataFrame) -> pd.Series:
    """The same for jobs that the service never saw, as when it stopped before its next poll."""
    near = unclaimed[unclaimed.submit >= answers["at"].min() - 2]
    near = near[near.user.isin(answers.user) & near["name"].isin(answers["name"])]
    candidates = defaultdict[tuple, list[int]](list)
    for place, user, name, submit in near[["user", "name", "submit"]].itertuples():
        candidates[user, name, submit // 1].append(place)
    places = {}
    # The latest come first, or a trial with --test-only would take the job that followed it.
    latest_first = answers.sort_values("at", ascending=False)
    for answer, user, name, at in latest_first[["user", "name", "at"]].itertuples():
        for second in (at // 1, at // 1 + 1, (at - SUBMIT_SLACK_S) // 1):
            if free := candidates.get((user, name, second)):
                places[answer] = free.pop()
                break
    return pd.Series(places, dtype=float)


def _with_requests(answers: pd.DataFrame, log: LogReader) -> pd.DataFrame:
    texts = log.requests(answers["row"].astype(int).tolist())
    requests = [read_request(text) if text else Request() for text in texts]
    columns = {}
    for name in (*KIND_COLUMNS[1:], "array_size"):
        kind = "str" if isinstance(getattr(Request(), name), str) else np.float64
        values = [getattr(request, name) for request in requests]
        columns[name] = pd.Series(values, index=answers.index, dtype=kind)
    return answers.assign(**columns, submit=math.nan).rename(columns={"array_size": "tasks"})
