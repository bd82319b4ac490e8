"""Fits key weights and both temperatures to held-out rows, by their integrated Brier score."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.attention import Attended, Forest, attend, key_difference, new_attended

_PARTS = 4  # fixed, so that sums do not depend on the number of threads
_STEPS = 12
_MAX_SHARPNESS = 20.0
_MAX_TEMPERATURE_RATIO = 10.0


class Validation(NamedTuple):
    """Held-out queries, and where on a grid of times each training row falls for each of them.

    For query q, row r falls on bin row_bins[r] + shifts[q, row_anchors[r]]. A forest of plain
    times has one anchor and no shift.
    """

    features: NDArray[np.float32]
    ended: NDArray[np.float32]  # (queries, bins) 1 where the event has happened by then
    costs: NDArray[np.float32]  # (queries, bins) the weight of an error there; 0 once censored
    row_bins: NDArray[np.float32]
    row_anchors: NDArray[np.uint8]
    shifts: NDArray[np.float32]


def brier_costs(
    bins: NDArray[np.integer], events: NDArray[np.bool_], widths: NDArray[np.floating]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`ended` and `costs`, weighted by the inverse chance of not yet being censored."""
    grid = np.arange(len(widths))
    censored = np.bincount(bins[~events], minlength=len(grid))[: len(grid)]
    later = (bins[:, None] > grid).sum(axis=0)
    uncensored = np.cumprod(1 - censored / np.maximum(later + censored, 1)).clip(min=0.05)
    ended = bins[:, None] <= grid
    at_event = events / np.r_[1, uncensored][bins.clip(max=len(grid))]
    costs = np.where(ended, at_event[:, None], 1 / uncensored) * widths
    return ended.astype(np.float32), costs.astype(np.float32)


def fit_attention(
    forest: Forest, validation: Validation, threads: int, caution: float = 0.0
) -> Forest:
    """The forest with its best sharpness, by descent from its own; uniform if that does better.

    Args:
        caution: A step of d in a key's sharpness, or in the ratio of the two temperatures, must
            gain caution × d² percent of the score.
    """
    from scipy.optimize import minimize  # slow to import, and prediction never needs it

    parts = np.array_split(np.arange(len(validation.features)), _PARTS)

    def sharpened(point: NDArray[np.float64]) -> Forest:
        return forest._replace(
            leaf_sharpness=point[:-1].astype(np.float32),
            tree_sharpness=(point[:-1] * point[-1]).astype(np.float32),
        )

    def score_and_slope(point: NDArray[np.float64]) -> NDArray[np.float64]:
        trial = sharpened(point)
        return sum(
            pool.map(
                lambda part: brier_gradient(trial, validation, part, new_attended(trial)),
                parts,
            ),
            np.zeros(2 * len(point) - 1),
        )

    def objective(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        found, moved = score_and_slope(point) * in_percent, point - start
        by_leaf, by_tree = found[1:].reshape(2, -1)
        slope = np.r_[by_leaf + point[-1] * by_tree, point[:-1] @ by_tree]
        return found[0] + caution * moved @ moved, slope + 2 * caution * moved

    start = np.r_[forest.leaf_sharpness, 1.0]
    uniform = np.zeros(len(start))
    with ThreadPoolExecutor(threads) as pool:
        # Percent of the uniform score suits the optimiser's first step and tolerances.
        in_percent = 100 / (score_and_slope(uniform)[0] or 1.0)
        best = minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, _MAX_SHARPNESS)] * (len(start) - 1) + [(0, _MAX_TEMPERATURE_RATIO)],
            options={"maxfun": _STEPS, "ftol": 1e-4},
        )
    return sharpened(best.x if best.fun < 100 else uniform)


@njit(cache=True, nogil=True)
def brier_gradient(
    forest: Forest, validation: Validation, queries: NDArray[np.int64], attended: Attended
) -> NDArray[np.float64]:
    """The summed score, then its gradient in leaf_sharpness and in tree_sharpness."""
    total = np.zeros(1 + 2 * len(attended.query_keys))
    grid_size = validation.ended.shape[1]
    bins, gains = np.empty(len(attended.rows), np.int32), np.empty(len(attended.rows))
    curve = np.empty(grid_size + 1)
    for query in queries:
        attend(forest, validation.features[query], attended)
        curve[:] = 0
        for tree in range(len(attended.leaves)):
            for entry in range(attended.starts[tree], attended.starts[tree + 1]):
                row = attended.rows[entry]
                place = (
                    validation.row_bins[row] + validation.shifts[query, validation.row_anchors[row]]
                )
                bins[entry] = min(max(int(place), 0), grid_size)
                curve[bins[entry]] += attended.tree_weights[tree] * attended.masses[entry]
        # `curve` turns from masses into each bin's error, then into the cost of mass at that bin.
        so_far = 0.0
        for bin_ in range(grid_size):
            so_far += curve[bin_]
            error = so_far - validation.ended[query, bin_]
            total[0] += validation.costs[query, bin_] * error * error
            curve[bin_] = 2 * validation.costs[query, bin_] * error
        curve[grid_size] = 0
        for bin_ in range(grid_size - 1, -1, -1):
            curve[bin_] += curve[bin_ + 1]
        for entry in range(attended.starts[-1]):
            gains[entry] = curve[bins[entry]]
        _backward(forest, attended, gains, total[1:])
    return total


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _backward(
    forest: Forest, attended: Attended, gains: NDArray[np.float64], gradient: NDArray[np.float64]
) -> None:
    """Carry `gains`, the score's slope in each entry's final mass, back through both softmaxes."""
    query, reach, row_keys = attended.query_keys, forest.keys.reach, forest.row_keys
    starts, weights, keys = attended.starts, attended.weights, len(attended.query_keys)
    tree_gains, mean_gain = np.empty(len(attended.leaves)), 0.0
    by_leaf, pull = np.zeros(keys, np.float32), np.empty(keys, np.float32)
    for tree in range(len(tree_gains)):
        tree_gains[tree] = _through_beran(forest.events, attended, tree, gains)
        mean_gain += attended.tree_weights[tree] * tree_gains[tree]
    for tree in range(len(tree_gains)):
        by_logit, mean = attended.tree_weights[tree] * (tree_gains[tree] - mean_gain), 0.0
        for key in range(keys):
            gradient[keys + key] -= by_logit * attended.misfits[tree, key] ** 2
            pull[key] = -2 * by_logit * forest.tree_sharpness[key] * attended.misfits[tree, key]
        for entry in range(starts[tree], starts[tree + 1]):
            row, through_misfit = np.uint32(attended.rows[entry]), np.float32(0)
            for key in range(keys):
                through_misfit += pull[key] * key_difference(
                    row_keys[row, key], query[key], reach[key]
                )
            gains[entry] = attended.tree_weights[tree] * gains[entry] + through_misfit
            mean += weights[entry] * gains[entry]
        for entry in range(starts[tree], starts[tree + 1]):
            row = np.uint32(attended.rows[entry])
            by_row_logit = np.float32(weights[entry] * (gains[entry] - mean))
            for key in range(keys):
                difference = key_difference(row_keys[row, key], query[key], reach[key])
                by_leaf[key] -= by_row_logit * difference * difference
    for key in range(keys):
        gradient[key] += by_leaf[key]


@njit(cache=True, nogil=True, error_model="numpy")
def _through_beran(
    events: NDArray[np.bool_], attended: Attended, tree: int, gains: NDArray[np.float64]
) -> float:
    """Turn a leaf's slopes in its masses into slopes in its weights; return sum(mass × slope)."""
    start, stop = attended.starts[tree], attended.starts[tree + 1]
    total = 0.0
    for entry in range(start, stop):
        total += attended.masses[entry] * gains[entry]
    carried = 0.0  # what a weight changes through the censored rows before it
    for entry in range(start, stop):
        weight = attended.weights[entry]
        if events[attended.rows[entry]]:
            gains[entry] = attended.masses[entry] / weight * gains[entry] + carried
            continue
        later = later_gain = 0.0
        for after in range(entry + 1, stop):
            later += attended.weights[after]
            later_gain += attended.masses[after] * gains[after]
        gains[entry] = carried + later_gain / (later + weight)
        if later:
            carried = gains[entry] - later_gain / later
    return total
