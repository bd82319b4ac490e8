"""The command that brings jobs in."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scheduler_ext.cli.options import (
    ColumnsOption,
    DelimiterOption,
    JsonOption,
    StateOption,
    TimezoneOption,
    reading_hints,
    refuse_nan,
)
from scheduler_ext.cli.terminal import progress_bar
from scheduler_ext.state import State

if TYPE_CHECKING:
    from ingest import Intake

commands = typer.Typer()


@commands.command("ingest")
def ingest_jobs(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Exports or job logs; - is standard input. Default: live accounting.",
        ),
    ] = None,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    days: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=36500,
            callback=refuse_nan,
            help="Read this far back. Default: since last time; at first, 90.",
        ),
    ] = None,
    recent: Annotated[
        bool, typer.Option("--recent", help="Read only the last minutes, as the service does.")
    ] = False,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Store Slurm's accounting since last time, or the jobs in files."""
    if files and (days is not None or recent):
        raise typer.BadParameter("--days and --recent go without files")
    hints = reading_hints(files, columns, delimiter, timezone)
    import ingest

    state = State(folder)
    store = state.store()
    with progress_bar("Reading") as progress:
        if files:
            done = ingest.ingest_files(store, files, hints, progress=progress)
        else:
            done = ingest.ingest_live(
                store, state.accounting(), days=days, recent=recent, progress=progress
            )
    if as_json:
        typer.echo(json.dumps(_counts(done)))
    else:
        typer.echo("\n".join(_account(done)))


def _counts(done: Intake) -> dict[str, object]:
    tally = done.tally
    return {
        "rows_read": tally.rows_read,
        "kept": tally.kept,
        "steps": tally.steps,
        "set_aside": tally.set_aside,
        "further_tasks": tally.further_tasks,
        "repeated_headers": tally.repeated_headers,
        **asdict(done.added),
        "vanished": done.vanished,
        "lacking": sorted(tally.lacking),
    }


def _account(done: Intake) -> Iterator[str]:
    """What became of each row. The rarer counts are shown only where there are any."""
    tally = done.tally
    added = done.added
    yield (
        f"Rows read: {tally.rows_read:,}. Kept as jobs: {tally.kept:,}. "
        f"Folded in as steps: {tally.steps:,}. Set aside: {tally.set_aside.total():,}."
    )
    for reason in tally.reasons():
        yield f"  {reason}"
    yield from _unless_zero("Repeated headers passed over", tally.repeated_headers)
    yield from _unless_zero("Further tasks in ranges of arrays", tally.further_tasks)
    yield from _unless_zero("Open jobs that accounting no longer knows", done.vanished)
    yield f"New in the store: {added.new:,}. Updated: {added.updated:,}."
    yield from _unless_zero("Already in the store", added.unchanged)
    yield from _unless_zero("Merged with another row of the same run", added.merged)
    yield from _unless_zero("Stored jobs that proved to be part of another", added.joined)
    if tally.lacking:
        yield f"Forecasts would be better with the columns {', '.join(sorted(tally.lacking))}."


def _unless_zero(label: str, count: int) -> Iterator[str]:
    if count:
        yield f"{label}: {count:,}."
