"""scikit-learn's random forest with an asymmetric combiner."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from abrsf.asymmetric import (
    METHODS,
    UNDERESTIMATE_COST,
    Method,
    armse,
    asymmetric_estimate,
    best_weight,
    split_means,
)

_FOREST_PARAMETERS = (
    "n_estimators", "min_samples_leaf", "max_features", "max_samples", "n_jobs", "random_state",
)  # fmt: skip


class AsymmetricForestRegressor(RegressorMixin, BaseEstimator):
    """A forest for positive targets that are costlier to underestimate than to overestimate.

    Args:
        method: "arfwt" raises the trees above the mean by W; "arfbe" raises the mean.
        weight: W, at least 1. "auto" picks the W with the least ARMSE on the last
            `validation_fraction` of the rows, and then fits on all of them.
        underestimate_cost: ARMSE's λ.

    The other arguments are RandomForestRegressor's. Fitting sets `forest_` and `weight_`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "method": [StrOptions(set(METHODS))],
        "weight": [StrOptions({"auto"}), Interval(Real, 1, None, closed="left")],
        "underestimate_cost": [Interval(Real, 0, None, closed="neither")],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        method: Method = "arfwt",
        weight: float | str = "auto",
        underestimate_cost: float = UNDERESTIMATE_COST,
        validation_fraction: float = 0.2,
        min_samples_leaf: int = 1,
        max_features: float | str | None = 1.0,
        max_samples: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.method = method
        self.weight = weight
        self.underestimate_cost = underestimate_cost
        self.validation_fraction = validation_fraction
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._validate_params()
        features, target = validate_data(
            self,
            X,
            y,
            dtype=np.float32,
            ensure_all_finite="allow-nan",
            y_numeric=True,
            force_writeable=True,  # the forest refuses a read-only array with gaps, as pandas gives
        )
        self.forest_ = RandomForestRegressor(
            **{name: getattr(self, name) for name in _FOREST_PARAMETERS}
        )
        self.weight_ = 1.0 if self.weight == "auto" else float(self.weight)
        cut = int(len(target) * (1 - self.validation_fraction))
        if self.weight == "auto" and cut:
            self.forest_.fit(features[:cut], target[:cut])
            parts = self._parts(features[cut:])
            self.weight_ = best_weight(parts, self.method, target[cut:], self.underestimate_cost)
        self.forest_.fit(features, target)
        return self

    def predict(
        self, X: ArrayLike, method: Method | None = None, weight: float | None = None
    ) -> NDArray[np.float64]:
        """`method` and `weight` try another combiner on the same trees; weight 1 is the mean."""
        check_is_fitted(self)
        features = validate_data(
            self, X, dtype=np.float32, ensure_all_finite="allow-nan", reset=False
        )
        parts = self._parts(features)
        return asymmetric_estimate(parts, method or self.method, weight or self.weight_)

    def negative_armse(self, X: ArrayLike, y: ArrayLike) -> float:
        """For searches: `scoring=AsymmetricForestRegressor.negative_armse`."""
        return -armse(y, self.predict(X), self.underestimate_cost)

    def _parts(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        leaves = self.forest_.apply(features).T
        trees = zip(self.forest_.estimators_, leaves, strict=True)
        return split_means(np.stack([tree.tree_.value[leaf, 0, 0] for tree, leaf in trees], axis=1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
