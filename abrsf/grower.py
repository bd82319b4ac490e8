"""Grows trees that split on log-rank scores, from histograms of binned features."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from abrsf.binning import FEATURE_BINS, BinnedFeatures
from abrsf.trees import LEAF, MISSING_GOES_RIGHT, NODE, Trees, join_trees

MAX_SCORES = 3  # with the count, a histogram cell is four floats
_COUNT = MAX_SCORES
ANY_DEPTH = 2**31 - 1


class Shape(NamedTuple):
    min_leaf_rows: int
    max_leaf_rows: int  # rows that cannot be split are thinned to this many
    features_tried: int  # at each node
    max_depth: int = ANY_DEPTH  # the most splits between the root and a leaf
    exact_sample: bool = False  # every tree draws the same number of rows


def grow_forest(
    binned: BinnedFeatures,
    scores: NDArray[np.floating],
    draws: NDArray[np.floating],
    shape: Shape,
    seeds: NDArray[np.integer],
    threads: int,
) -> Trees:
    """One tree a seed, so the forest does not depend on the number of threads.

    Args:
        scores: (rows, at most MAX_SCORES). A split maximises the sum of their test statistics.
        draws: (rows,) how often each row is in a tree's sample, on average.
    """
    cells = np.zeros((len(scores), MAX_SCORES + 1), np.float32)
    cells[:, : scores.shape[1]] = scores
    cells[:, _COUNT] = 1
    draw = draw_exactly if shape.exact_sample else draw_rows

    def grow(seed: int) -> tuple[NDArray[np.void], NDArray[np.int32]]:
        random = np.random.default_rng(seed)
        rows = draw(draws, random).astype(np.uint32)
        return grow_tree(binned, rows, cells.take(rows, axis=0), shape, random)

    with ThreadPoolExecutor(threads) as pool:
        return join_trees(list(pool.map(grow, seeds)))


def draw_rows(draws: NDArray[np.floating], random: np.random.Generator) -> NDArray[np.int64]:
    """Return ascending row numbers, each drawn on its own. If none is drawn, return them all.

    A row whose `draws` is 2.3 stands twice, and a third time with a chance of 0.3.
    """
    luck = random.random(len(draws))
    rows = np.flatnonzero(luck < draws)
    if draws.max() > 1:
        return np.repeat(rows, np.ceil(draws[rows] - luck[rows]).astype(int))
    return rows if len(rows) else np.flatnonzero(draws)


def draw_exactly(draws: NDArray[np.floating], random: np.random.Generator) -> NDArray[np.int64]:
    """Like `draw_rows`, but return as many rows as `draws` sums to, and at least one.

    The rows lie along a line in random order, each as long as its `draws`, and are picked at
    equal steps.
    """
    rows = random.permutation(np.flatnonzero(draws))
    ends = draws[rows].cumsum()
    count = max(round(ends[-1]), 1)
    picks = (random.random() + np.arange(count)) * (ends[-1] / count)
    return np.sort(rows[np.searchsorted(ends[:-1], picks, side="right")])


@njit(cache=True, nogil=True)
def grow_tree(
    binned: BinnedFeatures,
    rows: NDArray[np.uint32],
    cells: NDArray[np.float32],
    shape: Shape,
    random: np.random.Generator,
) -> tuple[NDArray[np.void], NDArray[np.int32]]:
    """Reorders `rows` and their `cells` in place; returns the nodes and the leaves' rows."""
    nodes = np.zeros(2 * (len(rows) // shape.min_leaf_rows) + 1, NODE)
    leaf_rows = np.empty(len(rows), np.int32)
    spare_rows, spare_cells = np.empty_like(rows), np.empty_like(cells)
    histogram = np.zeros((FEATURE_BINS, MAX_SCORES + 1), np.float32)
    candidates = binned.varying.copy()
    node_count, kept = 1, 0
    pending = [(0, 0, len(rows), 0)]
    while pending:
        index, start, stop, depth = pending.pop()
        node, size = nodes[index], stop - start
        own_rows, own_cells = rows[start:stop], cells[start:stop]
        feature, last_left = LEAF, 0
        if depth < shape.max_depth and size >= 2 * shape.min_leaf_rows and _centre(own_cells):
            feature, last_left = _best_split(
                binned.bins, own_rows, own_cells, shape, candidates, histogram, random
            )
        node["feature"] = feature
        if feature == LEAF:
            node["first"], node["size"] = kept, min(size, shape.max_leaf_rows)
            for place in range(node["size"]):  # evenly spaced, which keeps the spread of times
                leaf_rows[kept] = rows[start + (2 * place + 1) * size // (2 * node["size"])]
                kept += 1
            continue
        left, any_missing = _partition(
            binned.bins[feature], last_left, own_rows, own_cells, spare_rows, spare_cells
        )
        node["threshold"], node["first"] = binned.edges[feature, last_left], node_count
        if not any_missing and 2 * left < size:  # a value never seen missing joins the majority
            node["size"] = MISSING_GOES_RIGHT
        pending.append((node_count + 1, start + left, stop, depth + 1))
        pending.append((node_count, start, start + left, depth + 1))
        node_count += 2
    return nodes[:node_count], leaf_rows[:kept]


@njit(cache=True, nogil=True, fastmath=True)
def _centre(cells: NDArray[np.float32]) -> bool:
    """Give each score mean 0 in the node, as the statistic assumes; say whether any varies."""
    varies = False
    for score in range(MAX_SCORES):
        total, first = 0.0, cells[0, score]
        for row in range(len(cells)):
            total += cells[row, score]
            varies |= cells[row, score] != first
        mean = np.float32(total / len(cells))
        for row in range(len(cells)):
            cells[row, score] -= mean
    return varies


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _best_split(
    bins: NDArray[np.uint8],
    rows: NDArray[np.uint32],
    cells: NDArray[np.float32],
    shape: Shape,
    candidates: NDArray[np.int64],
    histogram: NDArray[np.float32],
    random: np.random.Generator,
) -> tuple[int, int]:
    """The feature and last left bin with the largest (sum of scores)² / (left × right rows)."""
    size, least = np.float32(len(rows)), np.float32(shape.min_leaf_rows)
    best, best_feature, best_bin = np.float32(0), LEAF, 0
    flat, sums = cells.reshape(-1), histogram.reshape(-1)
    for tried in range(len(candidates)):
        if tried >= shape.features_tried and best_feature != LEAF:
            break
        pick = tried + int(random.random() * (len(candidates) - tried))
        feature = candidates[pick]
        candidates[pick], candidates[tried] = candidates[tried], feature
        filled = np.uint64(0)  # a bit a bin: small nodes then skip the empty ones
        for row in range(len(rows)):
            bin_ = np.uint64(bins[np.uint64(feature), rows[row]])
            filled |= np.uint64(1) << bin_
            for lane in range(MAX_SCORES + 1):
                sums[np.uint64(4) * bin_ + np.uint64(lane)] += flat[np.uint64(4 * row + lane)]
        first = second = third = left = np.float32(0)
        while filled:
            bin_ = np.uint64(trailing_zeros(filled))
            filled &= filled - np.uint64(1)
            first += histogram[bin_, 0]
            second += histogram[bin_, 1]
            third += histogram[bin_, 2]
            left += histogram[bin_, _COUNT]
            for lane in range(MAX_SCORES + 1):
                histogram[bin_, lane] = 0
            statistic, pairs = first * first + second * second + third * third, left * (size - left)
            if (statistic > best * pairs) & (left >= least) & (size - left >= least):
                best, best_feature, best_bin = statistic / pairs, feature, int(np.int64(bin_))
    return best_feature, best_bin


@njit(cache=True, nogil=True)
def _partition(
    bins: NDArray[np.uint8],
    last_left: int,
    rows: NDArray[np.uint32],
    cells: NDArray[np.float32],
    spare_rows: NDArray[np.uint32],
    spare_cells: NDArray[np.float32],
) -> tuple[int, bool]:
    """Stable, so leaves stay in time order. Each row goes to both sides, to avoid a branch."""
    left = right = np.uint64(0)
    any_missing = False
    for place in range(len(rows)):
        row = rows[place]
        rows[left] = spare_rows[right] = row
        for lane in range(MAX_SCORES + 1):
            cells[left, lane] = spare_cells[right, lane] = cells[place, lane]
        goes_left = bins[row] <= last_left
        any_missing |= bins[row] == 0
        left += np.uint64(goes_left)
        right += np.uint64(not goes_left)
    for place in range(np.int64(right)):
        rows[np.int64(left) + place] = spare_rows[place]
        for lane in range(MAX_SCORES + 1):
            cells[np.int64(left) + place, lane] = spare_cells[place, lane]
    return int(np.int64(left)), any_missing
