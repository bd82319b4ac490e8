"""How good forecasts and advice turned out to be."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast.outcomes import Outcomes, is_shorter, measure_risk
from forecast.walk import HELD_COLUMNS, PERCENTS
from forecast.window import last_moment

LEVELS = np.array(PERCENTS) / 100


@dataclass(frozen=True, slots=True)
class Scores:
    """NaN where no job can tell."""

    jobs: int
    pinball: float  # mean quantile loss in log time: lower is better
    accuracy: float  # the smaller of median and truth over the larger
    advised: int  # jobs offered a shorter limit, or one where they had none
    tested: int  # of those, the ones that completed or outran it
    cut_short: float  # the share of the tested that outran it
    reclaimed: float  # the share of all unused requested time that the advice gave back


def held_seconds(jobs: pd.DataFrame) -> NDArray[np.float64]:
    """The time that each job has held its nodes, at most its limit; NaN where that is none."""
    held_s = jobs.elapsed_s.clip(upper=jobs.limit_s.where(jobs.limit_s > 0))
    return held_s.where(jobs.elapsed_s > 0).to_numpy()


def first_scored(jobs: pd.DataFrame) -> int:
    """The first quarter of the jobs that ran only warms the models up."""
    ran = np.flatnonzero(jobs.elapsed_s > 0)
    return int(ran[len(ran) // 4]) if len(ran) else 0


def pinball_losses(jobs: pd.DataFrame, quantiles_s: NDArray[np.floating]) -> NDArray[np.float64]:
    """Each job's mean loss at LEVELS. A running job shows only the quantiles that it has passed."""
    error = np.log(held_seconds(jobs)[:, None] / within_limits(jobs, quantiles_s))
    too_high = np.where(jobs.end.notna().to_numpy()[:, None], (LEVELS - 1) * error, 0)
    return np.maximum(LEVELS * error, too_high).mean(axis=1)


def closeness(estimate_s: NDArray[np.float64], held_s: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.minimum(estimate_s, held_s) / np.maximum(estimate_s, held_s)


def within_limits(jobs: pd.DataFrame, seconds: NDArray[np.floating]) -> NDArray[np.float64]:
    """(jobs, any) cut to between a second and each job's limit."""
    limits_s = jobs.limit_s.where(jobs.limit_s > 0, np.inf).to_numpy()
    return np.minimum(seconds, limits_s[:, None]).clip(min=1)


def score_forecasts(jobs: pd.DataFrame, forecasts: pd.DataFrame) -> Scores:
    """`forecasts` is from `walk_forward`, or any rows of it; `jobs` is its job table."""
    now = last_moment(jobs)
    jobs = jobs.loc[forecasts.index]
    ran = ~np.isnan(held_seconds(jobs))
    jobs, forecasts = jobs[ran], forecasts[ran]
    held_s = held_seconds(jobs)
    limit_s = jobs.limit_s.to_numpy()
    ended = jobs.end.notna().to_numpy()
    quantiles_s = within_limits(jobs, forecasts[HELD_COLUMNS].to_numpy())
    median_s = quantiles_s[:, PERCENTS.index(50)]

    suggested_s = forecasts.suggested_s.to_numpy()
    advised = is_shorter(suggested_s, limit_s)
    record = measure_risk(Outcomes.of_jobs(jobs, now), suggested_s, limit_s)
    unused = np.isfinite(limit_s) & ended
    saved = unused & advised & (held_s <= suggested_s)
    return Scores(
        jobs=len(jobs),
        pinball=_ratio(pinball_losses(jobs, quantiles_s).sum(), len(jobs)),
        accuracy=_ratio(closeness(median_s, held_s)[ended].sum(), int(ended.sum())),
        advised=int(advised.sum()),
        tested=record.tested,
        cut_short=np.nan if record.risk is None else record.risk,
        reclaimed=_ratio(
            (limit_s[saved] - suggested_s[saved]).sum(), (limit_s[unused] - held_s[unused]).sum()
        ),
    )


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan
