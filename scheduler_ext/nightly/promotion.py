"""Whether tonight's model may serve. Doubt counts in its favour, or noise would let the model age.

A candidate learns from the history up to a cut, and forecasts the jobs submitted since. One user's
jobs of one day tend to go wrong together, so they count as one piece of evidence, however many.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

import forecast
from forecast import Model, Settings, Walk
from forecast.outcomes import Outcomes, measure_risk, sure_mean, user_days
from forecast.promise import is_enough
from forecast.scores import pinball_losses
from forecast.walk import HELD_COLUMNS
from ingest import Store, WalltimeError
from scheduler_ext.nightly.check import Check
from scheduler_ext.nightly.wait_check import judge_waits

DAY_S = 86_400
CHECK_DAYS = 3  # also the most nights for which one odd day can hold a model back
CHECK_JOBS, LONGEST_CHECK_DAYS = 500, 14  # a quiet cluster looks further back, to find so many
MOST_HELD_OUT = 0.25  # of all jobs
_FEWEST_READ = 20_000
WORSE_BY = 0.05  # of the rival's loss


def jobs_to_check_on(store: Store, settings: Settings) -> pd.DataFrame:
    """The training window, or more: a window set far too small must not escape the check."""
    days = max(settings.window_days, LONGEST_CHECK_DAYS / MOST_HELD_OUT)
    jobs = max(settings.window_jobs, _FEWEST_READ)
    return forecast.training_window(store, replace(settings, window_days=days, window_jobs=jobs))


def check_candidate(
    walk: Walk, version: int | None, current: Model | None
) -> tuple[Check, Model | None]:
    """Gives the candidate too, if any job had ended by the cut."""
    jobs = walk.jobs
    now = forecast.last_moment(jobs)
    cut = _usual_cut(jobs, now)
    # A model that has seen the jobs would beat any candidate on them.
    rival = current
    if rival and _enough(jobs[(jobs.submit > max(cut, rival.through)) & (jobs.elapsed_s > 0)]):
        cut = max(cut, rival.through)
    else:
        version = rival = None
    try:
        candidate = walk.train(cut, previous=current)
    except WalltimeError:
        return Check(version), None

    models = [candidate, rival] if rival else [candidate]
    forecasts = walk.serve_after(models, cut)
    ours = forecasts[0]
    rivals = forecasts[1] if rival else None
    check = judge(jobs.loc[ours.index], ours, rivals, version, walk.settings.risk)
    if candidate.forecasts_waits:
        check = judge_waits(check, jobs, ours, rivals if rival and rival.forecasts_waits else None)
    return check, candidate


def judge(
    jobs: pd.DataFrame,
    ours: pd.DataFrame,
    rivals: pd.DataFrame | None,
    against: int | None,
    promised: float,
) -> Check:
    """`ours` and `rivals` are forecasts of `jobs`, row for row. No rivals: the requests."""
    limits_s = jobs.limit_s.where(jobs.limit_s.between(1, np.inf, inclusive="left"))
    theirs_s = (
        np.tile(limits_s, (len(HELD_COLUMNS), 1)).T if rivals is None else rivals[HELD_COLUMNS]
    )
    losses = pd.DataFrame(
        {
            "ours": pinball_losses(jobs, ours[HELD_COLUMNS].to_numpy()),
            "theirs": pinball_losses(jobs, np.asarray(theirs_s)),
        },
        jobs.index,
    )
    losses = losses.loc[np.isfinite(losses.to_numpy()).all(axis=1)]
    if losses.empty:
        return Check(against)
    daily = losses.groupby(user_days(jobs.loc[losses.index])).mean()
    now = forecast.last_moment(jobs)
    outcomes = Outcomes.of_jobs(jobs, now)
    record = measure_risk(outcomes, ours.suggested_s.to_numpy(), limits_s.to_numpy())
    check = Check(
        against,
        days=(now - float(jobs.submit.min())) / DAY_S,
        jobs=len(losses),
        user_days=len(daily),
        loss=float(daily.ours.mean()),
        rival_loss=float(daily.theirs.mean()),
        tested=record.tested,
        risk=record.risk,
    )
    excess = daily.ours - (1 + WORSE_BY) * daily.theirs
    if is_enough(check.jobs, check.user_days) and sure_mean(excess) > 0:
        refusal = (
            f"its forecasts are clearly worse than {check.rival} (a loss of {check.loss:.3f} "
            f"against {check.rival_loss:.3f}, on {check.jobs:,} recent jobs)"
        )
    elif record.misses(promised):
        refusal = (
            f"its risk is clearly untrue ({check.risk:.1%} of {check.tested:,} recent jobs outran "
            f"its advice, where {promised:.1%} is promised)"
        )
    else:
        return check
    return replace(check, refusal=refusal)


def _usual_cut(jobs: pd.DataFrame, now: float) -> float:
    submits = jobs.submit.to_numpy()
    with_enough_jobs = max(submits[-CHECK_JOBS:][0], now - LONGEST_CHECK_DAYS * DAY_S)
    wanted = min(now - CHECK_DAYS * DAY_S, with_enough_jobs)
    return float(max(wanted, np.quantile(submits, 1 - MOST_HELD_OUT)))


def _enough(jobs: pd.DataFrame) -> bool:
    return is_enough(len(jobs), len(np.unique(user_days(jobs))))
