"""What the attention weights give: curves, restricted means and kernel regressions."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.asymmetric import split_mean
from abrsf.attention import Attended, Forest, attend

_QUERIES_A_TASK = 128


def in_chunks(work: Callable[[slice], None], count: int, threads: int) -> None:
    """Share `count` queries among threads. The kernels release the GIL."""
    if count <= _QUERIES_A_TASK or threads == 1:
        return work(slice(0, count))
    chunks = (slice(at, at + _QUERIES_A_TASK) for at in range(0, count, _QUERIES_A_TASK))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, chunks))


@njit(cache=True, nogil=True)
def write_curves(
    forest: Forest,
    queries: NDArray[np.float32],
    attended: Attended,
    out: NDArray[np.float64],
    row_bins: NDArray[np.uint32],
) -> None:
    """Survival at each point of a grid. A row's bin is the first point at or after its time."""
    starts, rows, masses = attended.starts, attended.rows, attended.masses
    for query in range(len(queries)):
        attend(forest, queries[query], attended)
        curve = out[query]
        curve[:] = 0
        for tree in range(len(attended.leaves)):
            share = attended.tree_weights[tree]
            for entry in range(np.uint32(starts[tree]), np.uint32(starts[tree + 1])):
                curve[row_bins[np.uint32(rows[entry])]] += share * masses[entry]
        surviving = 1.0
        for point in range(len(curve)):
            surviving -= curve[point]
            curve[point] = max(surviving, 0.0)


@njit(cache=True, nogil=True)
def write_hazards(
    forest: Forest,
    queries: NDArray[np.float32],
    attended: Attended,
    out: NDArray[np.float64],
    row_bins: NDArray[np.uint32],
    row_times: NDArray[np.float64],
) -> None:
    """The trees' mean Nelson-Aalen cumulative hazard, on the grid of `write_curves`."""
    starts, rows, weights = attended.starts, attended.rows, attended.weights
    for query in range(len(queries)):
        attend(forest, queries[query], attended)
        steps = np.zeros(out.shape[1])
        for tree in range(len(attended.leaves)):
            at_risk = ending = 0.0
            for entry in range(starts[tree + 1] - 1, starts[tree] - 1, -1):
                row = rows[entry]
                at_risk += weights[entry]
                ending += weights[entry] * forest.events[row]
                # Rows with the same time make one step together.
                if entry == starts[tree] or row_times[rows[entry - 1]] < row_times[row]:
                    steps[row_bins[row]] += attended.tree_weights[tree] * ending / at_risk
                    ending = 0.0
        out[query] = steps.cumsum()


@njit(cache=True, nogil=True)
def split_restricted_mean(
    attended: Attended, times: NDArray[np.floating], horizon: float
) -> tuple[float, float]:
    """`split_mean` of each tree's area under its curve up to `horizon`. One time an entry."""
    means = np.empty(len(attended.leaves))
    for tree in range(len(means)):
        saved = 0.0
        for entry in range(attended.starts[tree], attended.starts[tree + 1]):
            saved += attended.masses[entry] * max(horizon - times[entry], 0.0)
        means[tree] = max(horizon - saved, 0.0)
    return split_mean(means, attended.tree_weights)


@njit(cache=True, nogil=True)
def write_restricted_means(
    forest: Forest,
    queries: NDArray[np.float32],
    attended: Attended,
    out: NDArray[np.float64],
    row_times: NDArray[np.float64],
    horizon: float,
) -> None:
    """(queries, 2): the mean in its two parts."""
    for query in range(len(queries)):
        attend(forest, queries[query], attended)
        times = row_times[attended.rows[: attended.starts[-1]]]
        out[query, 0], out[query, 1] = split_restricted_mean(attended, times, horizon)


@njit(cache=True, nogil=True, error_model="numpy")
def nadaraya_watson(attended: Attended, row_values: NDArray[np.float32]) -> float:
    """Both layers renormalise over what is known; NaN where no attended row has a value."""
    total = shares = 0.0
    for tree in range(len(attended.leaves)):
        in_leaf = known = 0.0
        for entry in range(attended.starts[tree], attended.starts[tree + 1]):
            value = row_values[attended.rows[entry]]
            if not np.isnan(value):
                in_leaf += attended.weights[entry] * value
                known += attended.weights[entry]
        if known:
            total += attended.tree_weights[tree] * in_leaf / known
            shares += attended.tree_weights[tree]
    return total / shares


@njit(cache=True, nogil=True)
def write_regressions(
    forest: Forest,
    queries: NDArray[np.float32],
    attended: Attended,
    out: NDArray[np.float64],
    row_values: NDArray[np.float32],
) -> None:
    """(queries, targets) from `row_values` of shape (targets, rows)."""
    for query in range(len(queries)):
        attend(forest, queries[query], attended)
        for target in range(len(row_values)):
            out[query, target] = nadaraya_watson(attended, row_values[target])


def heaviest_rows(attended: Attended, count: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Up to `count` rows with the most weight over all trees, and those weights."""
    used = slice(attended.starts[-1])
    shares = np.repeat(attended.tree_weights, np.diff(attended.starts))
    rows, which = np.unique(attended.rows[used], return_inverse=True)
    weights = np.bincount(which, shares * attended.weights[used]).astype(np.float64)
    best = np.argsort(-weights, kind="stable")[:count]
    return rows[best], weights[best]
