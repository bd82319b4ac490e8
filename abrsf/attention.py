"""Both layers of attention, and Beran's estimator on their weights (Konstantinov, 2024).

Within the query's leaf, row i gets softmax(-sum_k w_k (key_ik - query_k)² / leaf temperature).
Those weights reconstruct the query from the leaf's keys, and the trees get the same softmax of
their reconstructions, at the tree temperature.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.trees import NODE, Trees, find_leaves

MISSING_KEY = np.float32(1e9)
NUMERIC_REACH = np.float32(1e6)
_LOWEST_LOGIT = np.float32(-30)  # no weight is 0, so Beran's risk sets are never empty
_NEXT_TO_NOTHING = np.float32(1e-30)


class Keys(NamedTuple):
    """Which features attention compares, and how it scales them. Each is (keys,)."""

    columns: NDArray[np.int32]
    centre: NDArray[np.float32]
    scale: NDArray[np.float32]  # inf makes every query 0, for a key that only rows have
    # Values further apart than this differ by 1: two labels, or a value and a missing one.
    reach: NDArray[np.float32]


class Forest(NamedTuple):
    """A fitted forest. Its rows are in time order, events before censorings at a tie."""

    trees: Trees
    keys: Keys
    row_keys: NDArray[np.float32]  # (rows, keys)
    events: NDArray[np.bool_]
    leaf_sharpness: NDArray[np.float32]  # (keys,) key weights / leaf temperature; 0 is uniform
    tree_sharpness: NDArray[np.float32]  # (keys,) key weights / tree temperature


class Attended(NamedTuple):
    """What one query attends to. Tree t's rows are entries starts[t] to starts[t + 1]."""

    starts: NDArray[np.int32]
    rows: NDArray[np.int32]
    weights: NDArray[np.float32]  # sum to 1 in each leaf
    masses: NDArray[np.float32]  # the drop of the leaf's Beran curve at the row's time
    tree_weights: NDArray[np.float32]  # sum to 1
    misfits: NDArray[np.float32]  # (trees, keys) each reconstruction minus the query
    query_keys: NDArray[np.float32]
    leaves: NDArray[np.int32]


def blank_forest() -> Forest:
    """No trees, in a fitted forest's types."""
    numbers, values = np.empty(0, np.int32), np.empty(0, np.float32)
    trees, keys = (
        Trees(numbers, np.empty(0, NODE), numbers, 0),
        Keys(numbers, values, values, values),
    )
    return Forest(trees, keys, np.empty((0, 0), np.float32), np.empty(0, bool), values, values)


def with_attention(forest: Forest, other: Forest) -> Forest:
    """Return `forest` with the attention of `other`, which must have the same keys."""
    return forest._replace(leaf_sharpness=other.leaf_sharpness, tree_sharpness=other.tree_sharpness)


def choose_keys(
    features: NDArray[np.float32], columns: NDArray[np.integer], is_label: NDArray[np.bool_]
) -> Keys:
    """Standardise the numeric columns. Labels are only ever equal or not."""
    values = np.ma.masked_invalid(features[:, columns].astype(np.float64))
    centre, scale = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    return Keys(
        columns.astype(np.int32),
        np.where(is_label, 0, centre).astype(np.float32),
        np.where(is_label | (scale == 0), 1, scale).astype(np.float32),
        np.where(is_label, 0, NUMERIC_REACH).astype(np.float32),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def write_keys(keys: Keys, features: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    for key in range(len(out)):
        value = (features[keys.columns[key]] - keys.centre[key]) / keys.scale[key]
        out[key] = MISSING_KEY if np.isnan(value) else value


@njit(cache=True, nogil=True)
def keys_of_rows(keys: Keys, features: NDArray[np.float32]) -> NDArray[np.float32]:
    row_keys = np.empty((len(features), len(keys.columns)), np.float32)
    for row in range(len(features)):
        write_keys(keys, features[row], row_keys[row])
    return row_keys


def new_attended(forest: Forest) -> Attended:
    """Scratch space for one thread."""
    trees, keys = len(forest.trees.roots), len(forest.keys.columns)
    capacity = trees * forest.trees.largest_leaf
    return Attended(
        starts=np.zeros(trees + 1, np.int32),
        rows=np.zeros(capacity, np.int32),
        weights=np.zeros(capacity, np.float32),
        masses=np.zeros(capacity, np.float32),
        tree_weights=np.zeros(trees, np.float32),
        misfits=np.zeros((trees, keys), np.float32),
        query_keys=np.zeros(keys, np.float32),
        leaves=np.zeros(trees, np.int32),
    )


@njit(cache=True, nogil=True, inline="always")
def key_difference(value: np.float32, query: np.float32, reach: np.float32) -> np.float32:
    difference = value - query
    return difference if abs(difference) <= reach else np.float32(1)


@njit(cache=True, nogil=True)
def attend(forest: Forest, query: NDArray[np.float32], out: Attended) -> None:
    """Fill `out` for one row of features."""
    find_leaves(forest.trees, query, out.leaves)
    write_keys(forest.keys, query, out.query_keys)
    nodes, leaf_rows, rows, count = forest.trees.nodes, forest.trees.rows, out.rows, 0
    for tree in range(len(out.leaves)):
        leaf = nodes[np.uint32(out.leaves[tree])]
        for place in range(leaf["size"]):
            rows[np.uint32(count + place)] = leaf_rows[np.uint32(leaf["first"] + place)]
        count += leaf["size"]
        out.starts[tree + 1] = count
    _weigh(forest, out)
    _beran(forest.events, out)


# Unsigned indices, here and above, spare numba the test for negative ones.
@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _weigh(forest: Forest, out: Attended) -> None:
    row_keys, reach, sharpness = forest.row_keys, forest.keys.reach, forest.leaf_sharpness
    query, starts, rows, weights = out.query_keys, out.starts, out.rows, out.weights
    for entry in range(starts[-1]):
        row, distance = np.uint32(rows[entry]), np.float32(0)
        for key in range(len(query)):
            difference = key_difference(row_keys[row, key], query[key], reach[key])
            distance += sharpness[key] * difference * difference
        weights[entry] = distance
    _softmin(weights, starts)
    misfits = out.misfits
    misfits[:] = 0
    for tree in range(len(out.leaves)):
        for entry in range(np.uint32(starts[tree]), np.uint32(starts[tree + 1])):
            row, weight = np.uint32(rows[entry]), weights[entry]
            for key in range(len(query)):
                difference = key_difference(row_keys[row, key], query[key], reach[key])
                misfits[tree, key] += weight * difference
        distance = np.float32(0)
        for key in range(len(query)):
            distance += forest.tree_sharpness[key] * misfits[tree, key] ** 2
        out.tree_weights[tree] = distance
    _softmin(out.tree_weights, np.array([0, len(out.leaves)], np.int32))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _softmin(values: NDArray[np.float32], starts: NDArray[np.int32]) -> None:
    """Within each run of values from one start to the next."""
    for run in range(len(starts) - 1):
        least = values[starts[run]]
        for place in range(np.uint32(starts[run]), np.uint32(starts[run + 1])):
            least = min(least, values[place])
        for place in range(np.uint32(starts[run]), np.uint32(starts[run + 1])):
            values[place] -= least
    for place in range(starts[-1]):
        values[place] = _exp(max(-values[place], _LOWEST_LOGIT))
    for run in range(len(starts) - 1):
        total = np.float32(0)
        for place in range(np.uint32(starts[run]), np.uint32(starts[run + 1])):
            total += values[place]
        for place in range(np.uint32(starts[run]), np.uint32(starts[run + 1])):
            values[place] /= total


@njit(cache=True, nogil=True, inline="always")
def _exp(logit: float) -> float:
    """Taylor's series of a 256th, squared eight times: unlike np.exp, this vectorises."""
    x = logit / 256.0
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x / 120))))
    for _ in range(8):
        power *= power
    return power


@njit(cache=True, nogil=True, error_model="numpy")
def _beran(events: NDArray[np.bool_], out: Attended) -> None:
    """The product-limit form, rearranged: a censored row hands its weight on to the later ones.

    Without branches, since which rows are censored cannot be predicted.
    """
    starts, rows, weights, masses = out.starts, out.rows, out.weights, out.masses
    for tree in range(len(out.leaves)):
        later = _NEXT_TO_NOTHING
        for place in range(starts[tree + 1] - 1, starts[tree] - 1, -1):
            weight = weights[np.uint32(place)]
            masses[np.uint32(place)] = weight / later
            later += weight  # summed from the end, where it is small
        inflation = 1.0
        for entry in range(np.uint32(starts[tree]), np.uint32(starts[tree + 1])):
            event, handed_on = np.float32(events[np.uint32(rows[entry])]), masses[entry]
            masses[entry] = event * weights[entry] * inflation
            inflation *= 1 + (1 - event) * handed_on
