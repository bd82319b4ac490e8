"""The `walltime` command. Its modules import the libraries late, so that `--help` is instant."""

import copy
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ingest import WalltimeError
from scheduler_ext.cli import (
    admin,
    cluster,
    digest,
    forecasts,
    jobs,
    nightly,
    records,
    schedules,
    suggest,
    workflow,
)
from scheduler_ext.cli.options import ClusterNameOption, StateOption

_WITHOUT_CLUSTER_NAME = ("setup", "demo", "off", "resume")


class _Commands(TyperGroup):
    """Gives each command that reads jobs or models `--cluster-name`, so that none can lack it."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        option = copy.copy(next(one for one in self.params if one.name == "cluster_name"))
        option.expose_value = False  # a command finds it in its State
        for name, command in self.commands.items():
            if name not in _WITHOUT_CLUSTER_NAME:
                command.params.append(option)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)
_MODULES = suggest, jobs, workflow, records, forecasts, cluster, schedules, nightly, digest, admin
for module in _MODULES:
    app.add_typer(module.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"walltime {version('slurm-walltime')}")
        raise typer.Exit


@app.callback()
def walltime(
    state: StateOption = None,
    cluster_name: ClusterNameOption = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", is_eager=True, callback=_print_version, help="Show the version and exit."
        ),
    ] = False,
) -> None:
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
