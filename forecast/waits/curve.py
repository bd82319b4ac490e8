"""From the features of a wait to its quantiles."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from abrsf.attention import Attended, Forest, attend, blank_forest, new_attended
from abrsf.readout import in_chunks
from ingest.history.queue.events import SHORT_WAIT_S
from ingest.history.queue.features import queue_column

WAIT_PERCENTS = (10, 50, 90)
EARLY, TYPICAL, LATE = range(len(WAIT_PERCENTS))
LEVELS = np.array(WAIT_PERCENTS) / 100

_WAITED = queue_column("waited")
_POINTS = 288
_POINTS_A_LOG = 16  # so the grid reaches two years
# Where a leaf's longest wait had not ended, it is taken to last as long again.
_UNFINISHED_FACTOR = 2.0
_CHANCE, _SECONDS = range(2)


class WaitArrays(NamedTuple):
    forest: Forest
    waits_s: NDArray[np.float32]  # of each training row; so far, where it is censored
    # (2, levels): where to read the curve so that WAIT_PERCENTS come true, by `has_waited`
    levels: NDArray[np.float64]


def blank_waits() -> WaitArrays:
    """No forest, in a forest's types."""
    return WaitArrays(blank_forest(), np.empty(0, np.float32), np.array([LEVELS, LEVELS]))


@njit(cache=True, nogil=True)
def has_waited(features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return, for each row, whether its job has already failed to start at once."""
    return features[:, _WAITED] > np.log1p(SHORT_WAIT_S)


def wait_quantiles(
    waits: WaitArrays, features: NDArray[np.float32], threads: int = 1
) -> NDArray[np.float64]:
    """(jobs, levels): the seconds that each job has still to wait. NaN without a forest."""
    quantiles_s = np.full((len(features), waits.levels.shape[1]), np.nan)

    def work(chunk: slice) -> None:
        _write_quantiles(waits, features[chunk], new_attended(waits.forest), quantiles_s[chunk])

    if len(waits.waits_s):
        in_chunks(work, len(features), threads)
    return quantiles_s


@njit(cache=True, nogil=True, error_model="numpy")
def _write_quantiles(
    waits: WaitArrays, features: NDArray[np.float32], attended: Attended, out: NDArray[np.float64]
) -> None:
    grid = np.empty((_POINTS, 2))
    waited = has_waited(features)
    for job in range(len(features)):
        attend(waits.forest, features[job], attended)
        grid[:] = 0
        for tree in range(len(attended.leaves)):
            share = attended.tree_weights[tree]
            unfinished = 1.0
            wait_s = np.float32(0)
            for entry in range(attended.starts[tree], attended.starts[tree + 1]):
                wait_s = waits.waits_s[attended.rows[entry]]
                _add(grid, wait_s, share * attended.masses[entry])
                unfinished -= attended.masses[entry]
            _add(grid, np.float32(_UNFINISHED_FACTOR * wait_s), share * max(unfinished, 0))
        _read_levels(grid, waits.levels[1 if waited[job] else 0], out[job])


@njit(cache=True, nogil=True, inline="always")
def _add(grid: NDArray[np.float64], wait_s: np.float32, chance: float) -> None:
    point = min(int(np.log(np.float32(1) + wait_s) * _POINTS_A_LOG), _POINTS - 1)
    grid[point, _CHANCE] += chance
    grid[point, _SECONDS] += chance * wait_s


@njit(cache=True, nogil=True, error_model="numpy", inline="always")
def _read_levels(
    grid: NDArray[np.float64], levels: NDArray[np.float64], out: NDArray[np.float64]
) -> None:
    """The levels must ascend, and lie between 0 and 1."""
    point = 0
    reached = grid[0, _CHANCE]
    for place, level in enumerate(levels):
        while reached < level and point < _POINTS - 1:
            point += 1
            reached += grid[point, _CHANCE]
        out[place] = np.rint(grid[point, _SECONDS] / grid[point, _CHANCE])
