"""What came of the hook's answers: advice, `walltime=auto` limits, and those of stage shadow.

Each function takes the table of `submissions.read_submissions`.
"""

import math
from collections import Counter

import numpy as np
import pandas as pd

from forecast.outcomes import Outcomes
from scheduler_ext.journal.actions import declined_auto_phrase
from scheduler_ext.journal.spool import Outcome
from scheduler_ext.live_record.record import Advice, AutoLimits, Endings, ReasonCount, ShadowAnswers
from scheduler_ext.live_record.stored_jobs import Ending

# A limit is about the advised one within this factor or this time, since people round.
_ABOUT_FACTOR = 1.5
_ABOUT_S = 300
_DAY_S = 86_400


def advice(jobs: pd.DataFrame) -> Advice:
    is_advised = jobs.outcome == Outcome.ADVISED
    shown = jobs[is_advised]
    seen = jobs[jobs.is_seen]
    # For each piece of advice, the next like job. Its columns are NaN where there is none yet.
    next_jobs = seen.index.to_series().groupby(seen.kind).shift(-1).reindex(shown.index)
    successors = jobs.reindex(next_jobs.fillna(-1).astype(int)).set_axis(shown.index)

    has_limit = shown.advised_s.notna()
    has_successor = has_limit & next_jobs.notna()
    followed = has_successor & _is_about(successors.asked_s, shown.advised_s, shown.asked_s)
    moved_to_auto = has_successor & ~followed & (successors.outcome == Outcome.LIMIT_SET)
    saved_s = ((shown.asked_s - successors.asked_s) * successors.tasks)[followed]
    return Advice(
        shown=len(shown),
        followed=int(followed.sum()),
        moved_to_auto=int(moved_to_auto.sum()),
        not_followed=int((has_successor & ~followed & ~moved_to_auto).sum()),
        no_like_job=int((has_limit & ~has_successor).sum()),
        without_limit=int((~has_limit).sum()),
        unseen=int((~shown.is_seen).sum()),
        endings=_endings(successors.ending[followed]),
        given_back_s=float(saved_s[np.isfinite(saved_s) & (saved_s > 0)].sum()),
        too_little_history=int((jobs.was_thin == 1).sum()),
    )


def auto_limits(jobs: pd.DataFrame) -> AutoLimits:
    limited = jobs[jobs.outcome == Outcome.LIMIT_SET]
    reasons = Counter(map(declined_auto_phrase, jobs.declined.dropna()))
    return AutoLimits(
        limits_set=len(limited),
        unseen=int((~limited.is_seen).sum()),
        endings=_endings(limited.ending),
        declined=tuple(ReasonCount(*counted) for counted in reasons.most_common()),
    )


def shadow_answers(jobs: pd.DataFrame, known_until: float) -> ShadowAnswers:
    in_shadow = jobs[jobs.outcome == Outcome.SHADOW]
    would_advise = in_shadow[in_shadow.would_set == 0]
    shown = would_advise[_is_first_in_a_day(would_advise)]
    outcomes = Outcomes.of_jobs(shown.assign(account=""), known_until)
    tested, too_short = outcomes.put_to_test(shown.advised_s.to_numpy(float))
    return ShadowAnswers(
        advice=len(shown),
        tested=int(tested.sum()),
        too_short=int(too_short.sum()),
        auto_limits=len(in_shadow) - len(would_advise),
    )


def _is_about(asked_s: pd.Series, advised_s: pd.Series, before_s: pd.Series) -> pd.Series:
    """It must also be nearer to the advice than to the limit that was asked for before."""
    factor = _factor(asked_s, advised_s)
    is_near = (factor <= _ABOUT_FACTOR) | ((asked_s - advised_s).abs() <= _ABOUT_S)
    return is_near & (factor < _factor(asked_s, before_s).fillna(math.inf))


def _factor(one: pd.Series, other: pd.Series) -> pd.Series:
    return (one / other).where(one > other, other / one)


def _is_first_in_a_day(jobs: pd.DataFrame) -> pd.Series:
    """The hook advises on a kind of job once a day, but in shadow it logs every job."""
    advised_at: dict[int, float] = {}
    is_first = []
    for kind, at in zip(jobs.kind.tolist(), jobs["at"].tolist(), strict=True):
        is_first.append(at - advised_at.get(kind, -math.inf) >= _DAY_S)
        if is_first[-1]:
            advised_at[kind] = at
    return pd.Series(is_first, index=jobs.index, dtype=bool)


def _endings(endings: pd.Series) -> Endings:
    return Endings(**{one.name.lower(): int((endings == one).sum()) for one in Ending})
