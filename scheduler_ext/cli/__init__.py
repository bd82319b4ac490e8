"""The `walltime` command. Its modules import the libraries late, so that `--help` is instant."""

import io
import sys

import typer

from ingest import WalltimeError
from scheduler_ext.cli import admin, forecasts, nightly, records, schedules, suggest
from scheduler_ext.cli.options import StateOption

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for module in (suggest, records, forecasts, schedules, nightly, admin):
    app.add_typer(module.commands)


@app.callback()
def walltime(state: StateOption = None) -> None:
    """Learn how long Slurm jobs run, advise time limits, and improve backfill."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="walltime")
    except (WalltimeError, OSError) as error:
        sys.exit(f"walltime: {error}")
    except MemoryError:
        sys.exit("walltime: out of memory. Allow the command more, or give it fewer jobs")
