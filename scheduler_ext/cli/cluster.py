"""The command that fits a cluster file to a log."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import policies
from scheduler_ext.cli.files import check_output, jobs_of, state_for, write_output
from scheduler_ext.cli.machine import STORED_JOBS, NewestOption, to_fit
from scheduler_ext.cli.options import (
    ColumnsOption,
    DelimiterOption,
    JsonOption,
    StateOption,
    TimezoneOption,
    TraceArgument,
    reading_hints,
)

commands = typer.Typer()


@commands.command()
def cluster(
    file: TraceArgument = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT.toml",
            dir_okay=False,
            help="Where the cluster file goes. Default: standard output.",
        ),
    ] = None,
    live: Annotated[
        bool,
        typer.Option(
            "--live", help="Take what the running Slurm says as it is, as for the store's jobs."
        ),
    ] = False,
    newest: NewestOption = None,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Fit a cluster file to the jobs, and show how well its replay agrees with their waits."""
    from policies.twin.check import check_twin
    from scheduler_ext.cli.cluster_text import print_twin

    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    check_output(output, file)
    known = to_fit(live, file, state)
    jobs = jobs_of(file, hints, state, newest or STORED_JOBS)
    jobs = jobs.tail(newest or len(jobs))
    twin = policies.fit_twin(jobs, known)
    check = check_twin(jobs, twin.cluster)
    if output:
        write_output(output, twin.cluster.to_toml())
    if as_json:
        settings = twin.cluster.model_dump(mode="json", exclude_none=True)
        typer.echo(json.dumps({"cluster": settings} | asdict(check)))
        return
    if not output:
        typer.echo(twin.cluster.to_toml(), nl=False)
    print_twin(twin, check, output)
