"""A forest as three flat arrays. A leaf holds row numbers and nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

LEAF = -1
# A split's children are nodes `first` and `first + 1`. A leaf's rows start at `first`.
NODE = np.dtype(
    [("threshold", "f4"), ("first", "i4"), ("feature", "i2"), ("size", "u2")], align=True
)
MISSING_GOES_RIGHT = 1  # kept in `size`, which a split has no other use for
MAX_LEAF_ROWS = np.iinfo(np.uint16).max
MAX_FEATURES = np.iinfo(np.int16).max


class Trees(NamedTuple):
    roots: NDArray[np.int32]
    nodes: NDArray[np.void]  # of dtype NODE
    rows: NDArray[np.int32]  # ascending within each leaf
    largest_leaf: int


def join_trees(trees: Sequence[tuple[NDArray[np.void], NDArray[np.int32]]]) -> Trees:
    """Put each tree's (nodes, rows) end to end."""
    roots = np.cumsum([0] + [len(nodes) for nodes, _ in trees[:-1]], dtype=np.int32)
    first_rows = np.cumsum([0] + [len(rows) for _, rows in trees[:-1]])
    for (nodes, _), root, first_row in zip(trees, roots, first_rows, strict=True):
        nodes["first"] += np.where(nodes["feature"] == LEAF, first_row, root)
    all_nodes, all_rows = zip(*trees, strict=True)
    nodes = np.concatenate(all_nodes, dtype=NODE)
    largest_leaf = int(nodes["size"][nodes["feature"] == LEAF].max())
    return Trees(roots, nodes, np.concatenate(all_rows), largest_leaf)


@njit(cache=True, nogil=True)
def find_leaves(trees: Trees, query: NDArray[np.float32], leaves: NDArray[np.int32]) -> None:
    """Write the node of the query's leaf in each tree.

    All trees descend one level at a time, so that their cache misses overlap.
    """
    nodes = trees.nodes
    for tree in range(len(leaves)):
        leaves[tree] = trees.roots[tree]
    descending = True
    while descending:
        descending = False
        for tree in range(len(leaves)):
            node = nodes[np.uint32(leaves[tree])]
            splits = node["feature"] != LEAF
            value = query[np.uint32(max(node["feature"], 0))]
            right = (value > node["threshold"]) | (
                (value != value) & (node["size"] == MISSING_GOES_RIGHT)
            )
            leaves[tree] = node["first"] + right if splits else leaves[tree]
            descending |= splits
