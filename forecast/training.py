"""Trains a model on what was known at a moment."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from abrsf.attention import with_attention
from abrsf.fitting import Fitter
from forecast import calibration
from forecast.anchors import anchor_rows, anchors_of
from forecast.attention_keys import job_keys, untuned_forest
from forecast.bulk import forecast_jobs
from forecast.ceilings import find_ceilings
from forecast.examples import Examples, draw_examples, started_jobs
from forecast.forest_inputs import job_fitter, job_tuning
from forecast.kernel import ModelArrays
from forecast.model import Model, Trials
from forecast.settings import Settings
from forecast.usage import (
    USAGE_COLUMNS,
    UsageArrays,
    blank_usage,
    memory_deviations,
    own_efficiency,
)
from forecast.window import last_moment
from ingest import History, WalltimeError
from ingest.history import keys
from ingest.history.arrays import OUT_OF_MEMORY

Progress = Callable[[int, int], None]  # steps done, and steps in all

_USAGE_TREES = 32
_LATER_SHARE, _LATER_DAYS, _FEWEST_LATER = 0.2, 28, 3000
_RETUNE_SHARE = 0.15  # of the window being new


def train(
    jobs: pd.DataFrame,
    settings: Settings,
    now: float | None = None,
    progress: Progress | None = None,
) -> Model:
    """A model of a job table as it stood at `now`, by default its last moment."""
    now = last_moment(jobs) if now is None else now
    jobs = jobs[jobs.submit <= now][-settings.window_jobs :]
    history = History(jobs, keep_features=True)
    history.record(jobs, until=now)
    model = fit_model(history, now, settings, advise=True, progress=progress)
    if model is None:
        raise WalltimeError(
            f"nothing to learn from: none of {len(jobs):,} jobs has run and ended in the last"
            f" {settings.window_days:g} days of the history. Run `walltime ingest` first"
        )
    return model


def fit_model(
    history: History,
    now: float,
    settings: Settings,
    previous: Model | None = None,
    *,
    advise: bool = False,
    progress: Progress | None = None,
) -> Model | None:
    """Learn from what the history has recorded. None where no job has ended.

    Args:
        previous: Its attention and W are kept until enough of the window is new.
        advise: Also prepare what only advice needs: calibration, memory and CPU efficiency.
    """
    step = progress or (lambda done, total: None)
    runs = history.arrays.runs
    jobs = started_jobs(history, settings, now)
    if np.isnan(runs["end"][jobs]).all():
        return None
    step(1, 4)
    if previous and np.mean(runs["start"][jobs] > previous.tuned_through) >= _RETUNE_SHARE:
        previous = None
    random = np.random.default_rng(settings.seed)
    examples = draw_examples(history, jobs, now, random)
    fitter = job_fitter(examples, random, settings.workers)
    compared = previous.arrays.forest.keys if previous else job_keys(examples)
    forest = untuned_forest(fitter.grow(settings.trees), compared, examples, examples.submits.max())
    landmarks = anchors_of(examples.features)
    rows = anchor_rows(landmarks, examples.log_times, examples.outcomes, examples.ended)
    arrays = ModelArrays(forest, rows, np.ones(2))
    step(2, 4)

    trials = calibration.no_trials(0)
    cut = _start_of_later_slice(runs["submit"][jobs], now)
    earlier, later = runs["end"][examples.jobs] < cut, runs["submit"][examples.jobs] >= cut
    tried = jobs[:0]
    if previous:
        forest = with_attention(forest, previous.arrays.forest)
        arrays = ModelArrays(forest, rows, previous.arrays.asymmetric_weights)
    elif earlier.any() and later.any():
        at_cut = untuned_forest(forest.trees, compared, examples, examples.submits[earlier].max())
        tuned, weights = fitter.tune(at_cut, job_tuning(examples, arrays, earlier, later))
        pilot = ModelArrays(tuned, rows, weights)
        arrays = ModelArrays(with_attention(forest, tuned), rows, weights)
        if advise:
            tried = jobs[runs["submit"][jobs] >= cut][-calibration.MEMORY_JOBS :]
            trials = _try_advice(pilot, history, tried, settings)
    step(3, 4)

    all_trials = calibration.no_trials(tried.max(initial=-1) + 1)
    all_trials[tried] = trials
    model = Model(
        arrays,
        _grow_usage(fitter, examples, arrays, runs[examples.jobs]) if advise else blank_usage(),
        Trials(runs["attempt"][tried], trials),
        calibration.calibrate(runs[: len(all_trials)], all_trials, now),
        find_ceilings(history.arrays.requests[jobs if advise else jobs[:0]]),
        history.never_recorded,
        trained_at=time.time(),
        through=float(now),
        jobs=len(jobs),
        tuned_through=previous.tuned_through if previous else float(now),
    )
    step(4, 4)
    return model


def _start_of_later_slice(submits: NDArray[np.float64], now: float) -> float:
    recent = max(int(np.sum(submits >= now - _LATER_DAYS * 86_400)), _FEWEST_LATER)
    return float(np.quantile(submits, 1 - min(_LATER_SHARE, recent / len(submits))))


def _try_advice(
    pilot: ModelArrays, history: History, jobs: NDArray[np.int64], settings: Settings
) -> NDArray[np.float32]:
    features, limits_s = history.arrays.at_submit[jobs], history.arrays.requests[jobs, keys.LIMIT]
    offers_s = forecast_jobs(pilot, features, limits_s, settings.workers)[1]["offers_s"]
    nothing_known = calibration.no_record()
    trials = calibration.try_offers(nothing_known, settings.risk, history.arrays, jobs, offers_s)[1]
    trials[:, calibration.GIVEN] = np.nan
    return trials


def _grow_usage(
    fitter: Fitter, examples: Examples, arrays: ModelArrays, runs: NDArray[np.void]
) -> UsageArrays:
    # A running job's record may already hold what it went on to use.
    efficiencies = np.where(examples.ended, runs["cpu_efficiency"], np.float32(np.nan))
    log_memory = np.where(examples.ended, runs["log_memory"], np.float32(np.nan))
    deviations = memory_deviations(examples.features, log_memory)
    values = np.ma.masked_invalid([efficiencies, deviations.clip(-4, 4), deviations.clip(1, 4)])
    known = ~(np.isnan(efficiencies) & np.isnan(deviations))
    if not known.any():
        return blank_usage()
    centred = values - values.mean(axis=1, keepdims=True)
    scores = (centred / values.std(axis=1, keepdims=True)).filled(0).T
    fitter = replace(fitter, binned=fitter.binned.only(USAGE_COLUMNS), scores=scores)
    forest = arrays.forest._replace(trees=fitter.grow(_USAGE_TREES, known))
    efficiencies -= own_efficiency(examples.features)
    return UsageArrays(forest, efficiencies, deviations, examples.outcomes == OUT_OF_MEMORY)
