"""Grows the forest of times, and fits its attention and its W."""

import numpy as np
from numpy.typing import NDArray

from abrsf.asymmetric import METHODS, best_weight
from abrsf.attention import Forest, Keys
from abrsf.attention_fit import Validation, brier_costs, fit_attention
from abrsf.binning import bin_features
from abrsf.grower import Shape, grow_forest
from abrsf.logrank import logrank_scores
from abrsf.trees import Trees
from forecast import anchors
from forecast.attention_keys import FIRST_SHARPNESS, example_keys, job_keys
from forecast.bulk import held_means
from forecast.examples import Examples, chances
from forecast.kernel import ModelArrays
from ingest.history.features import FIRST_USAGE, column

_ROWS_A_TREE = 20_000
_MOST_OF_ROWS = 0.6
_LEAF_ROWS = 14
_FEATURES_TRIED = 24
_VALIDATION_ROWS = 2500
_POINTS_A_LOG, _POINTS = 4, 64
# A user's jobs of one day go one way together, so it takes many such days to outweigh the default.
_CAUTION_DAYS = 2000
_W_TOLERANCE = 0.01  # too low a W costs without bound; too high a one only repeats the request


class Grower:
    """Grows forests on parts of one set of examples, which it prepares once."""

    def __init__(
        self, examples: Examples, random: np.random.Generator, threads: int, keys: Keys | None
    ) -> None:
        self.examples, self._random, self._threads = examples, random, threads
        self._binned = bin_features(examples.features)
        self._anchors = anchors.anchors_of(examples.features)
        self._rows = anchors.anchor_rows(
            self._anchors, examples.log_times, examples.outcomes, examples.ended
        )
        self._keys = keys or job_keys(examples)
        self._scores = self._time_scores()

    def grow_times(self, trees: int, among: NDArray[np.bool_] | bool = True) -> ModelArrays:
        """With the attention that fitting starts from, and W = 1."""
        examples, grown = (
            self.examples,
            self.grow(self._scores, trees, among, np.arange(FIRST_USAGE)),
        )
        row_keys = example_keys(self._keys, examples, examples.submits.max(where=among, initial=0))
        sharpness = FIRST_SHARPNESS
        forest = Forest(grown, self._keys, row_keys, examples.ended, sharpness, sharpness)
        return ModelArrays(forest, self._rows, np.ones(2))

    def grow(
        self,
        scores: NDArray[np.floating],
        trees: int,
        among: NDArray[np.bool_] | bool,
        columns: NDArray[np.integer],
    ) -> Trees:
        """Trees that split the chosen examples by any scores, on the features in `columns`."""
        weights = self.examples.weights * among
        count = np.count_nonzero(weights)
        inclusion = chances(weights, min(_ROWS_A_TREE, 0.8 * _MOST_OF_ROWS * count), _MOST_OF_ROWS)
        # A short history needs small leaves, or it could not tell its users apart.
        leaf_rows = int(np.clip(np.sqrt(count) / 4, 2, _LEAF_ROWS))
        shape = Shape(leaf_rows, 3 * _LEAF_ROWS, _FEATURES_TRIED)
        seeds = self._random.integers(2**63, size=trees)
        binned = self._binned.only(columns)
        return grow_forest(binned, scores, inclusion, shape, seeds, self._threads)

    def tune(self, pilot: ModelArrays, unseen: NDArray[np.bool_]) -> ModelArrays:
        """The pilot with the attention and W that do best on the `unseen` examples."""
        examples = self.examples
        in_sample = chances(examples.weights * unseen, _VALIDATION_ROWS, 1.0)
        rows = np.flatnonzero(self._random.random(len(unseen)) < in_sample)
        features, log_times = examples.features[rows], examples.log_times[rows]
        points = (log_times * _POINTS_A_LOG).astype(int)
        ended, costs = brier_costs(points, examples.ended[rows], np.ones(_POINTS))
        log_limits = features[:, column("limit")]
        costs[np.arange(_POINTS) >= np.floor(log_limits * _POINTS_A_LOG)[:, None]] = 0
        validation = Validation(
            features,
            ended,
            costs,
            row_bins=self._rows["log_multiple"] * _POINTS_A_LOG,
            row_anchors=self._rows["anchor"].copy(),
            shifts=self._anchors[rows] * _POINTS_A_LOG,
        )
        caution = _CAUTION_DAYS / len(np.unique(examples.days[rows]))
        forest = fit_attention(pilot.forest, validation, self._threads, caution)
        pilot = pilot._replace(forest=forest)

        limits_s = np.exp(np.nan_to_num(log_limits, nan=np.inf, posinf=np.inf), dtype=np.float64)
        # The running jobs are the long ones, which decide ARMSE: take them to run to their limit.
        to_limit = ~examples.ended[rows] & np.isfinite(limits_s)
        held_s = np.where(to_limit, limits_s, np.minimum(np.exp(log_times), limits_s))
        parts, known = held_means(pilot, features, limits_s), examples.ended[rows] | to_limit
        weights = [
            best_weight(parts, way, held_s, events=known, ceiling=limits_s, tolerance=_W_TOLERANCE)
            for way in METHODS
        ]
        return pilot._replace(asymmetric_weights=np.array(weights))

    def _time_scores(self) -> NDArray[np.float64]:
        """Log-rank scores of the time, of its share of the limit, and of its step from the last."""
        times, marks = self.examples.log_times, self._anchors
        views = (times, times - marks[:, anchors.LIMIT], np.abs(times - marks[:, anchors.LAST]))
        # Peto's weights, since the loss in log time heeds short jobs as much as long ones.
        scores = np.stack([logrank_scores(view, self.examples.ended, rho=1) for view in views], 1)
        return scores / scores.std(axis=0).clip(min=1e-9)


def with_tuning(arrays: ModelArrays, tuned: ModelArrays) -> ModelArrays:
    """`arrays` with the attention and W of `tuned`, which has the same keys."""
    forest = arrays.forest._replace(
        leaf_sharpness=tuned.forest.leaf_sharpness, tree_sharpness=tuned.forest.tree_sharpness
    )
    return ModelArrays(forest, arrays.rows, tuned.asymmetric_weights)
