"""The record as `walltime status` prints it: lines for a terminal, or JSON."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from scheduler_ext.live_record.record import LiveRecord
from scheduler_ext.live_record.sections import parts
from scheduler_ext.live_record.summary import headline, next_step
from scheduler_ext.live_record.words import Table
from scheduler_ext.printable import printable
from scheduler_ext.state import State

_WIDTH = 100


def terminal_lines(record: LiveRecord | None, state: State) -> Iterator[str]:
    first, step = _summary(record, state)
    yield from _wrapped(first, "", "")
    yield from _wrapped(f"Next: {step}", "", "      ")
    for part in parts(record) if record else ():
        yield ""
        yield part.title
        for sentence in part.sentences:
            yield from _wrapped(sentence, "  ", "    ")
        for table in part.tables:
            yield from _table_lines(table)


def as_json(record: LiveRecord | None, state: State) -> dict[str, Any]:
    first, step = _summary(record, state)
    summary = {"has_record": record is not None, "headline": first, "next_step": step}
    return summary | (asdict(record) if record else {"stage": state.config.stage})


def _summary(record: LiveRecord | None, state: State) -> tuple[str, str]:
    if record:
        return headline(record), next_step(record)
    nothing = f"Nothing is recorded yet: no service has run on {printable(str(state.folder))}."
    if not state.config_file.exists():
        return nothing, (
            "On the controller, run `walltime setup`, or name its folder with --state. From an "
            "export alone, `walltime report FILE` shows what walltime would do."
        )
    start = "Run `systemctl start walltime`, and then `walltime doctor`."
    if state.promoted_at is None:
        start = "Run `walltime nightly` to train a model, and then `systemctl start walltime`."
    return f"{nothing} It would start at {printable(state.config.stages_in_words())}.", start


def _wrapped(text: str, first_indent: str, later_indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=first_indent,
        subsequent_indent=later_indent,
        break_on_hyphens=False,
    )


def _table_lines(table: Table) -> Iterator[str]:
    """The first column is aligned to the left, and the others to the right."""
    rows = [table.headings, *table.rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    yield f"  {table.caption}:"
    for first, *others in rows:
        cells = [first.ljust(first_width), *map(str.rjust, others, widths, strict=True)]
        yield f"    {'  '.join(cells)}"
