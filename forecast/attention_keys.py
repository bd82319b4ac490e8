"""What attention compares between a job and the training rows of its leaves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from abrsf.attention import Forest, Keys, choose_keys, keys_of_rows
from abrsf.trees import Trees

_OF_ROWS = {"crowd": 0.1, "age": 0.15}  # every job prefers rows that stand alone, and new ones
_NEVER_MISSING = "waited"
_REACH = 1.0  # standard deviations. Unbounded, one odd value would hand all weight to one tree.
_NEW_FOR_S = 3 * 86_400


@dataclass(frozen=True)
class Comparison:
    column: Callable[[str], int]  # finds a feature by its name
    sharpness: Mapping[str, float]  # each compared feature, with the value that fitting starts from

    def keys(self, features: NDArray[np.float32]) -> Keys:
        count = len(self.sharpness)
        names = (*self.sharpness, *[_NEVER_MISSING] * len(_OF_ROWS))
        labels = np.array([name.endswith("_label") for name in names])
        keys = choose_keys(features, np.array([*map(self.column, names)]), labels)
        keys.reach[:count] = keys.reach[:count].clip(max=_REACH)
        keys.scale[count:] = np.inf
        return keys

    def untuned_forest(
        self,
        trees: Trees,
        keys: Keys,
        features: NDArray[np.float32],
        events: NDArray[np.bool_],
        crowds: NDArray[np.int64],
        ages_s: NDArray[np.float64],
    ) -> Forest:
        """Return the trees with the attention that fitting starts from. The rest is by row."""
        row_keys = keys_of_rows(keys, features)
        ages = 1 + np.maximum(ages_s, 0) / _NEW_FOR_S
        # Attention squares a key, so weights fall as a power of a row's crowd and of its age.
        row_keys[:, len(self.sharpness) :] = np.sqrt(np.log([crowds, ages])).T
        sharpness = np.array([*self.sharpness.values(), *_OF_ROWS.values()], np.float32)
        return Forest(trees, keys, row_keys, events, sharpness, sharpness)
