"""The rows that a model learns from: what a history knows at a moment, thinned to a set size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abrsf.grower import Shape
from forecast.settings import Settings
from ingest import History
from ingest.history.arrays import INTERRUPTED

_POOL_ROWS = 60_000
_RECENT_DAYS = 14.0  # a job this old counts half, and one twice as old a third
_BURST_DAMPING = 0.25  # n jobs of one user and day count as n ** (1 - this)
_LATER_LOOK = 0.5  # the weight of a job as seen at its start, beside 1 at submit
_MOST_OF_ROWS = 0.6  # in any one tree
_FEATURES_TRIED = 24
_LATER_SHARE = 0.2
_LATER_DAYS = 28
_FEWEST_LATER = 3000


class Examples(NamedTuple):
    """In order of time held, ended before running at a tie. A job may stand twice: as it
    was seen at submit, and at its start.
    """

    features: NDArray[np.float32]
    jobs: NDArray[np.int64]  # numbers in the history
    log_times: NDArray[np.float32]
    ended: NDArray[np.bool_]
    outcomes: NDArray[np.int8]  # INTERRUPTED while running
    weights: NDArray[np.float64]
    submits: NDArray[np.float64]
    together: NDArray[np.int64]  # how many jobs its user submitted that day
    days: NDArray[np.int32]  # names that user and day


def started_jobs(history: History, settings: Settings, now: float) -> NDArray[np.int64]:
    """The numbers of the training window's jobs."""
    start = history.arrays.runs["start"][: history.size]
    return np.flatnonzero(start >= now - settings.window_days * 86_400)[-settings.window_jobs :]


def chances(weights: NDArray[np.float64], rows: float, most: float) -> NDArray[np.float64]:
    """In proportion to the weights, but at most `most`, so that about `rows` are drawn."""
    if most * np.count_nonzero(weights) <= rows:
        return np.where(weights > 0, most, 0.0)
    falling = np.sort(weights[weights > 0])[::-1]
    scales = (rows - most * np.arange(len(falling))) / falling[::-1].cumsum()[::-1]
    return np.minimum(weights * scales[np.argmax(scales * falling <= most)], most)


def weigh_jobs(runs: NDArray[np.void]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each job's weight, and how many jobs its user submitted that day."""
    age_days = (runs["submit"].max(initial=-np.inf) - runs["submit"]) / 86_400
    together = np.bincount(runs["first_of_day"])[runs["first_of_day"]]
    return together**-_BURST_DAMPING / (1 + age_days / _RECENT_DAYS), together


def plan_trees(
    rows_a_tree: int, leaf_rows: int, weights: NDArray[np.float64]
) -> tuple[NDArray[np.float64], Shape]:
    """Return how often each row is in a tree, on average, and the trees' shape."""
    count = np.count_nonzero(weights)
    draws = chances(weights, min(rows_a_tree, 0.8 * _MOST_OF_ROWS * count), _MOST_OF_ROWS)
    # A short history needs small leaves, or it could not tell its users apart.
    fewest_rows = int(np.clip(np.sqrt(count) / 4, 2, leaf_rows))
    return draws, Shape(fewest_rows, 3 * leaf_rows, _FEATURES_TRIED)


def start_of_later_slice(submits: NDArray[np.float64], now: float) -> float:
    """Return the moment from which jobs are held out, to tune a pilot forest on."""
    recent = max(int(np.sum(submits >= now - _LATER_DAYS * 86_400)), _FEWEST_LATER)
    return float(np.quantile(submits, 1 - min(_LATER_SHARE, recent / len(submits))))


def draw_examples(
    history: History, jobs: NDArray[np.int64], now: float, random: np.random.Generator
) -> Examples:
    arrays = history.arrays
    runs = arrays.runs[jobs]
    weights, together = weigh_jobs(runs)
    looks = np.r_[np.arange(len(jobs)), np.flatnonzero(runs["looked_again"])]
    weights = np.r_[weights, _LATER_LOOK * weights[runs["looked_again"]]]

    in_pool = chances(weights, _POOL_ROWS, 1.0)
    drawn = np.flatnonzero(random.random(len(looks)) < in_pool)
    runs = runs[looks[drawn]]
    ended = ~np.isnan(runs["end"])
    so_far = np.log(np.maximum(now - runs["start"], 1))
    log_times = np.where(ended, runs["log_elapsed"], so_far).astype(np.float32)
    order = np.lexsort((~ended, log_times))
    drawn, ended, runs = drawn[order], ended[order], runs[order]

    numbers, at_submit = jobs[looks[drawn]], drawn < len(jobs)
    features = arrays.at_submit[numbers]
    features[~at_submit] = arrays.at_start[numbers[~at_submit]]
    return Examples(
        features,
        numbers,
        log_times[order],
        ended,
        outcomes=np.where(ended, runs["outcome"], np.int8(INTERRUPTED)),
        weights=weights[drawn] / in_pool[drawn],
        submits=runs["submit"],
        together=together[looks[drawn]],
        days=runs["first_of_day"],
    )
