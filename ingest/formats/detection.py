"""Tells a source's format from its content, never from its name."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from ingest.errors import WalltimeError
from ingest.formats import delimited, fixed_width, jobcomp, parquet, slurm_json, swf
from ingest.formats.text import LineBlocks, as_text, decompressed
from ingest.records.clock import Clock
from ingest.records.conversion import convert
from ingest.records.fields import EXPORT_COMMAND, field_named
from ingest.tally import Tally

_HEAD_CHARACTERS = 1 << 18
_HEAD_LINES = 100  # where the header must be
_SURELY_A_HEADER = 8  # field names


@dataclass(frozen=True, slots=True)
class Hints:
    """What a file may not say of itself.

    Attributes:
        columns: sacct's names for the fields of an export that has no header.
        delimiter: What separates fields. It is needed only with `columns`, and only if unusual.
        timezone: Where time stamps without an offset were written, if not on this machine.
    """

    columns: Sequence[str] = ()
    delimiter: str | None = None
    timezone: str | None = None


def read_stream(stream: io.BufferedReader, hints: Hints, tally: Tally) -> Iterator[pd.DataFrame]:
    """Job tables, a batch at a time. Repeats are not yet merged, nor arrays counted."""
    clock, plain = Clock(hints.timezone), decompressed(stream)
    if plain.peek(4).startswith(parquet.MAGIC):
        is_plain_file = plain is stream and stream.seekable()
        return convert(parquet.read_parquet(plain, is_plain_file), clock, tally)
    text = as_text(plain)
    head = text.read(_HEAD_CHARACTERS)
    if not head.strip():
        raise WalltimeError("is empty")
    if slurm_json.OPENING.match(head):
        return convert(slurm_json.read_json(head, text, tally), clock, tally)
    lines = head.split("\n", _HEAD_LINES)
    blocks = LineBlocks(text)
    if any(map(jobcomp.OPENING.match, lines[:3])):
        records = jobcomp.read_jobcomp(blocks.starting_with(head), tally)
        return convert(blocks.watching(records), clock, tally)
    rows = [line for line in head.split("\n", 5000)[:5000] if line.strip()[:1] not in ("", ";")]
    if not hints.columns and any(map(swf.JOB_LINE.match, rows[:3])):
        return blocks.watching(swf.read_swf(head, blocks.starting_with(head), tally))
    return convert(blocks.watching(_table(lines, blocks, hints, tally)), clock, tally)


def _table(lines: list[str], blocks: LineBlocks, hints: Hints, tally: Tally) -> Iterator[pa.Table]:
    """`lines` are the first; the last of them may hold many, and be cut anywhere."""

    def blocks_from(number: int) -> Iterator[str]:
        return blocks.starting_with("\n".join(lines[number:]))

    headers = []
    for line in lines[:_HEAD_LINES]:
        # A pasted command names the fields too.
        headers.append(delimited.as_header("" if "sacct " in line else line, hints.delimiter))
        if headers[-1].known >= _SURELY_A_HEADER:
            break
    number = max(range(len(headers)), key=lambda number: headers[number].known)
    header, body = headers[number], number + 1
    if header.known < 2 or (hints.columns and not {"JobID", "JobIDRaw"} & set(header.names)):
        if not hints.columns:
            raise WalltimeError(
                "is not a job log that we know: it has no header with sacct's field names. Name "
                f"its fields with --columns, or export again:\n  {EXPORT_COMMAND}"
            )
        names, body = list(map(field_named, hints.columns)), 0
        delimiter = hints.delimiter or delimited.guess_delimiter(lines[:_HEAD_LINES], len(names))
        header = delimited.Header(names, delimiter)
    elif lines[body:] and fixed_width.RULE.fullmatch(lines[body]):
        return fixed_width.read_fixed_width(header.line, lines[body], blocks_from(body + 1), tally)
    header = delimited.with_trailing_field(header, lines[body:_HEAD_LINES])
    return delimited.read_delimited(blocks_from(body), header, tally)
