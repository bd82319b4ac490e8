"""The estimates that ours are compared with. Each uses only what was known at submit."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from abrsf import AsymmetricForestRegressor
from abrsf.asymmetric import METHODS
from forecast.settings import Settings
from forecast.walk import Period
from ingest.history.features import FEATURE_NAMES, column

Estimates = dict[str, NDArray[np.float64]]

_OF_RUNS = ("last", "second_last", "median", "longest", "spread", "failures", "since_end")
_WITHOUT_REQUEST = (
    "cpus", "nodes", "gpus", "memory", "array_size", "partition_label", "user_label",
    *(f"{key}_{name}" for key in ("user", "kind") for name in _OF_RUNS),
)  # fmt: skip
_WITH_REQUEST = (
    *_WITHOUT_REQUEST, "limit", "user_mean_share", "like_last_share",
    *(f"like_{name}" for name in _OF_RUNS),
)  # fmt: skip
_DURATIONS = ("limit", "last", "median", "longest")
_PERCENTS_MORE = (10, 15, 20)
_NEWEST_JOBS, _ROWS_A_TREE, _TREES = 50_000, 10_000, 40


def rules_of_thumb(features: NDArray[np.float32]) -> Estimates:
    """The request stands in where a user has no history."""
    limit_s, last_s, second_s, share = (
        np.exp(features[:, column(name)], dtype=np.float64)
        for name in ("limit", "user_last", "user_second_last", "user_longest_share")
    )
    last_two_s = np.where(np.isnan(second_s), last_s, (last_s + second_s) / 2)
    return {
        "request": limit_s,
        "last two": np.where(np.isnan(last_two_s), limit_s, last_two_s),
        "max of 15": limit_s * np.nan_to_num(share, nan=1),
    }


def regressions(
    periods: Sequence[Period], held_s: NDArray[np.float64], settings: Settings
) -> Estimates:
    """The asymmetric forest paper's two tables, refitted whenever our model was."""
    found: Estimates = {}
    for suffix, names in (("", _WITH_REQUEST), (", no request", _WITHOUT_REQUEST)):
        features = periods[-1].history.arrays.at_submit[: len(held_s), [*map(column, names)]]
        durations = [name.endswith(_DURATIONS) for name in names]
        features[:, durations] = np.exp(features[:, durations])  # a linear model needs seconds
        for rows, known in _training_sets(periods, held_s):
            ridge = make_pipeline(
                SimpleImputer(keep_empty_features=True), StandardScaler(), Ridge()
            )
            ridge.fit(features[known].astype(np.float64), held_s[known])
            forest = _plain_forest(features[known], held_s[known], settings)
            asked = features[rows]
            estimates = {"ridge": ridge.predict(asked), "random forest": forest.predict(asked)}
            for method in METHODS:
                for more in _PERCENTS_MORE:
                    estimate = forest.predict(asked, method, 1 + more / 100)
                    estimates[f"{method.upper()} {more}%"] = estimate
            for name, estimate in estimates.items():
                found.setdefault(name + suffix, np.full(len(held_s), np.nan))[rows] = estimate
    return found


def efficiency_regression(
    periods: Sequence[Period], efficiency: NDArray[np.float64], settings: Settings
) -> NDArray[np.float64]:
    """A plain forest that is given our features of past efficiency too."""
    usage = (name for name in FEATURE_NAMES if name.endswith("efficiency"))
    columns = [*map(column, (*_WITH_REQUEST, *usage))]
    features = periods[-1].history.arrays.at_submit[: len(efficiency), columns]
    found = np.full(len(efficiency), np.nan)
    for rows, known in _training_sets(periods, efficiency):
        forest = _plain_forest(features[known], efficiency[known], settings)
        found[rows] = forest.predict(features[rows])
    return found


def _training_sets(
    periods: Sequence[Period], target: NDArray[np.float64]
) -> Iterator[tuple[slice, NDArray[np.int64]]]:
    ends = periods[-1].history.arrays.runs["end"][: len(target)]
    for period in periods:
        if len(known := np.flatnonzero((ends < period.now) & ~np.isnan(target))):
            yield period.jobs, known[-_NEWEST_JOBS:]


def _plain_forest(
    features: NDArray[np.float32], target: NDArray[np.float64], settings: Settings
) -> AsymmetricForestRegressor:
    return AsymmetricForestRegressor(
        _TREES,
        weight=1.0,
        min_samples_leaf=5,
        max_features=1 / 3,
        max_samples=min(len(target), _ROWS_A_TREE),
        n_jobs=settings.workers,
        random_state=settings.seed % 2**32,  # scikit-learn takes no more
    ).fit(features, target)
