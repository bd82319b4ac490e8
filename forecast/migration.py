"""Lets a model that an earlier release saved go on serving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from abrsf.trees import LEAF
from forecast.calibration import EVIDENCE, uncalibrated
from forecast.named_arrays import flatten
from forecast.waits.curve import blank_waits
from ingest import WalltimeError
from ingest.history.features import FEATURE_NAMES
from ingest.history.keys import FIELDS
from ingest.history.queue.features import QUEUE_FEATURE_NAMES

# A model refers to these by their places, so their names are saved with it.
COLUMN_NAMES = {"features": FEATURE_NAMES, "queue_features": QUEUE_FEATURE_NAMES, "fields": FIELDS}
_COLUMNS_OF = {
    "arrays.forest": "features",
    "usage.forest": "features",
    "waits.forest": "queue_features",
}
_FIELDS_OF_FORMAT_1 = (
    "user", "account", "partition", "name", "stem", "work_dir", "size_hint",
    "limit_s", "cpus", "nodes", "gpus", "mem_mb", "array_size",
)  # fmt: skip


def brought_up_to_date(
    arrays: dict[str, NDArray], about: dict[str, Any], version: int
) -> dict[str, NDArray]:
    """A saved model's arrays, by name, as this release would have saved them."""

    def renumbered(places: NDArray, then: Sequence[str], now: Sequence[str]) -> NDArray:
        found = np.array([now.index(name) if name in now else -1 for name in then], int)[places]
        if (found < 0).any():
            raise WalltimeError(f"model {version} uses other features: run `walltime train`")
        return found.astype(places.dtype)

    if about["format"] == 1:
        # Its forests serve as they are. Its risks stay uncalibrated until the next training.
        about = about | {"fields": _FIELDS_OF_FORMAT_1}
        arrays["evidence"] = np.empty(0, EVIDENCE)
        arrays |= flatten("calibration", uncalibrated())
    if about["format"] < 3:
        # It forecasts no waits, until the next training.
        about = about | {"queue_features": ()}
        arrays |= flatten("waits", blank_waits())
    arrays["never_recorded"] = renumbered(arrays["never_recorded"], about["fields"], FIELDS)
    for forest, names in _COLUMNS_OF.items():
        for columns in arrays[f"{forest}.trees.nodes"]["feature"], arrays[f"{forest}.keys.columns"]:
            used = columns != LEAF
            columns[used] = renumbered(columns[used], about[names], COLUMN_NAMES[names])
    return arrays
