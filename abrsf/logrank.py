"""Log-rank scores. Their sum over one side of a split is the log-rank statistic's numerator."""

import numpy as np
from numpy.typing import NDArray


def logrank_scores(
    times: NDArray[np.floating], events: NDArray[np.bool_], rho: float = 0.0
) -> NDArray[np.float64]:
    """Each row's observed minus expected events, under the pooled Nelson-Aalen hazard.

    Args:
        rho: Fleming and Harrington's exponent. 0 is the plain test, which heeds late differences
            most; 1 is Peto's, which heeds all ranks alike.
    """
    _, position, leaving = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = leaving[::-1].cumsum()[::-1]
    hazard = np.bincount(position, events) / at_risk
    weight = np.r_[1.0, np.cumprod(1 - hazard)[:-1]] ** rho
    return events * weight[position] - np.cumsum(weight * hazard)[position]
