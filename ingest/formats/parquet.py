"""Parquet under sacct's field names, as text or already typed."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from ingest.records.fields import FIELDS, check_fields, field_named

MAGIC = b"PAR1"
_BATCH_ROWS = 100_000


def read_parquet(stream: io.BufferedReader) -> Iterator[pa.Table]:
    import pyarrow.parquet  # a tenth of a second that other formats need not pay

    with ExitStack() as stack:
        source: IO[bytes] = stream
        if not stream.seekable():  # Parquet is read from its end
            source = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, source)
        file = pyarrow.parquet.ParquetFile(source)
        headings = {field_named(heading): heading for heading in reversed(file.schema_arrow.names)}
        used = {name: heading for name, heading in headings.items() if name in FIELDS}
        check_fields(used)
        for batch in file.iter_batches(_BATCH_ROWS, columns=list(used.values())):
            yield pa.table({name: _as_text(name, batch[heading]) for name, heading in used.items()})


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
