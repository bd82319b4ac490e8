"""Nested named tuples of arrays, to and from the flat names under which a file keeps them."""

from collections.abc import Iterator
from typing import Any, get_type_hints

import numpy as np


def flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        for field, part in value._asdict().items():  # type: ignore[attr-defined]
            yield from flatten(f"{name}.{field}", part)
    else:
        yield name, np.asarray(value)


def rebuild(name: str, kind: Any, stored: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, tuple):
        fields = get_type_hints(kind).items()
        return kind(*(rebuild(f"{name}.{field}", part, stored) for field, part in fields))
    array = stored[name]
    if array.dtype.names:  # the file keeps the padding, but not that it is for alignment
        return array.view(np.dtype([(n, array.dtype[n]) for n in array.dtype.names], align=True))
    return int(array) if kind is int else array
