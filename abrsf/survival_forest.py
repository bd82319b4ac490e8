"""The attention-based random survival forest as a scikit-survival estimator."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
from sksurv.base import SurvivalAnalysisMixin
from sksurv.functions import StepFunction
from sksurv.util import check_y_survival

from abrsf import attention, readout
from abrsf.adopted import adopt_trees, check_adopted_weights
from abrsf.asymmetric import METHODS, UNDERESTIMATE_COST, Method, asymmetric_estimate
from abrsf.attention import Forest, Keys
from abrsf.binning import bin_features, time_grid
from abrsf.fitting import Fitter, Tuning
from abrsf.grower import ANY_DEPTH, Shape
from abrsf.logrank import logrank_scores
from abrsf.trees import LEAF, MAX_FEATURES, MAX_LEAF_ROWS, Trees

_PILOT_TREES = 12
_VALIDATION_ROWS = 1000
_VALIDATION_TIMES = 32
_SURELY = 1e-5  # float32 weights sum to 1 only this closely
_COUNT = Interval(Integral, 1, None, closed="left")


class AttentionSurvivalForest(SurvivalAnalysisMixin, BaseEstimator):
    """A log-rank forest with attention among the rows of each leaf, and then among the trees.

    Give the rows in the order in which they arose: attention and W are chosen on the last of
    them, with a small forest grown on the rest. NaN marks a missing feature or characteristic.

    Args:
        max_depth: The most splits between a tree's root and a leaf. None sets no limit.
        max_samples: An integer is the number of rows that each tree draws. A float is the share
            of the rows that it draws on average.
        max_tree_rows: Either is lowered to draw about this many at most. A larger tree no
            longer fits the CPU's cache, and takes much longer for each row.
        max_leaf_rows: Rows that cannot be split are thinned to this many.
        max_times: Curves are exact at this many times at most, which are `unique_times_`.
        max_keys: Attention compares this many features, the most split on. None: all.
        attention: "fitted", "uniform", or a fixed temperature for both layers.
        underestimate_cost: ARMSE's λ, by which W is chosen.
        forest: A scikit-survival forest to attend in, in place of growing trees. If it is fitted
            already, `fit` must get the same X, y and sample_weight.

    Fitting sets `key_features_`, `key_weights_`, `leaf_temperature_`, `tree_temperature_` and
    `asymmetric_weights_`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_estimators": [_COUNT],
        "max_depth": [_COUNT, None],
        "min_samples_leaf": [_COUNT],
        "max_features": [
            _COUNT,
            Interval(RealNotInt, 0, 1, closed="right"),
            StrOptions({"sqrt", "log2"}),
            None,
        ],
        "max_samples": [_COUNT, Interval(RealNotInt, 0, 1, closed="right")],
        "max_tree_rows": [_COUNT],
        "max_leaf_rows": [Interval(Integral, 1, MAX_LEAF_ROWS, closed="both")],
        "max_times": [Interval(Integral, 2, None, closed="left")],
        "max_keys": [_COUNT, None],
        "attention": [StrOptions({"fitted", "uniform"}), Interval(Real, 0, None, closed="neither")],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "underestimate_cost": [Interval(Real, 0, None, closed="neither")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = None,
        min_samples_leaf: int = 15,
        max_features: float | str | None = "sqrt",
        max_samples: float = 0.632,
        max_tree_rows: int = 100_000,
        max_leaf_rows: int = 256,
        max_times: int = 512,
        max_keys: int | None = 16,
        attention: float | str = "fitted",
        validation_fraction: float = 0.2,
        underestimate_cost: float = UNDERESTIMATE_COST,
        forest: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_samples = max_samples
        self.max_tree_rows = max_tree_rows
        self.max_leaf_rows = max_leaf_rows
        self.max_times = max_times
        self.max_keys = max_keys
        self.attention = attention
        self.validation_fraction = validation_fraction
        self.underestimate_cost = underestimate_cost
        self.forest = forest
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: NDArray,
        sample_weight: ArrayLike | None = None,
        *,
        characteristics: ArrayLike | None = None,
    ) -> Self:
        """Grow the forest, and fit its attention and W.

        Args:
            y: scikit-survival's structured array of (event, time).
            sample_weight: (rows,) Trees draw rows in proportion to these, a heavy row several
                times. Only their ratios matter, and a row of weight 0 is left out.
            characteristics: (rows, targets) values for `predict_characteristics` to estimate.
        """
        self._validate_params()
        features = self._checked(X, reset=True)
        events, times = check_y_survival(y, allow_all_censored=True)
        check_consistent_length(features, times, characteristics)
        if self.n_features_in_ > MAX_FEATURES:
            raise ValueError(f"X may have {MAX_FEATURES} columns, not {self.n_features_in_}")
        given = None if sample_weight is None else _checked_weights(sample_weight, features)
        weights = np.ones(len(times)) if given is None else given / given.max()
        by_time = np.lexsort((~events, times))
        self._order = order = by_time[weights[by_time] > 0]
        self._times, events, ordered = times[order].astype(float), events[order], features[order]
        self.unique_times_ = time_grid(self._times, self.max_times)
        self._bins = np.searchsorted(self.unique_times_, self._times).astype(np.uint32)
        self._characteristics = None
        if characteristics is not None:
            values = check_array(characteristics, ensure_2d=False, ensure_all_finite="allow-nan")
            self._characteristics = values.reshape(len(times), -1)[order].T.astype("f4", order="C")

        weights = weights[order]
        scores = logrank_scores(self._times, events, row_weights=weights)[:, None]
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        binned = bin_features(ordered)
        fitter = Fitter(binned, scores, weights, self._plan_trees, random, self._threads)
        if self.forest is None:
            trees = fitter.grow(self.n_estimators)
        else:
            trees = self._adopt(features, y, given)
        keys = self._choose_keys(trees, ordered)
        fixed = 0 if isinstance(self.attention, str) else 1 / self.attention
        sharpness = np.full(len(keys.columns), fixed, np.float32)
        row_keys = attention.keys_of_rows(keys, ordered)
        self._forest = Forest(trees, keys, row_keys, events, sharpness, sharpness)

        self.asymmetric_weights_ = dict.fromkeys(METHODS, 1.0)
        if cut := int(len(order) * (1 - self.validation_fraction)):
            earlier = order <= np.sort(order)[cut - 1]
            pilot, best = fitter.tune(self._forest, self._tuning(ordered, weights, earlier))
            self._forest = attention.with_attention(self._forest, pilot)
            self.asymmetric_weights_ = dict(zip(METHODS, best.tolist(), strict=True))
        self._describe_attention()
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """A risk score, as in scikit-survival: higher means an earlier event."""
        return (1 - self.predict_survival_function(X, return_array=True)).mean(axis=1)

    def predict_survival_function(self, X: ArrayLike, return_array: bool = False) -> NDArray:
        """One StepFunction a row, or an array of the survival at `unique_times_`."""
        features = self._checked(X)
        width = len(self.unique_times_)
        curves = self._read(readout.write_curves, self._forest, features, width, self._bins)
        return curves if return_array else self._step_functions(curves)

    def predict_cumulative_hazard_function(
        self, X: ArrayLike, return_array: bool = False
    ) -> NDArray:
        """One StepFunction a row, or an array of the cumulative hazard at `unique_times_`.

        As in scikit-survival, this is the trees' mean Nelson-Aalen estimate. It has the survival
        function's weights, but unlike -log(survival) it stays finite where that reaches 0.
        """
        features = self._checked(X)
        width = len(self.unique_times_)
        kernel = readout.write_hazards
        hazards = self._read(kernel, self._forest, features, width, self._bins, self._times)
        return hazards if return_array else self._step_functions(hazards)

    def predict_quantiles(self, X: ArrayLike, levels: ArrayLike) -> NDArray[np.float64]:
        """(rows, levels). inf where the curve never gets there: more than we have seen."""
        curves = self.predict_survival_function(X, return_array=True)
        return np.stack([self._reach(curves, level) for level in np.ravel(levels)], axis=1)

    def predict_remaining_time(
        self, X: ArrayLike, elapsed: ArrayLike, level: float = 0.5
    ) -> NDArray[np.float64]:
        """A quantile of the time still to come, given no event up to `elapsed`; or inf."""
        curves = self.predict_survival_function(X, return_array=True)
        passed = np.searchsorted(self.unique_times_, elapsed, side="right")
        surviving = np.where(passed, curves[np.arange(len(curves)), passed - 1], 1.0)
        ends = self._reach(curves / surviving.clip(min=_SURELY)[:, None], level)
        return np.where(surviving > _SURELY, ends - np.asarray(elapsed), np.inf)

    def predict_restricted_mean(self, X: ArrayLike, horizon: float | None = None) -> NDArray:
        """The mean of min(time, horizon). The default horizon is the longest training time."""
        features = self._checked(X)
        return self._mean_parts(self._forest, features, horizon).sum(axis=0)

    def predict_asymmetric(
        self, X: ArrayLike, method: Method = "arfwt", weight: float | None = None
    ) -> NDArray[np.float64]:
        """ARFWT or ARFBE of the trees' restricted means. The default W is the fitted one."""
        features = self._checked(X)
        parts = self._mean_parts(self._forest, features)
        return asymmetric_estimate(parts, method, weight or self.asymmetric_weights_.get(method, 1))

    def predict_characteristics(self, X: ArrayLike) -> NDArray[np.float64]:
        """(rows, targets); NaN where no attended row has a value."""
        features, values = self._checked(X), self._characteristics
        if values is None:
            raise ValueError("no characteristics were given: call fit(X, y, characteristics=...)")
        return self._read(readout.write_regressions, self._forest, features, len(values), values)

    def reconstruct(self, X: ArrayLike) -> NDArray[np.float64]:
        """The columns `key_features_` of X, as the attended rows would have them."""
        features, keys, known = self._checked(X), self._forest.keys, self._forest.row_keys
        values = np.where(known == attention.MISSING_KEY, np.nan, known * keys.scale + keys.centre)
        values = values.T.copy()
        return self._read(readout.write_regressions, self._forest, features, len(values), values)

    def most_attended(self, X: ArrayLike, count: int = 5) -> tuple[NDArray, NDArray]:
        """Training rows and their weights, each (rows, count), heaviest first. -1 fills gaps."""
        features = self._checked(X)
        rows, weights = np.full((len(features), count), -1), np.zeros((len(features), count))
        attended = attention.new_attended(self._forest)
        for query, values in enumerate(features):
            attention.attend(self._forest, values, attended)
            best, shares = readout.heaviest_rows(attended, count)
            rows[query, : len(best)], weights[query, : len(best)] = self._order[best], shares
        return rows, weights

    @property
    def _threads(self) -> int:
        return 1 if self.n_jobs is None else effective_n_jobs(self.n_jobs)

    def _checked(self, X: Any, reset: bool = False) -> NDArray[np.float32]:
        if not reset:
            check_is_fitted(self)
        return validate_data(
            self, X, dtype=np.float32, order="C", ensure_all_finite="allow-nan", reset=reset
        )

    def _step_functions(self, curves: NDArray[np.float64]) -> NDArray:
        return np.array([StepFunction(self.unique_times_, curve) for curve in curves])

    def _adopt(self, features: NDArray[np.float32], y: NDArray, weights: NDArray | None) -> Trees:
        forest = self.forest
        if not hasattr(forest, "estimators_"):
            # A copy, since scikit-survival refuses the read-only arrays of pandas.
            forest = clone(forest).fit(features.copy(), y, sample_weight=weights)
        check_adopted_weights(forest, weights)
        rank = np.full(len(features), -1)  # a row of weight 0 has no rank, and is never drawn
        rank[self._order] = np.arange(len(self._order))
        return adopt_trees(forest, features, rank)

    def _features_tried(self) -> int:
        count, wanted = self.n_features_in_, self.max_features
        if isinstance(wanted, str):
            return max(1, int(np.sqrt(count) if wanted == "sqrt" else np.log2(count)))
        if isinstance(wanted, Integral):
            return int(wanted)
        return max(1, int(count * (wanted or 1)))

    def _choose_keys(self, trees: Trees, features: NDArray[np.float32]) -> Keys:
        split_on = trees.nodes["feature"][trees.nodes["feature"] != LEAF]
        uses = np.bincount(split_on, minlength=self.n_features_in_)
        columns = np.sort(np.argsort(-uses, kind="stable")[: self.max_keys])
        return attention.choose_keys(features, columns, np.zeros(len(columns), bool))

    def _plan_trees(self, weights: NDArray[np.float64]) -> tuple[NDArray[np.float64], Shape]:
        """Return each row's mean draws and the trees' shape. A pilot draws the same share."""
        exact = isinstance(self.max_samples, Integral)
        share = self.max_samples / len(weights) if exact else self.max_samples
        rows = min(share * np.count_nonzero(weights), self.max_tree_rows)
        leaf_rows = max(self.max_leaf_rows, min(2 * self.min_samples_leaf, MAX_LEAF_ROWS))
        depth = int(self.max_depth or ANY_DEPTH)
        shape = Shape(
            int(self.min_samples_leaf), int(leaf_rows), self._features_tried(), depth, exact
        )
        return weights * (rows / weights.sum()), shape

    def _tuning(self, features: NDArray, weights: NDArray, earlier: NDArray[np.bool_]) -> Tuning:
        """Times are taken as they are: they have no landmark but 0, and no upper limit."""
        later = weights * ~earlier
        grid = time_grid(self._times, _VALIDATION_TIMES)
        bins = np.searchsorted(grid, self._times)
        return Tuning(
            pilot_trees=_PILOT_TREES,
            earlier=earlier,
            later_draws=later * (min(np.count_nonzero(later), _VALIDATION_ROWS) / later.sum()),
            features=features,
            grid_size=len(grid) if self.attention == "fitted" else 0,
            bins=bins,
            horizons=np.full(len(bins), np.inf),
            offsets=bins.astype(np.float32),
            landmarks=np.zeros((len(bins), 1), np.float32),
            anchors=np.zeros(len(bins), np.uint8),
            mean_parts=lambda pilot, rows: self._mean_parts(pilot, features[rows]),
            times=self._times,
            known=self._forest.events,
            ceilings=np.full(len(bins), np.inf),
            underestimate_cost=self.underestimate_cost,
        )

    def _describe_attention(self) -> None:
        leaf, tree = self._forest.leaf_sharpness, self._forest.tree_sharpness
        self.key_features_ = self._forest.keys.columns
        self.key_weights_ = leaf / leaf.mean() if leaf.any() else np.ones(len(leaf))
        self.leaf_temperature_ = 1 / float(leaf.mean()) if leaf.any() else np.inf
        self.tree_temperature_ = 1 / float(tree.mean()) if tree.any() else np.inf

    def _read(
        self, kernel: Callable[..., None], forest: Forest, features: NDArray, width: int, *more: Any
    ) -> NDArray[np.float64]:
        out = np.empty((len(features), width))

        def work(chunk: slice) -> None:
            kernel(forest, features[chunk], attention.new_attended(forest), out[chunk], *more)

        readout.in_chunks(work, len(features), self._threads)
        return out

    def _mean_parts(
        self, forest: Forest, features: NDArray, horizon: float | None = None
    ) -> NDArray:
        horizon = float(self._times[-1] if horizon is None else horizon)
        kernel = readout.write_restricted_means
        return self._read(kernel, forest, features, 2, self._times, horizon).T.copy()

    def _reach(self, curves: NDArray[np.float64], level: float) -> NDArray[np.float64]:
        if not 0 < level <= 1:
            raise ValueError(f"a level must be above 0 and at most 1, not {level}")
        above = curves > min(1 - level + _SURELY, 1 - _SURELY)
        return np.append(self.unique_times_, np.inf)[above.sum(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _checked_weights(sample_weight: ArrayLike, features: NDArray) -> NDArray[np.float64]:
    """Return one weight a row. Each refusal allows that the caller meant characteristics."""
    advice = "To give characteristics, call fit(X, y, characteristics=...)"
    if np.ndim(sample_weight) > 1:
        shape = np.shape(sample_weight)
        raise ValueError(f"sample_weight must have one number a row, not shape {shape}. {advice}")
    try:
        weights = _check_sample_weight(
            sample_weight, features, dtype=np.float64, ensure_non_negative=True
        )
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. {advice}") from None
    if not weights.max() > 0:
        raise ValueError("sample_weight must have at least one weight above zero")
    return weights
