"""Describes the job model to `abrsf.fitting`: what its trees split on, and what it is tuned for."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from abrsf.attention import Forest, Keys
from abrsf.binning import bin_features
from abrsf.fitting import Fitter, Tuning
from abrsf.logrank import logrank_scores
from abrsf.trees import Trees
from forecast import anchors
from forecast.attention_keys import Comparison
from forecast.bulk import held_means
from forecast.examples import Examples, chances, plan_trees
from forecast.kernel import ModelArrays
from ingest.history.features import TIME_COLUMNS, column

JOB_COMPARISON = Comparison(
    column,
    {
        "user_label": 0.7, "stem_label": 0.1, "kind_label": 0.4, "request_label": 0.1,
        "exact_label": 0.2, "limit": 0.05, "cpus": 0.1, "like_last": 0.0, "like_median": 0.05,
        "like_last_limit_gap": 0.0, "like_spread": 0.2, "like_since_end": 0.15,
        "exact_running_for": 0.2, "user_since_end": 0.15,
    },
)  # fmt: skip
_ROWS_A_TREE = 20_000
_LEAF_ROWS = 14
_PILOT_TREES = 24
_VALIDATION_ROWS = 2500
_POINTS_A_LOG, _POINTS = 4, 64
# A user's jobs of one day go one way together, so it takes many such days to outweigh the default.
_CAUTION_DAYS = 2000
_W_TOLERANCE = 0.01  # too low a W costs without bound; too high a one only repeats the request


def job_fitter(examples: Examples, random: np.random.Generator, threads: int) -> Fitter:
    """Trees split on the time, on its share of the limit, and on its step from the last one."""
    times = examples.log_times
    landmarks = anchors.anchors_of(examples.features)
    views = (times, times - landmarks[:, anchors.LIMIT], np.abs(times - landmarks[:, anchors.LAST]))
    # Peto's weights, since the loss in log time heeds short jobs as much as long ones.
    scores = np.stack([logrank_scores(view, examples.ended, rho=1) for view in views], 1)
    scores /= scores.std(axis=0).clip(min=1e-9)
    binned = bin_features(examples.features).only(TIME_COLUMNS)
    plan = partial(plan_trees, _ROWS_A_TREE, _LEAF_ROWS)
    return Fitter(binned, scores, examples.weights, plan, random, threads)


def untuned_forest(trees: Trees, keys: Keys, examples: Examples, now: float) -> Forest:
    """Return the trees with the attention that fitting starts from, and rows' ages as of `now`."""
    rows = examples.features, examples.ended, examples.together, now - examples.submits
    return JOB_COMPARISON.untuned_forest(trees, keys, *rows)


def job_tuning(
    examples: Examples, arrays: ModelArrays, earlier: NDArray[np.bool_], later: NDArray[np.bool_]
) -> Tuning:
    """Attention is scored in log time and W in seconds, both up to each job's limit."""
    features = examples.features
    log_limits = features[:, column("limit")]
    limits_s = np.exp(np.nan_to_num(log_limits, nan=np.inf, posinf=np.inf), dtype=np.float64)
    # The running jobs are the long ones, which decide ARMSE: take them to run to their limit.
    to_limit = ~examples.ended & np.isfinite(limits_s)
    return Tuning(
        pilot_trees=_PILOT_TREES,
        earlier=earlier,
        later_draws=chances(examples.weights * later, _VALIDATION_ROWS, 1.0),
        features=features,
        grid_size=_POINTS,
        bins=(examples.log_times * _POINTS_A_LOG).astype(int),
        horizons=np.floor(log_limits * _POINTS_A_LOG),
        offsets=arrays.rows["log_multiple"] * _POINTS_A_LOG,
        landmarks=anchors.anchors_of(features) * _POINTS_A_LOG,
        anchors=arrays.rows["anchor"].copy(),
        mean_parts=lambda pilot, rows: held_means(
            arrays._replace(forest=pilot), features[rows], limits_s[rows]
        ),
        times=np.where(to_limit, limits_s, np.minimum(np.exp(examples.log_times), limits_s)),
        known=examples.ended | to_limit,
        ceilings=limits_s,
        tolerance=_W_TOLERANCE,
        caution=lambda rows: _CAUTION_DAYS / len(np.unique(examples.days[rows])),
    )
