"""Options that several commands share."""

import math
import os
from pathlib import Path
from typing import Annotated

import typer

from scheduler_ext.state import State

LARGEST_COUNT = 10**9  # of jobs, trials or models


def refuse_nan(number: float | None) -> float | None:
    """For every option that takes a float: `min` and `max` let nan through."""
    if number is not None and math.isnan(number):
        raise typer.BadParameter("nan is not a number.")
    return number


def use_state(folder: Path | None) -> Path | None:
    """Lets `--state` stand before or after the command's name."""
    if folder:
        os.environ["WALLTIME_STATE"] = str(folder)
    # Slurm's user has no home, and compiled kernels must be cached somewhere.
    if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ["XDG_CACHE_HOME"] = str(State().folder / "cache")
    return folder


StateOption = Annotated[
    Path | None,
    typer.Option(
        "--state",
        envvar="WALLTIME_STATE",
        metavar="DIR",
        callback=use_state,
        help="Folder of the store and models.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TraceArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[FILE]", help="An export or a job log. Default: the store."),
]
NightlyOption = Annotated[
    bool, typer.Option("--nightly", help="Refit every day of history instead of every week.")
]
