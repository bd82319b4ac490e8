"""Arranges a batch of jobs so that a forest reads it quickly. The answers stay the same."""

import numpy as np
from numpy.typing import NDArray

from ingest.history.features import column


def arrange(
    features: NDArray[np.float32], other_inputs: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows to forecast, and for each job the place of its answer among them.

    A job that repeats the one before, as an array's tasks do, is left out. Like jobs are put
    together, since they reach the same leaves, which then stay in the processor's cache.
    """
    is_new = np.zeros(len(features), bool)
    is_new[:1] = True
    for values in features, other_inputs:
        bits = np.ascontiguousarray(values).view(np.uint32)  # NaN would differ from itself
        is_new[1:] |= (bits[1:] != bits[:-1]).any(axis=1)
    rows = np.flatnonzero(is_new)
    users = features[rows, column("user_label")]
    scripts = features[rows, column("stem_label")]
    order = np.lexsort((scripts, users))
    return rows[order], np.argsort(order)[is_new.cumsum() - 1]
