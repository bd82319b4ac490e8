"""Walks through a history, and scores our forecasts beside other ways to estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.util import Surv

from abrsf.asymmetric import armse
from forecast.bulk import held_outlooks
from forecast.kernel import blank_model_arrays
from forecast.model import Model
from forecast.peers import efficiency_regression, regressions, rules_of_thumb
from forecast.scores import (
    LEVELS,
    Scores,
    closeness,
    first_scored,
    held_seconds,
    pinball_losses,
    score_forecasts,
    within_limits,
)
from forecast.settings import Settings
from forecast.training import Progress
from forecast.waits.scores import Waited, WaitScores, score_waits
from forecast.walk import HELD_COLUMNS, PERCENTS, WAIT_COLUMNS, Period, walk_forward
from forecast.window import last_moment
from ingest import WalltimeError
from ingest.history.features import column
from ingest.history.state import cpu_efficiency

_SURVIVAL_SAMPLE = 2000  # concordance compares every pair
_RECENT_ERRORS = 20_000
_MEDIAN, _UPPER = PERCENTS.index(50), PERCENTS.index(95)


@dataclass(frozen=True, slots=True)
class MethodScores:
    """On ended jobs. A point estimate takes its quantiles from its own earlier errors."""

    method: str
    pinball: float
    accuracy: float
    rmse_s: float
    armse_s: float
    underestimates: float  # the share of jobs that outran the estimate
    coverage: float  # the share of jobs within the 95% quantile
    concordance: float
    integrated_brier: float


@dataclass(frozen=True, slots=True)
class EfficiencyScores:
    method: str
    mean_absolute_error: float
    rmse: float


@dataclass(frozen=True, slots=True)
class Evaluation:
    forecasts: pd.DataFrame  # from `walk_forward`: every job
    scores: Scores  # these and the rest leave out the first quarter of the jobs
    methods: tuple[MethodScores, ...]  # ours first
    efficiency: tuple[EfficiencyScores, ...]  # empty without CPU times
    waits: tuple[WaitScores, ...]  # ours first; empty where no job with a forecast wait has started


def evaluate(
    jobs: pd.DataFrame,
    settings: Settings,
    refit_days: float = 7,
    peers: bool = False,
    progress: Progress | None = None,
) -> Evaluation:
    """`peers` adds the methods that need fitting, which take several times as long as ours."""
    if not len(jobs):
        raise WalltimeError("there are no jobs to evaluate: name a file, or run `walltime ingest`")
    periods: list[Period] = []
    has_wait = np.zeros(len(jobs), bool)
    unattended = np.full((len(jobs), len(PERCENTS)), np.nan)

    def after(period: Period, model: Model | None) -> None:
        periods.append(period)
        has_wait[period.jobs] = bool(model and model.forecasts_waits)
        arrays = model.arrays if model else blank_model_arrays()
        uniform = np.zeros_like(arrays.forest.leaf_sharpness)
        forest = arrays.forest._replace(leaf_sharpness=uniform, tree_sharpness=uniform)
        features = period.history.arrays.at_submit[period.jobs]
        limits_s = jobs.limit_s.to_numpy()[period.jobs]
        outlooks = held_outlooks(
            arrays._replace(forest=forest), features, limits_s, settings.workers
        )
        unattended[period.jobs] = outlooks[:, np.array(PERCENTS) - 1]

    forecasts = walk_forward(jobs, settings, refit_days, progress, after)
    first = first_scored(jobs)
    held_s = np.where(jobs.end.notna(), held_seconds(jobs), np.nan)
    features = periods[-1].history.arrays.at_submit[: len(jobs)]
    scored = first + np.flatnonzero(~np.isnan(held_s[first:]))

    curves = {"walltime": forecasts[HELD_COLUMNS].to_numpy(), "attention off": unattended}
    points = {f"walltime {m.upper()}": forecasts[f"{m}_s"].to_numpy() for m in ("arfwt", "arfbe")}
    points |= rules_of_thumb(features)
    if peers:
        points |= regressions(periods, held_s, settings)
    methods = [
        _score(name, jobs.iloc[scored], found[scored, _MEDIAN], found[scored])
        for name, found in curves.items()
        if len(scored)
    ]
    for name, estimate_s in points.items() if len(scored) else ():
        estimate_s = np.where(np.isnan(estimate_s), points["request"], estimate_s)
        quantiles_s = _spread_by_past_errors(jobs, held_s, estimate_s, periods)
        if len(answered := scored[~np.isnan(estimate_s[scored])]):
            rows = jobs.iloc[answered]
            methods.append(_score(name, rows, estimate_s[answered], quantiles_s[answered]))

    truth = cpu_efficiency(jobs).where(jobs.end.notna()).to_numpy()
    guesses = {
        "walltime": forecasts.cpu_efficiency.to_numpy(),
        "last job": features[:, column("user_last_efficiency")],
    }
    if peers:
        guesses["random forest"] = efficiency_regression(periods, truth, settings)
    errors = pd.DataFrame(guesses).sub(truth, axis=0).iloc[first:].dropna()
    efficiency = (
        EfficiencyScores(str(name), float(error.abs().mean()), float((error**2).mean() ** 0.5))
        for name, error in errors.items()
        if len(error)
    )
    scores = score_forecasts(jobs, forecasts.iloc[first:])
    waits = _score_waits(jobs, forecasts, periods, first + np.flatnonzero(has_wait[first:]))
    return Evaluation(forecasts, scores, tuple(methods), tuple(efficiency), waits)


def _score_waits(
    jobs: pd.DataFrame, forecasts: pd.DataFrame, periods: Sequence[Period], rows: NDArray[np.int64]
) -> tuple[WaitScores, ...]:
    waited = Waited.of_jobs(jobs, last_moment(jobs))
    ours_s = forecasts[WAIT_COLUMNS].to_numpy()
    recent_s = np.empty_like(ours_s)
    for period in periods:
        recent_s[period.jobs] = waited.recent_quantiles(period.now)
    scored = waited.take(rows)
    found = (
        score_waits(method, scored, quantiles_s[rows])
        for method, quantiles_s in (("walltime", ours_s), ("recent waits", recent_s))
    )
    return tuple(filter(None, found))


def _spread_by_past_errors(
    jobs: pd.DataFrame,
    held_s: NDArray[np.float64],
    estimate_s: NDArray[np.float64],
    periods: Sequence[Period],
) -> NDArray[np.float64]:
    within_s = within_limits(jobs, estimate_s[:, None])
    ratios, ends = held_s / within_s[:, 0], jobs.end.to_numpy()
    quantiles_s = within_s.repeat(len(LEVELS), axis=1)
    for period in periods:
        before = slice(max(period.jobs.start - _RECENT_ERRORS, 0), period.jobs.start)
        known = ratios[before][(ends[before] < period.now) & ~np.isnan(ratios[before])]
        if len(known):
            quantiles_s[period.jobs] *= np.quantile(known, LEVELS)
    return quantiles_s


def _score(
    name: str,
    jobs: pd.DataFrame,
    estimate_s: NDArray[np.floating],
    quantiles_s: NDArray[np.floating],
) -> MethodScores:
    held_s, quantiles_s = held_seconds(jobs), within_limits(jobs, quantiles_s)
    estimate_s = within_limits(jobs, estimate_s[:, None])[:, 0]
    sample = slice(None, None, -(-len(jobs) // _SURVIVAL_SAMPLE))
    slack = 1 + 1e-5  # estimates pass through float32 logarithms
    return MethodScores(
        name,
        float(pinball_losses(jobs, quantiles_s).mean()),
        float(closeness(estimate_s, held_s).mean()),
        armse(held_s, estimate_s, underestimate_cost=1),
        armse(held_s, estimate_s),
        float(np.mean(held_s > estimate_s * slack)),
        float(np.mean(held_s <= quantiles_s[:, _UPPER] * slack)),
        *_survival_scores(held_s[sample], estimate_s[sample], quantiles_s[sample]),
    )


def _survival_scores(
    held_s: NDArray[np.float64], estimate_s: NDArray[np.float64], quantiles_s: NDArray[np.float64]
) -> tuple[float, float]:
    """Concordance, and the Brier score integrated over the middle 90% of log times."""
    log_times, ended = np.log(np.maximum(held_s, 1)) + 1, np.ones(len(held_s), bool)
    first, last = np.quantile(log_times, [0.05, 0.95])
    if not first < last:
        return np.nan, np.nan
    grid = np.linspace(first, last, 32, endpoint=False)
    curves = [1 - np.interp(grid, row, LEVELS, 0, 1) for row in np.log(quantiles_s) + 1]
    outcomes = Surv.from_arrays(ended, log_times)
    return (
        float(concordance_index_censored(ended, log_times, -estimate_s)[0]),
        float(integrated_brier_score(outcomes, outcomes, np.array(curves), grid)),
    )
