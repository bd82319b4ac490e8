"""What the rows of features have in common, whether they describe a run or a wait."""

import numpy as np
from numba import njit

LABELS = 2**24  # as many whole numbers as a float32 tells apart


def fields(*names: str) -> np.dtype:
    return np.dtype([(name, np.float32) for name in names])


def named(prefix: str, record: np.dtype) -> list[str]:
    return [prefix + name for name in record.names or ()]


@njit(cache=True, nogil=True, inline="always")
def log_age(seconds: float) -> np.float32:
    """The logarithm of a duration or a count that may be 0."""
    return np.log(np.float32(1 + max(seconds, 0.0)))
