"""`sacct -P`, `-p` and `--delimiter`, and CSV."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ingest.errors import WalltimeError
from ingest.formats.mending import (
    INNER_BREAK,
    INNER_DELIMITER,
    MAX_LINES,
    Layout,
    without_inner_delimiters,
)
from ingest.formats.text import MAX_FIELDS
from ingest.records.clock import MOMENTS
from ingest.records.fields import FIELDS, check_fields, field_named
from ingest.tally import Tally

_SEPARATORS = "|,;\t\x1f"
_STAND_IN = "\x01"  # for a delimiter that is not one byte
_ANY_FIELD = re.compile("|".join(sorted(FIELDS, key=len, reverse=True)), re.IGNORECASE)


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    line: str = ""

    @property
    def known(self) -> int:
        return len(set(self.names) & set(FIELDS))


def as_header(line: str, delimiter: str | None) -> Header:
    """The reading of a line that finds the most field names. Any text may separate them."""
    names = itertools.islice(_ANY_FIELD.finditer(line), MAX_FIELDS)
    gaps = Counter(line[a.end() : b.start()] for a, b in itertools.pairwise(names))
    # The first wins a tie, as ;|; must over |. Quotes and padding are no part of a delimiter.
    usual = [gap for gap, _ in gaps.most_common(5)]
    bare = [gap for gap in usual[:1] if not re.search(r'[" \w]', gap)]
    choices = [delimiter] if delimiter else [*bare, *_SEPARATORS, *usual]
    readings = (
        Header(list(map(field_named, line.split(choice, MAX_FIELDS))), choice, line)
        for choice in filter(None, choices)
    )
    return max(readings, key=lambda header: header.known)


def guess_delimiter(lines: Sequence[str], fields: int) -> str:
    """For an export without a header. After `sacct -p`, each line ends in its delimiter."""
    bare = list(map(without_inner_delimiters, lines))
    endings = [bare[0][-length:] for length in range(32, 0, -1) if bare[0]]

    def lines_that_fit(choice: str) -> int:
        # A line may also end in the delimiter because its last field is empty.
        return sum(
            fields - 1 in (line.count(choice), line.removesuffix(choice).count(choice))
            for line in bare
        )

    delimiter = max([*_SEPARATORS, *endings], key=lines_that_fit)
    if not lines_that_fit(delimiter):
        raise WalltimeError(
            f"has no line with the {fields} fields that --columns names. Check them, or give "
            "--delimiter"
        )
    return delimiter


def with_trailing_field(header: Header, lines: Sequence[str]) -> Header:
    """Where lines end in a delimiter that the header lacks, one more field, without a name."""
    trailing = [
        line.rstrip(" ").endswith(header.delimiter)
        and line.count(header.delimiter) == len(header.names)
        for line in map(without_inner_delimiters, lines)
        if header.delimiter in line
    ]
    return (
        header._replace(names=[*header.names, ""]) if 2 * sum(trailing) > len(trailing) else header
    )


def read_delimited(blocks: Iterable[str], header: Header, tally: Tally) -> Iterator[pa.Table]:
    names, delimiter, heading = header
    if len(names) > MAX_FIELDS:
        raise WalltimeError(f"has more than {MAX_FIELDS:,} columns")
    check_fields(names)
    byte = delimiter if len(delimiter.encode()) == 1 and delimiter != '"' else _STAND_IN
    quoted = delimiter in (",", ";", "\t") or '"' in heading
    layout = Layout(names, byte, quoted)
    carried = ""
    for block in blocks:
        if heading:  # exports are often joined with cat
            block = block.replace("\ufeff", "")
            characters = len(block)
            block = block.replace(f"{heading}\n", "")
            tally.repeated_headers += (characters - len(block)) // len(f"{heading}\n")
        if byte != delimiter:
            block = block.replace(_STAND_IN, "\ufffd").replace(delimiter, _STAND_IN)
        if carried:
            cut = _first_record(block, layout)
            yield _parse(carried + block[:cut], layout, delimiter, tally)
            block = block[cut:]
        carried = block
    yield _parse(carried, layout, delimiter, tally)


def _first_record(block: str, layout: Layout) -> int:
    """Where the block's first whole record starts: lines before it may end the last block's."""
    start = 0
    for _ in range(MAX_LINES):
        end = block.find("\n", start)
        if end < 0:
            return len(block)
        if layout.is_record(block[start:end]):
            return start
        start = end + 1
    return 0


def _parse(block: str, layout: Layout, delimiter: str, tally: Tally) -> pa.Table:
    if '"' not in block or _arrow_reads_quotes(block, layout):
        with suppress(pa.ArrowInvalid):
            return _checked(_split(block, layout, layout.quoted))
    records = _split(layout.mend(block, tally), layout, quoted=False)
    for inner, original in ((INNER_DELIMITER, delimiter), (INNER_BREAK, "\n")):
        columns = [pc.replace_substring(column, inner, original) for column in records.columns]
        records = pa.table(columns, names=records.column_names)
    return _checked(records)


def _arrow_reads_quotes(block: str, layout: Layout) -> bool:
    """It takes a quote only straight after a delimiter, and reads an open one to the end."""
    if layout.quoted:
        return f'{layout.delimiter} "' not in block and block.count('"') % 2 == 0
    return not layout.opens_quote(block)


def _checked(records: pa.Table) -> pa.Table:
    """Without the rows of bare separators that spreadsheets leave."""
    moments = [records[name] for name in MOMENTS if name in records.column_names]
    if pc.any(pc.is_in(moments[0], pa.array(FIELDS))).as_py():
        raise WalltimeError("has a second header, with other columns. Ingest each export by itself")
    lengths = [pc.binary_length(column) for column in records.columns]
    filled = pc.greater(pc.max_element_wise(*lengths), 0)
    return records if pc.all(filled).as_py() else records.filter(filled)


def _split(block: str, layout: Layout, quoted: bool) -> pa.Table:
    """Raises ArrowInvalid unless every line has its fields."""
    places = {name: str(layout.names.index(name)) for name in layout.names if name in FIELDS}
    data = block.encode(errors="replace") or b"\n"
    records = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(len(layout.names)))),
            block_size=len(data) + 1,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, quote_char=quoted and '"', newlines_in_values=quoted
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=list(places.values()),
            column_types=dict.fromkeys(places.values(), pa.string()),
            check_utf8=False,
        ),
    )
    return records.rename_columns(list(places))
