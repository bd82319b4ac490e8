"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StateOption = Annotated[
    Path | None,
    typer.Option(
        "--state", envvar="WALLTIME_STATE", metavar="DIR", help="Folder of the store and models."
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
