"""The command for users of workflow engines."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from scheduler_ext.cli.options import StateOption
from scheduler_ext.state import State

commands = typer.Typer()


@commands.command()
def workflow(
    engine_name: Annotated[
        Literal["snakemake", "nextflow"],
        typer.Argument(metavar="snakemake|nextflow", case_sensitive=False),
    ],
    work_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Use only the jobs that ran within this folder."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose jobs to use. Default: yours.")
    ] = None,
    folder: StateOption = None,
) -> None:
    """Print time and memory for each step of your workflows, in the engine's own format."""
    from ingest.workflow_steps import Engine
    from scheduler_ext.answer_sources import own_user_name
    from scheduler_ext.workflow.engine_text import engine_lines
    from scheduler_ext.workflow.resources import step_resources
    from scheduler_ext.workflow.runs import find_runs

    engine = Engine(engine_name)
    runs = find_runs(State(), engine, user or own_user_name(), work_dir)
    print("\n".join(engine_lines(runs, step_resources(runs))))
