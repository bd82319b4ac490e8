"""Log-rank scores. Their sum over one side of a split is the log-rank statistic's numerator."""

import numpy as np
from numpy.typing import NDArray


def logrank_scores(
    times: NDArray[np.floating],
    events: NDArray[np.bool_],
    rho: float = 0.0,
    row_weights: NDArray[np.float64] | float = 1.0,
) -> NDArray[np.float64]:
    """Each row's observed minus expected events, under the pooled Nelson-Aalen hazard.

    Args:
        rho: Fleming and Harrington's exponent. 0 is the plain test, which heeds late differences
            most; 1 is Peto's, which heeds all ranks alike.
        row_weights: How much each row counts in the pooled hazard. All must be above 0.
    """
    position = np.unique(times, return_inverse=True)[1]
    leaving = np.bincount(position, np.broadcast_to(row_weights, len(times)))
    at_risk = leaving[::-1].cumsum()[::-1]
    hazard = np.bincount(position, events * row_weights) / at_risk
    weight = np.r_[1.0, np.cumprod(1 - hazard)[:-1]] ** rho
    return events * weight[position] - np.cumsum(weight * hazard)[position]
