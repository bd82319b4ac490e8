"""`sacct -P`, `-p` and `--delimiter`, and CSV."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ingest.errors import WalltimeError
from ingest.formats.mending import INNER_BREAK, INNER_DELIMITER, Layout
from ingest.formats.text import MAX_FIELDS
from ingest.records.fields import FIELDS, check_fields, field_named
from ingest.tally import Tally

_SEPARATORS = "|,;\t\x1f"
_STAND_IN = "\x01"  # for a delimiter that is not one byte
_LOOK_BACK_LINES = 1000
_ANY_FIELD = re.compile("|".join(sorted(FIELDS, key=len, reverse=True)), re.IGNORECASE)


def split_header(line: str) -> tuple[list[str], str] | None:
    """The field names and the delimiter, if the line is a header."""
    names = list(_ANY_FIELD.finditer(line))[:MAX_FIELDS]
    gaps = [line[a.end() : b.start()] for a, b in zip(names, names[1:], strict=False)]
    best, most = None, 1
    for delimiter in dict.fromkeys([*_SEPARATORS, *sorted(filter(None, gaps), key=len)[:5]]):
        fields = [field_named(heading) for heading in line.split(delimiter)]
        if (known := len(set(fields) & set(FIELDS))) > most:
            best, most = (fields, delimiter), known
    return best


def guess_delimiter(lines: Sequence[str], fields: int) -> str:
    """For an export without a header: the separator that gives the most lines their fields."""

    def lines_that_fit(separator: str) -> int:
        return sum(
            re.sub('"[^"]*"', "", line).count(separator) in (fields - 1, fields) for line in lines
        )

    delimiter = max(_SEPARATORS, key=lines_that_fit)
    if not lines_that_fit(delimiter):
        raise WalltimeError(f"has no line with the {fields} fields that --columns names")
    return delimiter


def read_delimited(
    blocks: Iterable[str], names: list[str], delimiter: str, header: str, tally: Tally
) -> Iterator[pa.Table]:
    if len(names) > MAX_FIELDS:
        raise WalltimeError(f"has {len(names):,} columns; the limit is {MAX_FIELDS:,}")
    check_fields(names)
    byte = delimiter if len(delimiter.encode()) == 1 and delimiter != '"' else _STAND_IN
    quoted = delimiter in (",", ";", "\t") or '"' in header
    layout = Layout(names, byte, quoted)
    carried = ""
    for block in blocks:
        if header:  # exports are often joined with cat
            block = block.removeprefix(f"{header}\n").replace(f"\n{header}\n", "\n")
        if byte != delimiter:
            block = block.replace(_STAND_IN, "\ufffd").replace(delimiter, _STAND_IN)
        if carried:
            cut = _first_record(block, layout)
            yield _parse(carried + block[:cut], layout, delimiter, quoted, tally)
            block = block[cut:]
        carried = block
    yield _parse(carried, layout, delimiter, quoted, tally)


def _first_record(block: str, layout: Layout) -> int:
    """Where the block's first whole record starts: lines before it may end the last block's."""
    start = 0
    for _ in range(_LOOK_BACK_LINES):
        end = block.find("\n", start)
        if end < 0:
            return len(block)
        if layout.is_record(block[start:end]):
            return start
        start = end + 1
    return 0


def _parse(block: str, layout: Layout, delimiter: str, quoted: bool, tally: Tally) -> pa.Table:
    try:
        records = _split(block, layout, quoted)
    except pa.ArrowInvalid:
        records = _split(layout.mend(block, tally), layout, quoted=False)
        for inner, original in ((INNER_DELIMITER, delimiter), (INNER_BREAK, "\n")):
            columns = [pc.replace_substring(column, inner, original) for column in records.columns]
            records = pa.table(columns, names=records.column_names)
    return without_empty_rows(records)


def without_empty_rows(records: pa.Table) -> pa.Table:
    """Spreadsheets leave rows of bare separators."""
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
