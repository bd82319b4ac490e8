"""sacct's default layout: columns of a fixed number of bytes, under a rule of dashes."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.errors import WalltimeError
from ingest.formats.text import MAX_FIELDS
from ingest.records.fields import FIELDS, check_fields, field_named
from ingest.tally import Tally

RULE = re.compile(r"-+( -+)+ *")
_BATCH_BYTES = 16 << 20
_MAX_BREAKS = 50  # in one record
# sacct ends in + what it cut short. These still tell jobs apart; a cut number would be wrong.
_LABELS = (
    "JobID",
    "JobIDRaw",
    "JobName",
    "User",
    "Account",
    "Partition",
    "QOS",
    "Cluster",
    "State",
)


def read_fixed_width(
    header: str, rule: str, blocks: Iterable[str], tally: Tally
) -> Iterator[pa.Table]:
    spans = [match.span() for match in re.finditer("-+", rule)]
    if len(spans) > MAX_FIELDS:
        raise WalltimeError(f"has more than {MAX_FIELDS:,} columns")
    places = {_field(header[a:b]): (a, b) for a, b in reversed(spans)}
    places = {name: span for name, span in places.items() if name in FIELDS}
    check_fields(places)
    width, gaps = spans[-1][1] + 1, [end for _, end in spans]
    heading = header.rstrip().encode(errors="replace")
    fillers = {b"", rule.rstrip().encode()}
    rows: list[bytes] = []
    for row in _whole_rows(blocks, width):
        if (content := row.rstrip()) == heading:
            tally.repeated_headers += 1
        elif content not in fillers:
            rows.append(row)
        if len(rows) * width > _BATCH_BYTES:
            yield _records(rows, places, gaps, tally)
            rows = []
    yield _records(rows, places, gaps, tally)


def _field(heading: str) -> str:
    """A heading is cut to its column's width too."""
    name = field_named(heading)
    longer = [field for field in FIELDS if field.lower().startswith(name)]
    return longer[0] if len(longer) == 1 and len(name) == len(heading) >= 8 else name


def _whole_rows(blocks: Iterable[str], width: int) -> Iterator[bytes]:
    """A line break in a name leaves short lines that together have exactly a row's width."""
    short: list[bytes] = []
    for block in blocks:
        for line in block.encode(errors="surrogateescape").removesuffix(b"\n").split(b"\n"):
            if not short and len(line) >= width - 1:
                yield line
                continue
            short.append(line)
            while short and (len(row := b"\n".join(short)) > width or len(short) > _MAX_BREAKS):
                yield short.pop(0)
            if short and len(row) >= width - 1 and (len(short) == 1 or short[0][:1] != b""):
                yield row
                short.clear()
    yield from short


def _records(
    rows: list[bytes], places: dict[str, tuple[int, int]], gaps: list[int], tally: Tally
) -> pa.Table:
    width = gaps[-1] + 1
    grid = np.frombuffer(b"".join(row[:width].ljust(width) for row in rows), "S1").reshape(
        -1, width
    )
    aligned = (grid[:, gaps] == b" ").all(axis=1)
    if not aligned.all():
        example = rows[aligned.argmin()].decode(errors="replace")
        tally.reject("lines that do not fit the columns", example, int((~aligned).sum()))
    columns = {}
    for name, (first, last) in places.items():
        cells = np.ascontiguousarray(grid[aligned, first:last]).view(f"S{last - first}").ravel()
        texts = [cell.decode(errors="ignore").strip() for cell in cells.tolist()]
        column = pa.array(texts, pa.string())
        if name == "Timelimit":  # 14-00:00:+ has lost only seconds, and limits are whole minutes
            column = pc.replace_substring_regex(column, r":\+$", ":00")
        cut = pc.ends_with(column, "+")
        columns[name] = column if name in _LABELS else pc.if_else(cut, "", column)
    return pa.table(columns)
