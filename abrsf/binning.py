"""Features as bytes and times as grid positions, so that a split is a histogram scan."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

FEATURE_BINS = 64  # bin 0 holds the missing values
_EDGE_SAMPLE_ROWS = 8192


class BinnedFeatures(NamedTuple):
    bins: NDArray[np.uint8]  # (features, rows): a split reads one feature of many rows
    edges: NDArray[np.float32]  # (features, FEATURE_BINS): the largest value of each bin
    varying: NDArray[np.int64]  # the features worth trying

    def only(self, columns: NDArray[np.integer]) -> BinnedFeatures:
        """To split on these features alone, whichever were chosen before."""
        bins = self.bins[columns]
        return self._replace(varying=np.unique(columns[bins.min(axis=1) < bins.max(axis=1)]))


def bin_features(features: NDArray[np.float32]) -> BinnedFeatures:
    """Cut each column at its quantiles, or between its values where it has few."""
    sample = features[:: max(1, len(features) // _EDGE_SAMPLE_ROWS)]
    edges = np.full((features.shape[1], FEATURE_BINS), np.inf, np.float32)
    edges[:, 0] = -np.inf
    for column, values in enumerate(np.sort(sample.T)):
        cuts = _cuts(values[~np.isnan(values)])
        edges[column, 1 : len(cuts) + 1] = cuts
    bins = _assign_bins(features, edges)
    return BinnedFeatures(bins, edges, np.flatnonzero(bins.min(axis=1) < bins.max(axis=1)))


def _cuts(ordered: NDArray[np.float32]) -> NDArray[np.float32]:
    distinct = np.unique(ordered)
    below = np.arange(len(distinct) - 1)
    if len(distinct) >= FEATURE_BINS:
        quantiles = ordered[np.arange(1, FEATURE_BINS - 1) * len(ordered) // (FEATURE_BINS - 1)]
        below = np.unique(np.searchsorted(distinct, quantiles).clip(max=len(distinct) - 2))
    return np.asarray(distinct[below] / 2 + distinct[below + 1] / 2, np.float32)


@njit(cache=True, nogil=True)
def _assign_bins(features: NDArray[np.float32], edges: NDArray[np.float32]) -> NDArray[np.uint8]:
    rows, columns = features.shape
    bins = np.empty((columns, rows), np.uint8)
    for row in range(rows):
        for column in range(columns):
            value, below = features[row, column], 0
            for edge in range(FEATURE_BINS):  # counting vectorises; a binary search mispredicts
                below += edges[column, edge] < value
            bins[column, row] = below
    return bins


def time_grid(times: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    """Every distinct time if they fit in `size` points; else quantiles, the last time included."""
    distinct = np.unique(times)
    if len(distinct) <= size:
        return distinct
    return np.unique(np.quantile(times, np.linspace(0, 1, size), method="inverted_cdf"))
