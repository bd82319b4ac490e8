"""The command that users run before they submit."""

import json
import os
import pwd
import shutil
import sys
import tempfile
from typing import Annotated

import typer

from scheduler_ext.cli.options import JsonOption, StateOption
from scheduler_ext.state import State

commands = typer.Typer()


@commands.command(context_settings={"ignore_unknown_options": True})
def suggest(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="SCRIPT|SBATCH_OPTION", help="As you would give them to sbatch."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose job it is. Default: yours.")
    ] = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Advise a time limit for a job, with the evidence. Submits nothing."""
    from scheduler_ext.suggestion import suggestion

    if "-" in (arguments or ()):
        _make_input_rereadable()
    found = suggestion(State(), arguments or (), user or pwd.getpwuid(os.geteuid()).pw_name)
    print(json.dumps(found.fields) if as_json else "\n".join(found.lines))
    if found.caveat:
        print(f"walltime: {found.caveat}", file=sys.stderr)


def _make_input_rereadable() -> None:
    """A script in a pipe is read by us, and then by sbatch."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        copy.seek(0)
        os.dup2(copy.fileno(), sys.stdin.fileno())
