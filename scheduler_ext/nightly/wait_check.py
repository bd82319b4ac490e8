"""The part of the nightly check that judges the candidate's waits."""

from dataclasses import replace

import numpy as np
import pandas as pd

import forecast
from forecast.outcomes import sure_mean, user_days
from forecast.promise import is_enough
from forecast.waits.scores import Waited
from forecast.walk import WAIT_COLUMNS
from scheduler_ext.nightly.check import Check

# One outage makes all users' waits go wrong together, so these allow more than for run times.
_WORSE_BY = 0.25  # of the rival's loss
_NEGLIGIBLE_LOSS = 0.05


def judge_waits(
    check: Check, jobs: pd.DataFrame, ours: pd.DataFrame, rivals: pd.DataFrame | None
) -> Check:
    """Return the check with the losses of the waits, and with a refusal if they call for one.

    Args:
        jobs: The whole job table, of whose newest rows `ours` and `rivals` are forecasts.
        rivals: None, where no other model forecasts waits: the candidate then faces the waits of
            the last jobs that had started.
    """
    if ours.empty:
        return check
    all_waited = Waited.of_jobs(jobs, forecast.last_moment(jobs))
    waited = all_waited.take(jobs.index.get_indexer(ours.index))
    jobs = jobs.loc[ours.index]
    if rivals is None:
        rival = "recent waits"
        theirs_s = all_waited.recent_quantiles(jobs.submit.min())[None]
    else:
        rival = check.rival
        theirs_s = rivals[WAIT_COLUMNS].to_numpy()
    losses = pd.DataFrame(
        {
            "ours": waited.pinball_losses(ours[WAIT_COLUMNS].to_numpy()),
            "theirs": waited.pinball_losses(theirs_s),
        }
    )
    was_eligible = ~np.isnan(waited.wait_s)
    daily = losses[was_eligible].groupby(user_days(jobs[was_eligible])).mean()
    if not is_enough(int(was_eligible.sum()), len(daily)):
        return check

    loss = float(daily.ours.mean())
    rival_loss = float(daily.theirs.mean())
    check = replace(check, wait_loss=loss, wait_rival_loss=rival_loss, wait_rival=rival)
    excess = daily.ours - (1 + _WORSE_BY) * daily.theirs
    if check.refusal or sure_mean(excess) <= _NEGLIGIBLE_LOSS:
        return check
    refusal = (
        f"its forecasts of waits are clearly worse than {rival} (a loss of {loss:.3f} "
        f"against {rival_loss:.3f}, on {was_eligible.sum():,} recent jobs)"
    )
    return replace(check, refusal=refusal)
