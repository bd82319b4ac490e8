"""The kinds of job whose owners have most to gain from another time limit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast import Forecaster, Model, Settings, Verdict, last_moment
from forecast.outlook import PERCENTILES
from forecast.scores import held_seconds
from ingest import Request
from ingest.history import keys
from ingest.workflow_steps import step_of
from scheduler_ext.report.waste import ended_within_limits, widths

RECENT_DAYS = 90
_CANDIDATES = 150  # kinds that are forecast, by each of unused time and timeouts
_FEWEST_RUNS = 5  # that make a kind worth a line
_NEWEST_RUNS = 100  # that are drawn


@dataclass(frozen=True, slots=True)
class Kind:
    """One owner's ended jobs with like names, one size, and the limit that they last asked for."""

    owner: str
    name: str  # of the newest, or of their workflow step
    jobs: int
    timeouts: int
    limit_s: float
    advised_s: float
    gain_h: float  # given back by a shorter limit; or lost to timeouts, for a longer one
    runs_s: NDArray[np.float64]  # of the newest
    held_curve_s: NDArray[np.float32]  # the next one's percentiles

    @property
    def typical_s(self) -> float:
        return float(np.median(self.runs_s))


def find_gains(jobs: pd.DataFrame, model: Model, settings: Settings) -> list[Kind]:
    """Most to gain first."""
    now, forecaster = last_moment(jobs), Forecaster(model, jobs, settings)
    jobs = jobs.assign(width=widths(jobs)[1])
    jobs = ended_within_limits(jobs[jobs.submit >= now - RECENT_DAYS * 86_400])
    jobs = jobs.assign(kind=keys.kinds(keys.encode_jobs(jobs)))
    jobs = jobs[jobs.limit_s == jobs.groupby("kind").limit_s.transform("last")]
    jobs = jobs.assign(held_s=held_seconds(jobs), timed_out=jobs.state == "TIMEOUT")
    stakes = (jobs.limit_s - jobs.held_s) * jobs.width, jobs.timed_out * jobs.held_s * jobs.width
    largest = [stake.groupby(jobs.kind).sum().nlargest(_CANDIDATES).index for stake in stakes]
    candidates = jobs[jobs.kind.isin(largest[0].union(largest[1]))].groupby("kind")
    found = (_advise(runs, forecaster, now + 1, settings.risk) for _, runs in candidates)
    return sorted((kind for kind in found if kind), key=lambda kind: -kind.gain_h)


def _advise(runs: pd.DataFrame, forecaster: Forecaster, now: float, risk: float) -> Kind | None:
    newest = runs.tail(_NEWEST_RUNS)
    needed_s = newest.held_s[newest.timed_out | (newest.state == "COMPLETED")]
    if len(needed_s) < _FEWEST_RUNS:
        return None
    last = runs.iloc[-1].dropna()
    request = Request(**{name: last[name] for name in Request.__slots__ if name in last})
    answer = forecaster.forecast(request, now)
    advised_s = answer.suggested_s or request.limit_s
    if answer.verdict is Verdict.EXTEND:
        gained_s = runs.timed_out * runs.held_s
    # The advice is for the next job, but this line is to stay in a script for months.
    elif answer.verdict is Verdict.SHORTEN and (needed_s > advised_s).mean() <= risk:
        gained_s = (runs.held_s <= advised_s) * (request.limit_s - advised_s)
    else:
        return None
    if not gained_s.any():
        return None
    step = step_of(request.name, request.comment)
    return Kind(
        owner=request.user or request.account,
        name=step.name if step else request.name,
        jobs=len(runs),
        timeouts=int(runs.timed_out.sum()),
        limit_s=request.limit_s,
        advised_s=advised_s,
        gain_h=float(gained_s @ runs.width / 3600),
        runs_s=newest.held_s.to_numpy(),
        held_curve_s=answer.outlook[:PERCENTILES],
    )
