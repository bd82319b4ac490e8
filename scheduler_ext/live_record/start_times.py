"""Whether forecasts of start times came true."""

import numpy as np
import pandas as pd

from scheduler_ext.live_record.record import StartTimes

_SHORTEST_WAIT_S = 60  # we say "under 1 min" of any shorter wait, so it counts as this


def told_at_submit(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return the forecasts that real jobs with `walltime=explain` got, as the log's `starts`."""
    told = jobs[jobs.latest_s.notna() & jobs.family.notna()]
    told = told[["at", "family", "submit", "typical_s", "latest_s"]]
    return told.assign(job_id=_whole_ids(told), submit=told.submit.fillna(told["at"]), was_given=1)


def judge(forecasts: pd.DataFrame, attempts: pd.DataFrame, known_until: float) -> StartTimes:
    """Judge each job's first forecast by the store, which knows nothing after `known_until`."""
    forecasts = forecasts.sort_values("at").drop_duplicates(["family", "submit"])
    runs = attempts.loc[
        attempts.family.isin(forecasts.family), ["family", "submit", "job_id", "start", "end"]
    ]
    pairs = forecasts.merge(runs, on=["family", "submit"], suffixes=("", "_run"))
    # The forecast for a whole array is for its next task to start.
    has_gone = pairs.start.fillna(pairs.end) < pairs["at"] // 1
    is_next_task = pairs.job_id_run.str.contains("_") & ~pairs.job_id.str.contains("_") & ~has_gone
    is_same = (pairs.job_id == pairs.job_id_run) | pairs.job_id_run.str.contains("+", regex=False)
    pairs = pairs[is_same | is_next_task]
    pairs = pairs.assign(waited_until=pairs.end.fillna(known_until))
    pairs = pairs.sort_values(["start", "waited_until"], ascending=[True, False])
    pairs = pairs.drop_duplicates(["family", "submit"])

    bound = pairs["at"] + pairs.latest_s.clip(lower=_SHORTEST_WAIT_S)
    has_started = pairs.start.notna()
    late = pairs.start.fillna(pairs.waited_until) > bound
    in_time = int((has_started & ~late).sum())
    cancelled = int((~has_started & ~late & pairs.end.notna()).sum())
    waits_s = (pairs.start - pairs["at"]).clip(lower=_SHORTEST_WAIT_S)
    ratios = (waits_s / pairs.typical_s.clip(lower=_SHORTEST_WAIT_S)).dropna()
    return StartTimes(
        in_time=in_time,
        late=int(late.sum()),
        still_open=len(forecasts) - in_time - int(late.sum()) - cancelled,
        cancelled=cancelled,
        typical_factor=float(np.median(np.maximum(ratios, 1 / ratios))) if len(ratios) else None,
    )


def _whole_ids(jobs: pd.DataFrame) -> pd.Series:
    return jobs.family.astype(int).astype("str")
