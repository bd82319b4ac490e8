"""ARFWT and ARFBE: combiners of per-tree estimates that lean high (Pereira and others, 2022)."""

from typing import Literal

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

Method = Literal["arfwt", "arfbe"]
METHODS: tuple[Method, Method] = ("arfwt", "arfbe")
UNDERESTIMATE_COST = 10.0
_WEIGHTS_TRIED = np.geomspace(1, 16, 141)  # 2% apart


@njit(cache=True, nogil=True)
def split_mean(
    estimates: NDArray[np.floating], shares: NDArray[np.floating]
) -> tuple[float, float]:
    """The trees' weighted mean in two parts: from those at or below it, and from those above."""
    mean = total = above = 0.0
    for tree in range(len(estimates)):
        mean += np.float64(shares[tree]) * estimates[tree]
        total += shares[tree]
    mean /= total
    for tree in range(len(estimates)):
        if estimates[tree] - mean > 1e-9 * abs(mean):  # rounding must not lift equal trees above
            above += shares[tree] / total * estimates[tree]
    return mean - above, above


@njit(cache=True, nogil=True)
def split_means(estimates: NDArray[np.floating]) -> NDArray[np.float64]:
    """(2, queries) from (queries, trees), where all trees count alike."""
    parts, shares = np.empty((2, len(estimates))), np.ones(estimates.shape[1])
    for query in range(len(estimates)):
        parts[0, query], parts[1, query] = split_mean(estimates[query], shares)
    return parts


@njit(cache=True, nogil=True)
def combine(below: NDArray, above: NDArray, weight: float, whole: bool) -> NDArray:
    """ARFWT raises the trees above the mean by `weight`; ARFBE raises the whole mean."""
    return below * (weight if whole else 1.0) + above * weight


def asymmetric_estimate(parts: NDArray[np.float64], method: Method, weight: float) -> NDArray:
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    return combine(parts[0], parts[1], float(weight), method == "arfbe")


def armse(
    truth: ArrayLike,
    estimate: ArrayLike,
    underestimate_cost: float = UNDERESTIMATE_COST,
    events: ArrayLike = True,
) -> float:
    """Root mean squared error in which an underestimate's square weighs `underestimate_cost`.

    A censored truth (`events` false) is a lower bound, so it can show only an underestimate.
    """
    error = np.subtract(truth, estimate, dtype=np.float64)
    return float(np.sqrt(np.mean(np.where(error > 0, underestimate_cost, events) * error**2)))


def best_weight(
    parts: NDArray[np.float64],
    method: Method,
    truth: ArrayLike,
    underestimate_cost: float = UNDERESTIMATE_COST,
    events: ArrayLike = True,
    ceiling: ArrayLike = np.inf,
    tolerance: float = 0.0,
) -> float:
    """The W with the least ARMSE on held-out rows, whose estimates are cut at `ceiling`.

    With a `tolerance`, the largest W whose ARMSE is within that share of the least.
    """
    estimates = (asymmetric_estimate(parts, method, weight) for weight in _WEIGHTS_TRIED)
    costs = np.array(
        [armse(truth, np.minimum(one, ceiling), underestimate_cost, events) for one in estimates]
    )
    within = costs < costs.min() * (1 + tolerance)
    return float(_WEIGHTS_TRIED[within].max(initial=_WEIGHTS_TRIED[costs.argmin()]))
