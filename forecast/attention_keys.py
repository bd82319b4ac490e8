"""What attention compares between a job and the training rows of its leaves."""

import numpy as np

from abrsf.attention import Forest, Keys, choose_keys, keys_of_rows
from abrsf.trees import Trees
from forecast.examples import Examples
from ingest.history.features import column

# Each key, with the sharpness that fitting starts from.
_FEATURES = {
    "user_label": 0.7, "stem_label": 0.1, "kind_label": 0.4, "request_label": 0.1,
    "exact_label": 0.2, "limit": 0.05, "cpus": 0.1, "like_last": 0.0, "like_median": 0.05,
    "like_last_limit_gap": 0.0, "like_spread": 0.2, "like_since_end": 0.15,
    "exact_running_for": 0.2, "user_since_end": 0.15,
}  # fmt: skip
_OF_ROWS = {"crowd": 0.1, "age": 0.15}  # every job prefers rows that stand alone, and new ones
_FIRST_SHARPNESS = np.array([*_FEATURES.values(), *_OF_ROWS.values()], np.float32)
_NEVER_MISSING = "waited"
_REACH = 1.0  # standard deviations. Unbounded, one odd value would hand all weight to one tree.
_NEW_FOR_S = 3 * 86_400


def job_keys(examples: Examples) -> Keys:
    names = (*_FEATURES, *[_NEVER_MISSING] * len(_OF_ROWS))
    labels = np.array([name.endswith("_label") for name in names])
    keys = choose_keys(examples.features, np.array([*map(column, names)]), labels)
    keys.reach[: len(_FEATURES)] = keys.reach[: len(_FEATURES)].clip(max=_REACH)
    keys.scale[len(_FEATURES) :] = np.inf
    return keys


def untuned_forest(trees: Trees, keys: Keys, examples: Examples, now: float) -> Forest:
    """Return the trees with the attention that fitting starts from, and rows' ages as of `now`."""
    row_keys = keys_of_rows(keys, examples.features)
    ages = 1 + np.maximum(now - examples.submits, 0) / _NEW_FOR_S
    # Attention squares a key, so weights fall as a power of a row's crowd and of its age.
    row_keys[:, len(_FEATURES) :] = np.sqrt(np.log([examples.together, ages])).T
    return Forest(trees, keys, row_keys, examples.ended, _FIRST_SHARPNESS, _FIRST_SHARPNESS)
