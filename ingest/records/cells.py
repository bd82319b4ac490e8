"""Reads a batch of records column by column."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ingest import spellings

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]
_CLOCK = r"^(?:(?:(?P<d>\d{1,9})-)?(?P<h>\d\d):)?(?P<m>\d\d):(?P<s>\d\d(?:\.\d{1,6})?)$"


class Cells:
    """A column that is absent reads as missing throughout."""

    def __init__(self, records: pa.Table) -> None:
        self._records = records
        self._texts: dict[str, pa.Array] = {}
        self.size = records.num_rows
        self.unreadable: dict[str, Mask] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._records.column_names and self._records[name].null_count < self.size

    def where(self, rows: Mask) -> Cells:
        return Cells(self._records.filter(rows))

    def first_of(self, *names: str) -> str:
        """The first of these columns that holds anything."""
        filled = (name for name in names if self.text(name).null_count < self.size)
        return next(filled, names[0])

    def text(self, name: str) -> pa.Array:
        """Trimmed, and null where empty."""
        if name not in self:
            return pa.nulls(self.size, pa.string())
        if name not in self._texts:
            trimmed = pc.utf8_trim_whitespace(self._records[name].combine_chunks())
            self._texts[name] = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
        return self._texts[name]

    def matches(self, name: str, pattern: str) -> Mask:
        return as_mask(pc.match_substring_regex(self.text(name), pattern))

    def words(self, name: str, parse: Callable[[str], str]) -> pa.Array:
        coded = pc.dictionary_encode(self.text(name))
        words = [parse(text) or None for text in coded.dictionary.to_pylist()]
        return pa.array(words, pa.string()).take(coded.indices)

    def numbers(
        self, name: str, parse: Callable[[str], float], only: Mask | None = None
    ) -> Numbers:
        """Each distinct text is parsed once. One that `parse` refuses is NaN, and `unreadable`."""
        texts = self.text(name) if only is None else pc.if_else(only, self.text(name), None)
        coded = pc.dictionary_encode(texts)
        values = []
        for text in coded.dictionary.to_pylist():
            try:
                values.append(parse(text))
            except ValueError, OverflowError:
                values.append(-math.inf)
        numbers = np.array([*values, math.nan])[coded.indices.fill_null(-1).to_numpy()]
        self.unreadable[name] = refused = numbers == -math.inf
        numbers[refused] = math.nan
        return numbers

    def counts(self, name: str, parse: Callable[[str], float] = spellings.count) -> Numbers:
        """As `numbers`, for a `parse` that reads plain digits as they stand."""
        with suppress(pa.ArrowInvalid):
            if pc.all(pc.ascii_is_decimal(self.text(name)), min_count=0).as_py():
                return as_numbers(self.text(name).cast(pa.int64()))
        return self.numbers(name, parse)

    def durations(self, name: str, only: Mask | None = None) -> Numbers:
        """As `numbers` with `spellings.duration_s`, but sacct's own spelling is read in bulk."""
        texts = self.text(name) if only is None else pc.if_else(only, self.text(name), None)
        parts = pc.extract_regex(texts, _CLOCK)
        if parts.null_count > texts.null_count:
            return self.numbers(name, spellings.duration_s, only)
        days, hours, minutes, seconds = (
            as_numbers(pc.utf8_lpad(part, 1, "0").cast(pa.float64())) for part in parts.flatten()
        )
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    def tres(self, name: str, key: str, parse: Callable[[str], float] = spellings.count) -> Numbers:
        return self.numbers(name, lambda text: parse(spellings.tres(text).get(key, "")))


def as_mask(flags: pa.Array) -> Mask:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def as_numbers(values: pa.Array) -> Numbers:
    return np.array(values.to_numpy(zero_copy_only=False), np.float64)


def first_known(*choices: Numbers) -> Numbers:
    known = choices[0]
    for choice in choices[1:]:
        known = np.where(np.isnan(known), choice, known)
    return known


def positive(values: Numbers) -> Numbers:
    """Slurm writes 0 for what it did not measure."""
    return np.where(values > 0, values, np.nan)
