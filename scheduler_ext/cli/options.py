"""Options that several commands share."""

import math
import os
import re
from pathlib import Path
from typing import Annotated

import typer

import ingest
from scheduler_ext.cluster_choice import CLUSTER_VARIABLE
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


def use_cluster_name(name: str | None) -> str | None:
    """Lets `--cluster-name` stand before or after the command's name."""
    if name is None:
        return None
    if not (name and name.isprintable()):
        raise typer.BadParameter(f"{name!r} is not the name of a cluster.")
    os.environ[CLUSTER_VARIABLE] = name
    return name


def reading_hints(
    files: object, columns: str | None, delimiter: str | None, timezone: str | None
) -> ingest.Hints:
    """What the options say about the file or the files that a command was given, if any."""
    if not files and (columns or delimiter or timezone):
        raise typer.BadParameter("--columns, --delimiter and --timezone go with a file")
    return ingest.Hints(re.findall(r"[^,|\s]+", columns or ""), delimiter, timezone)


StateOption = Annotated[
    Path | None,
    typer.Option(
        "--state",
        envvar="WALLTIME_STATE",
        metavar="DIR",
        callback=use_state,
        readable=False,  # a login node's commands can do without it
        help="Folder of the store and models.",
    ),
]
ClusterNameOption = Annotated[
    str | None,
    typer.Option(
        "--cluster-name",
        envvar=CLUSTER_VARIABLE,
        metavar="NAME",
        callback=use_cluster_name,
        help="Whose jobs and models to use, where there are several clusters.",
    ),
]
ColumnsOption = Annotated[
    str | None,
    typer.Option(metavar="JobID,...", help="The fields of an export that has no header."),
]
DelimiterOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="What separates fields, if it cannot be told.")
]
TimezoneOption = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="Where the export was made, such as Europe/Paris."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TraceArgument = Annotated[
    Path | None,
    typer.Argument(metavar="[FILE]", help="An export or a job log. Default: the store."),
]
NightlyOption = Annotated[
    bool, typer.Option("--nightly", help="Refit every day of history instead of every week.")
]
