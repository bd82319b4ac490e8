"""What a kind's jobs would have gained in waiting, with the time limit of their fix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forecast.wait_advice import clear_saving_s
from scheduler_ext.digest.selection import Selection
from scheduler_ext.time_text import spoken_wait
from scheduler_ext.waste.fixes import Fix

_JOBS_A_KIND = 12
_LOOKS = 28  # at the past queue, since each is a pass over the history
_WORTH_SAYING_S = 60


@dataclass(frozen=True, slots=True)
class Gain:
    """Means over some of a kind's jobs."""

    before_s: float  # the typical wait that is forecast at the limit that they had
    after_s: float
    sooner_s: float  # counting only the differences that `suggest` would claim


def waiting_gains(fixes: Sequence[Fix], selection: Selection) -> Mapping[int, Gain]:
    """Return one, by the kind's key, for each fix that shortens a limit, if waits are forecast."""
    new_limits_s = {row: fix.first_limit_s for fix in fixes for row in _sample(fix)}
    if not new_limits_s:
        return {}
    jobs = selection.recent.loc[list(new_limits_s)]
    forecaster = selection.finder.forecaster
    released = _released(jobs)
    looks = np.unique(released.quantile(np.linspace(0, 1, _LOOKS), interpolation="lower"))
    # A look is just before a release, so that the job does not meet itself in the queue.
    moments = pd.Series(looks[np.searchsorted(looks, released, "right") - 1] - 1)
    both = pd.concat([jobs, jobs.assign(limit_s=pd.Series(new_limits_s))])
    before_s, after_s = forecaster.past_waits_s(both, pd.concat([moments, moments])).reshape(2, -1)
    after_s = np.minimum(after_s, before_s)
    saving_s = [clear_saving_s(*waits_s) or 0 for waits_s in zip(before_s, after_s, strict=True)]
    # No job can gain more than it really waited.
    sooner_s = np.minimum(saving_s, (jobs.start - released).to_numpy())
    table = pd.DataFrame({"before_s": before_s, "after_s": after_s, "sooner_s": sooner_s})
    means = table.groupby(jobs.kind.to_numpy()).mean().dropna()
    return {int(key): Gain(*row) for key, row in zip(means.index, means.to_numpy(), strict=True)}


def waiting_in_words(fix: Fix, gain: Gain | None) -> str:
    """Empty where there is nothing to say."""
    jobs = fix.kind.jobs
    waited_s = (jobs.start - _released(jobs)).mean()
    if not fix.is_actionable:
        return ""
    if fix.kind.largest.is_lost_work:
        return "A job that is killed must wait and run all over again."
    if not waited_s >= _WORTH_SAYING_S:
        return "These jobs hardly waited, so it is others' jobs that would start sooner."
    waited = f"These jobs waited {spoken_wait(waited_s)} on average."
    if gain and gain.sooner_s >= _WORTH_SAYING_S:
        sooner = spoken_wait(gain.sooner_s)
        return f"{waited} With this limit, they would have started about {sooner} sooner."
    if gain and gain.after_s < 0.9 * gain.before_s:
        return (
            f"{waited} Like jobs with this limit wait {1 - gain.after_s / gain.before_s:.0%} less "
            "in the same queue, though not only because of it."
        )
    return f"{waited} A smaller request fits more gaps, but no clear gain is forecast."


def _sample(fix: Fix) -> pd.Index:
    """Return a few jobs, spread over the period, that asked for more than the new limit."""
    jobs = fix.kind.jobs
    longer = jobs.index[jobs.limit_s > (fix.first_limit_s or np.inf)]
    return longer[:: len(longer) // _JOBS_A_KIND + 1]


def _released(jobs: pd.DataFrame) -> pd.Series:
    return jobs.eligible.fillna(jobs.submit).clip(upper=jobs.start)
