"""Parquet under sacct's field names, as text or already typed."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.errors import WalltimeError
from ingest.records.fields import FIELDS, check_fields, field_named

MAGIC = b"PAR1"
MAX_COPIED_BYTES = 2 << 30  # some twenty million jobs
MAX_MEAN_VALUE_BYTES = 4096
_SPARE_BYTES = 16 << 20  # beyond that mean, so that a few long values do no harm
_BATCH_ROWS = 100_000
_BATCH_BYTES = 32 << 20
_COPY_BYTES = 1 << 20


def read_parquet(stream: io.BufferedReader, is_plain_file: bool) -> Iterator[pa.Table]:
    """Parquet is read from its end, so a pipe or a compressed file is copied to disk first."""
    import pyarrow.parquet  # a tenth of a second that other formats need not pay

    with ExitStack() as stack:
        source: IO[bytes] = stream
        if not is_plain_file:
            source = stack.enter_context(tempfile.TemporaryFile())
            _copy(stream, source)
        file = pyarrow.parquet.ParquetFile(source)
        headings = {field_named(heading): heading for heading in reversed(file.schema_arrow.names)}
        used = {name: heading for name, heading in headings.items() if name in FIELDS}
        check_fields(used)
        columns = list(used.values())
        _check_columns(file, columns)
        # A text that the file holds once for many rows stays so, until we know how long it is.
        file = pyarrow.parquet.ParquetFile(source, read_dictionary=_coded_texts(file, columns))
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
            for part in _in_parts(batch):
                yield pa.table({name: _as_text(name, part[used[name]]) for name in used})


def _copy(stream: IO[bytes], copy: IO[bytes]) -> None:
    while piece := stream.read(_COPY_BYTES):
        copy.write(piece)
        if copy.tell() > MAX_COPIED_BYTES:
            raise WalltimeError(
                f"is more than {MAX_COPIED_BYTES >> 30} GB of Parquet, compressed or in a pipe. "
                "Give it as a plain file"
            )


def _chunks(file: Any, columns: list[str]) -> Iterator[Any]:
    """What the file's footer says of these columns, in each group of rows."""
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in columns:
                yield chunk


def _check_columns(file: Any, columns: list[str]) -> None:
    """Before anything is unpacked."""
    for field in file.schema_arrow:
        if field.name in columns and pa.types.is_nested(field.type):
            raise WalltimeError(f"has lists or records in its column {field.name}, not values")
    for chunk in _chunks(file, columns):
        if chunk.total_uncompressed_size > _SPARE_BYTES + MAX_MEAN_VALUE_BYTES * chunk.num_values:
            raise _too_long(chunk.path_in_schema)


def _coded_texts(file: Any, columns: list[str]) -> list[str]:
    """The columns that Arrow can read as a dictionary, which it cannot do with delta encodings."""
    coded = set(columns)
    for chunk in _chunks(file, columns):
        if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
            coded.discard(chunk.path_in_schema)
        if not chunk.has_dictionary_page:
            coded.discard(chunk.path_in_schema)
    return sorted(coded)


def _in_parts(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Slices that take about _BATCH_BYTES each, once their texts are written out for each row."""
    row_bytes = np.zeros(batch.num_rows, np.int64)
    for heading, column in zip(batch.column_names, batch.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            lengths = pc.binary_length(column.dictionary.cast(pa.large_string()))
            value_bytes = lengths.take(column.indices).fill_null(0).to_numpy()
            if value_bytes.sum() > _SPARE_BYTES + MAX_MEAN_VALUE_BYTES * batch.num_rows:
                raise _too_long(heading)
            row_bytes += value_bytes
    part_of_row = row_bytes.cumsum() // _BATCH_BYTES
    _, starts, counts = np.unique(part_of_row, return_index=True, return_counts=True)
    for start, count in zip(starts, counts, strict=True):
        yield batch.slice(start, count)


def _too_long(heading: str) -> WalltimeError:
    return WalltimeError(
        f"has values of more than {MAX_MEAN_VALUE_BYTES:,} bytes on average in its column {heading}"
    )


def _as_text(name: str, column: pa.Array) -> pa.Array:
    if pa.types.is_duration(column.type):
        seconds = column.cast(pa.duration("s"), safe=False).cast(pa.int64()).cast(pa.string())
        if name == "ElapsedRaw":
            return seconds
        return pc.binary_join_element_wise("0:", seconds, "")  # a bare number may mean minutes
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s", column.type.tz), safe=False)
        if column.type.tz:
            column = column.cast(pa.int64())
    return column.cast(pa.string())
