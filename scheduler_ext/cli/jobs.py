"""The command that users run after they have submitted."""

import json
from typing import Annotated

import typer

from scheduler_ext.cli.options import JsonOption, StateOption
from scheduler_ext.cli.terminal import remark
from scheduler_ext.state import State

commands = typer.Typer()


@commands.command()
def jobs(
    job_id: Annotated[
        str | None,
        typer.Argument(metavar="[JOBID]", help="One job in full, such as 17, 17_3 or 17+0."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose jobs. Default: yours.")
    ] = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Show when your jobs will start and end, and what those that ended have used."""
    from scheduler_ext.answer_sources import own_user_name
    from scheduler_ext.job_listing import job_listing
    from scheduler_ext.jobs.ids import asked_id
    from scheduler_ext.jobs.text import full_lines, list_lines

    asked = "" if job_id is None else asked_id(job_id)
    listing, caveats = job_listing(State(), user or own_user_name(), asked)
    if as_json:
        print(json.dumps(listing.as_json()))
    else:
        print("\n".join(full_lines(listing) if asked else list_lines(listing)))
    remark(caveats)
