"""Remarks, progress bars and tables."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


def remark(remarks: Iterable[str]) -> None:
    """Print on standard error, so that the output stays fit for a program."""
    for line in remarks:
        print(f"walltime: {line}", file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total). It draws on standard error, and only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_table(headings: Iterable[str], rows: Iterable[Iterable[str]], err: bool = False) -> None:
    """The first column is left-aligned and the rest right. Cells are text, never markup.

    With `err`, it goes to standard error.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    stream = sys.stderr if err else sys.stdout
    Console(file=stream, width=None if stream.isatty() else 200).print(table)
