"""A fitted scikit-survival forest's trees, in our layout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from abrsf.trees import LEAF, MAX_LEAF_ROWS, NODE, Trees, join_trees


def check_adopted_weights(forest: Any, weights: NDArray[np.float64] | None) -> None:
    """Refuse weights that the fitted forest's samples do not reflect, as only those are adopted."""
    own = getattr(forest, "_sample_weight", None)
    if weights is not None and (own is None or not np.array_equal(own, weights)):
        raise ValueError(
            "the forest did not draw its samples by this sample_weight: fit it with the same"
            " weights and a current scikit-survival, or leave out `forest`"
        )
    if own is not None and not forest.bootstrap:
        raise ValueError("a forest with sample_weight can be adopted only with bootstrap=True")


def adopt_trees(forest: Any, features: NDArray[np.float32], rank: NDArray[np.integer]) -> Trees:
    """`features` are those it was fitted on; `rank` is each of their rows' place in time order.

    A row that the bootstrap drew twice stands twice in its leaf.
    """
    samples = forest.estimators_samples_
    if len(samples[0]) and max(map(np.max, samples)) >= len(features):
        raise ValueError("the forest was fitted on more rows than X has: pass its own X and y")
    trees = zip(forest.estimators_, samples, strict=True)
    return join_trees([_adopt(tree.tree_, features[drawn], rank[drawn]) for tree, drawn in trees])


def _adopt(
    tree: Any, features: NDArray[np.float32], rows: NDArray[np.integer]
) -> tuple[NDArray[np.void], NDArray[np.int32]]:
    splits = np.flatnonzero(tree.children_left >= 0)
    place = np.zeros(tree.node_count, np.int64)  # our siblings are neighbours
    place[tree.children_left[splits]] = 1 + 2 * np.arange(len(splits))
    place[tree.children_right[splits]] = 2 + 2 * np.arange(len(splits))
    leaves = place[tree.apply(features)]
    sizes = np.bincount(leaves, minlength=tree.node_count)
    if sizes.max() > MAX_LEAF_ROWS:
        raise ValueError(f"a leaf may hold {MAX_LEAF_ROWS} rows, but one has {sizes.max()}")
    if np.count_nonzero(sizes) <= len(splits):
        raise ValueError("a leaf of the forest has no row of X: pass its own X and y")

    nodes = np.zeros(tree.node_count, NODE)
    nodes["feature"], nodes["size"], nodes["first"] = LEAF, sizes, sizes.cumsum() - sizes
    threshold = tree.threshold[splits].astype(np.float32)
    rounded_up = threshold > tree.threshold[splits]
    at = place[splits]
    nodes["threshold"][at] = np.where(rounded_up, np.nextafter(threshold, -np.inf), threshold)
    nodes["feature"][at] = tree.feature[splits]
    nodes["first"][at] = place[tree.children_left[splits]]
    nodes["size"][at] = tree.missing_go_to_left[splits] == 0
    return nodes, rows[np.lexsort((rows, leaves))].astype(np.int32)
