"""Grows a forest and tunes it. This needs no scikit-learn, which is slow to import."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abrsf.asymmetric import METHODS, UNDERESTIMATE_COST, best_weight
from abrsf.attention import Forest
from abrsf.attention_fit import Validation, brier_costs, fit_attention
from abrsf.binning import BinnedFeatures
from abrsf.grower import Shape, draw_rows, grow_forest
from abrsf.trees import Trees


class Tuning(NamedTuple):
    """What a forest is tuned for. Each array has one entry for each training row."""

    # A pilot forest is grown on the earlier rows, and scored on a sample of the later ones.
    pilot_trees: int
    earlier: NDArray[np.bool_]
    later_draws: NDArray[np.float64]  # how often a row is in that sample, on average
    features: NDArray[np.float32]
    # Attention minimises the Brier score on a grid of times. A grid of size 0 keeps it as it is.
    grid_size: int
    bins: NDArray[np.integer]
    horizons: NDArray[np.floating]  # the first bin that is not scored; inf or NaN if none
    # For query q, an attended row r stands at bin offsets[r] + landmarks[q, anchors[r]].
    offsets: NDArray[np.float32]
    landmarks: NDArray[np.float32]
    anchors: NDArray[np.uint8]
    # W minimises the ARMSE of the means, which `mean_parts(forest, row numbers)` forecasts.
    mean_parts: Callable[[Forest, NDArray[np.int64]], NDArray[np.float64]]
    times: NDArray[np.floating]
    known: NDArray[np.bool_]  # false where the time is only a lower bound
    ceilings: NDArray[np.floating]  # no estimate goes above these
    underestimate_cost: float = UNDERESTIMATE_COST
    tolerance: float = 0.0  # as in `best_weight`
    caution: Callable[[NDArray[np.int64]], float] = lambda rows: 0.0  # as in `fit_attention`


@dataclass(frozen=True)
class Fitter:
    """The rows to learn from, in order of time, with events before censorings at a tie."""

    binned: BinnedFeatures
    scores: NDArray[np.floating]  # (rows, at most 3) a split parts high scores from low ones
    weights: NDArray[np.float64]
    # From the weights of the rows in use, this gives each row's mean draws and the trees' shape.
    plan_trees: Callable[[NDArray[np.float64]], tuple[NDArray[np.float64], Shape]]
    random: np.random.Generator
    threads: int

    def grow(self, count: int, among: NDArray[np.bool_] | bool = True) -> Trees:
        """Grow `count` trees on the rows that `among` marks."""
        draws, shape = self.plan_trees(self.weights * among)
        seeds = self.random.integers(2**63, size=count)
        return grow_forest(self.binned, self.scores, draws, shape, seeds, self.threads)

    def tune(self, forest: Forest, tuning: Tuning) -> tuple[Forest, NDArray[np.float64]]:
        """Return a pilot with the keys of `forest` and fitted attention, and each method's W."""
        pilot = forest._replace(trees=self.grow(tuning.pilot_trees, tuning.earlier))
        rows = draw_rows(tuning.later_draws, self.random)
        if tuning.grid_size:
            widths = np.ones(tuning.grid_size)
            ended, costs = brier_costs(tuning.bins[rows], pilot.events[rows], widths)
            costs[np.arange(tuning.grid_size) >= tuning.horizons[rows, None]] = 0
            places = (tuning.offsets, tuning.anchors, tuning.landmarks[rows])
            validation = Validation(tuning.features[rows], ended, costs, *places)
            pilot = fit_attention(pilot, validation, self.threads, tuning.caution(rows))
        parts = tuning.mean_parts(pilot, rows)
        truth = (tuning.times[rows], tuning.underestimate_cost, tuning.known[rows])
        weights = [
            best_weight(parts, method, *truth, tuning.ceilings[rows], tuning.tolerance)
            for method in METHODS
        ]
        return pilot, np.array(weights)
