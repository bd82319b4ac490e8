"""Trains a model on what was known at a moment."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from abrsf.attention import with_attention
from abrsf.fitting import Fitter
from forecast.anchors import anchor_rows, anchors_of
from forecast.calibration import EVIDENCE, calibrate, uncalibrated
from forecast.ceilings import find_ceilings
from forecast.evidence import gather_evidence
from forecast.examples import Examples, draw_examples, start_of_later_slice, started_jobs
from forecast.forest_inputs import JOB_COMPARISON, job_fitter, job_tuning, untuned_forest
from forecast.kernel import ModelArrays
from forecast.model import Model
from forecast.settings import Settings
from forecast.usage import (
    USAGE_COLUMNS,
    UsageArrays,
    blank_usage,
    usage_targets,
)
from forecast.waits.curve import blank_waits
from forecast.waits.training import fit_waits
from forecast.window import last_moment
from ingest import History, WalltimeError
from ingest.history.arrays import OUT_OF_MEMORY

Progress = Callable[[int, int], None]  # steps done, and steps in all

_USAGE_TREES = 32
_RETUNE_SHARE = 0.15  # of the window being new


def train(
    jobs: pd.DataFrame,
    settings: Settings,
    now: float | None = None,
    progress: Progress | None = None,
    previous: Model | None = None,
) -> Model:
    """A model of a job table as it stood at `now`, by default its last moment.

    `previous` is the model that has been serving, as in `fit_model`.
    """
    now = last_moment(jobs) if now is None else now
    jobs = jobs[jobs.submit <= now][-settings.window_jobs :]
    history = History(jobs, keep_features=True)
    history.record(jobs, until=now)
    return train_on(history, now, settings, previous, progress)


def train_on(
    history: History,
    now: float,
    settings: Settings,
    previous: Model | None,
    progress: Progress | None = None,
) -> Model:
    """As `train`, from a history that has recorded all that happened up to `now`."""
    if previous and previous.through > now:  # it knows what must not be known yet
        previous = None
    model = fit_model(history, now, settings, previous, advise=True, progress=progress)
    if model is None:
        raise WalltimeError(
            f"nothing to learn from: none of {history.size:,} jobs has run and ended in the last"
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
        previous: The model that has been serving. Calibration goes by how it has fared, and its
            attention and W are kept until enough of the window is new.
        advise: Also prepare what only advice needs: calibration, memory, CPU efficiency and waits.
    """
    step = progress or (lambda done, total: None)
    runs = history.arrays.runs
    jobs = started_jobs(history, settings, now)
    if np.isnan(runs["end"][jobs]).all():
        return None
    step(1, 4)
    if advise and previous and not len(previous.evidence):
        previous = None
    tuned_before = previous
    if previous and np.mean(runs["start"][jobs] > previous.tuned_through) >= _RETUNE_SHARE:
        tuned_before = None
    random = np.random.default_rng(settings.seed)
    examples = draw_examples(history, jobs, now, random)
    fitter = job_fitter(examples, random, settings.workers)
    if tuned_before:
        compared = tuned_before.arrays.forest.keys
    else:
        compared = JOB_COMPARISON.keys(examples.features)
    forest = untuned_forest(fitter.grow(settings.trees), compared, examples, examples.submits.max())
    landmarks = anchors_of(examples.features)
    rows = anchor_rows(landmarks, examples.log_times, examples.outcomes, examples.ended)
    arrays = ModelArrays(forest, rows, np.ones(2))
    step(2, 4)

    cut = start_of_later_slice(runs["submit"][jobs], now)
    earlier, later = runs["end"][examples.jobs] < cut, runs["submit"][examples.jobs] >= cut
    pilot = None
    if tuned_before:
        forest = with_attention(forest, tuned_before.arrays.forest)
        arrays = ModelArrays(forest, rows, tuned_before.arrays.asymmetric_weights)
    elif earlier.any() and later.any():
        at_cut = untuned_forest(forest.trees, compared, examples, examples.submits[earlier].max())
        tuned, weights = fitter.tune(at_cut, job_tuning(examples, arrays, earlier, later))
        pilot = ModelArrays(tuned, rows, weights)
        arrays = ModelArrays(with_attention(forest, tuned), rows, weights)
    step(3, 4)

    # Evidence must come from a forest that had not seen its jobs.
    evidence = np.empty(0, EVIDENCE)
    its_runs = runs[:0]
    if advise and previous:
        evidence, its_runs = gather_evidence(
            previous.evidence, previous.arrays, previous.through, history, settings.workers
        )
    elif advise and pilot:
        evidence, its_runs = gather_evidence(evidence, pilot, cut, history, settings.workers)
    model = Model(
        arrays,
        _grow_usage(fitter, examples, arrays, runs[examples.jobs]) if advise else blank_usage(),
        fit_waits(history, now, settings) if advise else blank_waits(),
        evidence,
        calibrate(evidence, its_runs, now) if len(evidence) else uncalibrated(),
        find_ceilings(history.arrays.requests[jobs if advise else jobs[:0]]),
        history.never_recorded,
        trained_at=time.time(),
        through=float(now),
        jobs=len(jobs),
        tuned_through=tuned_before.tuned_through if tuned_before else float(now),
    )
    step(4, 4)
    return model


def _grow_usage(
    fitter: Fitter, examples: Examples, arrays: ModelArrays, runs: NDArray[np.void]
) -> UsageArrays:
    # A running job's record may already hold what it went on to use.
    efficiencies = np.where(examples.ended, runs["cpu_efficiency"], np.float32(np.nan))
    log_memory = np.where(examples.ended, runs["log_memory"], np.float32(np.nan))
    rests, deviations = usage_targets(examples.features, efficiencies, log_memory)
    values = np.ma.masked_invalid([efficiencies, deviations.clip(-4, 4), deviations.clip(1, 4)])
    known = ~(np.isnan(efficiencies) & np.isnan(deviations))
    if not known.any():
        return blank_usage()
    centred = values - values.mean(axis=1, keepdims=True)
    scores = (centred / values.std(axis=1, keepdims=True)).filled(0).T
    fitter = replace(fitter, binned=fitter.binned.only(USAGE_COLUMNS), scores=scores)
    forest = arrays.forest._replace(trees=fitter.grow(_USAGE_TREES, known))
    return UsageArrays(forest, rests, deviations, examples.outcomes == OUT_OF_MEMORY)
