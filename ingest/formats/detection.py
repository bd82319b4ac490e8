"""Tells a source's format from its content, never from its name."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import IO

import pandas as pd
import pyarrow as pa

from ingest.errors import WalltimeError
from ingest.formats import delimited, swf
from ingest.formats.text import as_text, decompressed, line_blocks
from ingest.records.clock import Clock
from ingest.records.conversion import convert
from ingest.records.fields import EXPORT_COMMAND, field_named
from ingest.tally import Tally

_HEAD_CHARACTERS = 1 << 18
_TITLE_LINES = 100  # above the header


def read_stream(
    stream: io.BufferedReader, columns: Sequence[str] | None, clock: Clock, tally: Tally
) -> Iterator[pd.DataFrame]:
    """Job tables, a batch at a time. Repeats are not yet merged, nor arrays counted."""
    stream = decompressed(stream)
    text = as_text(stream)
    head = text.read(_HEAD_CHARACTERS)
    first_row = re.search(r"^[ \t]*[^;\s].*", head, re.M)
    if not columns and first_row and swf.JOB_LINE.match(first_row[0]):
        return swf.read_swf(head, line_blocks(head, text), tally)
    return convert(_records(head, text, columns, tally), clock, tally)


def _records(
    head: str, rest: IO[str], columns: Sequence[str] | None, tally: Tally
) -> Iterator[pa.Table]:
    if not head.strip():
        raise WalltimeError("is empty")
    lines = head.split("\n", _TITLE_LINES)
    for number, line in enumerate(lines[:_TITLE_LINES]):
        body = "\n".join(lines[number + 1 :])
        if header := delimited.split_header(line):
            return delimited.read_delimited(line_blocks(body, rest), *header, line, tally)
    if columns:
        names = [field_named(name) for name in columns]
        delimiter = delimited.guess_delimiter(lines[:_TITLE_LINES], len(names))
        if all(
            line.endswith(delimiter) for line in lines[:-1] if line.count(delimiter) >= len(names)
        ):
            names += [""] * any(line.count(delimiter) == len(names) for line in lines[:-1])
        return delimited.read_delimited(line_blocks(head, rest), names, delimiter, "", tally)
    raise WalltimeError(
        "is not a job log that we know: it has no header with sacct's field names. Name its "
        f"fields with --columns, or export again:\n  {EXPORT_COMMAND}"
    )
