"""Grows the wait forest, fits its attention, and calibrates its late bound."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from abrsf.attention import Forest, with_attention
from abrsf.attention_fit import Validation, brier_costs, fit_attention
from abrsf.binning import bin_features
from abrsf.fitting import Fitter
from abrsf.grower import draw_rows
from abrsf.logrank import logrank_scores
from forecast.attention_keys import Comparison
from forecast.examples import chances, plan_trees, start_of_later_slice
from forecast.settings import Settings
from forecast.waits.curve import LATE, LEVELS, WaitArrays, blank_waits, has_waited, wait_quantiles
from forecast.waits.examples import WaitExamples, draw_wait_examples
from ingest import History
from ingest.history.queue.events import log_wait
from ingest.history.queue.features import queue_column

_COMPARISON = Comparison(
    queue_column,
    {
        "user_label": 0.7, "partition_label": 0.1, "limit": 0.3, "width": 0.3, "waited": 0.3,
        "user_recent_wait": 0.3, "pool_own_longest_wait": 0.3, "pool_easier_longest_wait": 0.3,
    },
)  # fmt: skip
_FEWEST_STARTS = 100
_ROWS_A_TREE = 12_000
_LEAF_ROWS = 8
_PROMPT_S = 300

_PILOT_TREES = 12
_VALIDATION_ROWS = 2500
_POINTS_A_LOG = 3
_POINTS = 32  # from a minute to a month
_CAUTION = 2.0
# The late bound is read at one of these. A few odd weeks must not move it further.
_LATE_LEVELS = np.linspace(0.8, 0.97, 18)
_FEWEST_TESTED = 100
_UNTESTED_LATE_LEVEL = 0.97  # a short history has not yet seen the queue at its worst


def fit_waits(history: History, now: float, settings: Settings) -> WaitArrays:
    """Learn from what the history has recorded up to `now`. Blank where that shows too little."""
    random = np.random.default_rng(settings.seed)
    examples = draw_wait_examples(history, now, settings, random)
    # An export without Submit or Start is read as if every job had started at once.
    if examples.started.sum() < _FEWEST_STARTS or not examples.waits_s[examples.started].any():
        return blank_waits()
    binned = bin_features(examples.features)
    scores = _split_scores(examples)
    plan = partial(plan_trees, _ROWS_A_TREE, _LEAF_ROWS)
    fitter = Fitter(binned, scores, examples.weights, plan, random, settings.workers)
    keys = _COMPARISON.keys(examples.features)

    def grow(trees: int, among: NDArray[np.bool_]) -> Forest:
        ages_s = examples.moments[among].max() - examples.moments
        rows = examples.features, examples.started, examples.together, ages_s
        return _COMPARISON.untuned_forest(fitter.grow(trees, among), keys, *rows)

    forest = grow(max(settings.trees // 2, 1), np.ones(len(examples.moments), bool))
    later = examples.moments >= start_of_later_slice(examples.moments, now)
    levels = np.array([LEVELS, LEVELS])
    levels[:, LATE] = _UNTESTED_LATE_LEVEL
    if later.all():
        return WaitArrays(forest, examples.waits_s, levels)

    def draw(among: NDArray[np.bool_]) -> NDArray[np.int64]:
        return draw_rows(chances(examples.weights * among, _VALIDATION_ROWS, 1.0), random)

    # A small forest of the earlier rows shows how this one will do on jobs that it has not seen.
    pilot = grow(_PILOT_TREES, ~later)
    pilot = fit_attention(pilot, _validation(examples, draw(later)), settings.workers, _CAUTION)
    # Most new jobs start at once and keep any bound, which says nothing about those that wait on.
    waited = has_waited(examples.features)
    for group in (0, 1):
        rows = draw(later & (waited == group))
        levels[group, LATE] = _calibrated_late_level(pilot, examples, rows, now, settings.workers)
    return WaitArrays(with_attention(forest, pilot), examples.waits_s, levels)


def _split_scores(examples: WaitExamples) -> NDArray[np.float64]:
    """Trees split on whether a job starts promptly, on all waits alike, and on the long ones."""
    waits_s = examples.waits_s
    started = examples.started
    views = (
        logrank_scores(np.minimum(waits_s, _PROMPT_S), started | (waits_s > _PROMPT_S), rho=1),
        logrank_scores(waits_s, started, rho=1),
        logrank_scores(waits_s, started, rho=0),
    )
    scores = np.column_stack(views)
    return scores / scores.std(axis=0).clip(min=1e-9)


def _validation(examples: WaitExamples, rows: NDArray[np.int64]) -> Validation:
    places = (log_wait(examples.waits_s) - log_wait(0.0)) * _POINTS_A_LOG
    ended, costs = brier_costs(places[rows].astype(int), examples.started[rows], np.ones(_POINTS))
    return Validation(
        features=examples.features[rows],
        ended=ended,
        costs=costs,
        row_bins=places.astype(np.float32),
        row_anchors=np.zeros(len(places), np.uint8),
        shifts=np.zeros((len(rows), 1), np.float32),
    )


def _calibrated_late_level(
    pilot: Forest, examples: WaitExamples, rows: NDArray[np.int64], now: float, threads: int
) -> float:
    """Return the level of the curve by which the promised share of these rows really started.

    A row tests a bound only once that has passed, or the jobs that start early would flatter it.
    One that was cancelled before then says nothing.
    """
    candidates = WaitArrays(pilot, examples.waits_s, np.array([_LATE_LEVELS, _LATE_LEVELS]))
    bounds_s = wait_quantiles(candidates, examples.features[rows], threads)
    waits_s = examples.waits_s[rows, None]
    is_due = examples.moments[rows, None] + bounds_s <= now
    kept = is_due & (waits_s <= bounds_s) & examples.started[rows, None]
    tested = (kept | is_due & (waits_s > bounds_s)).sum(axis=0)
    if tested.min() < _FEWEST_TESTED:
        return _UNTESTED_LATE_LEVEL
    shares = np.maximum.accumulate(kept.sum(axis=0) / tested)
    return float(np.interp(LEVELS[LATE], shares, _LATE_LEVELS))
