"""Commands for the nightly run and its results."""

import json
import os
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from scheduler_ext.cli.files import check_output, jobs_of, state_for, write_output
from scheduler_ext.cli.machine import ClusterOption, SizeOption, cluster_of
from scheduler_ext.cli.options import (
    LARGEST_COUNT,
    ColumnsOption,
    DelimiterOption,
    JsonOption,
    StateOption,
    TimezoneOption,
    TraceArgument,
    reading_hints,
    use_state,
)
from scheduler_ext.cli.terminal import progress_bar
from scheduler_ext.cluster_choice import CLUSTER_VARIABLE
from scheduler_ext.state import State

commands = typer.Typer()


@commands.command()
def nightly(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Exports to ingest. Default: live accounting."),
    ] = None,
    with_report: Annotated[
        bool, typer.Option("--report/--no-report", help="Write report.html in the state folder.")
    ] = True,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Tell each step, as on a terminal.")
    ] = False,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Ingest, train, check, promote and report: the one line for cron."""
    from scheduler_ext.nightly.night import run_night
    from scheduler_ext.nightly_digest import send_digests
    from scheduler_ext.nightly_report import start_report

    talks = (verbose or sys.stdout.isatty()) and not as_json
    report = start_report if with_report else None
    hints = reading_hints(files, columns, delimiter, timezone)
    say = typer.echo if talks else _ignore
    night = run_night(State(), files or (), report, say, _warn, hints, send_digests)
    if as_json:
        typer.echo(json.dumps(asdict(night)))


@commands.command()
def models(
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the model before the current one.")
    ] = False,
    use: Annotated[
        int | None,
        typer.Option(min=1, max=LARGEST_COUNT, metavar="N", help="Make model N the current one."),
    ] = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """List the saved models with their scores, or roll back."""
    from scheduler_ext.nightly import versions

    if rollback and use:
        raise typer.BadParameter("give --rollback or --use, not both")
    state = State().for_advice()
    saved = state.models()
    if use:
        versions.use(saved, use)
    chosen = versions.roll_back(saved) if rollback else use
    listed = versions.list_versions(saved)
    if as_json:
        current = next((one.version for one in listed if one.status == "current"), None)
        typer.echo(json.dumps({"current": current, "models": [*map(asdict, listed)]}))
    elif chosen:
        typer.echo(
            f"Model {chosen} is the current one. The next nightly run's must measure up to it."
        )
    else:
        typer.echo("\n".join(versions.listing(listed)))
    named = versions.serving(saved)
    if any(one.version == named and one.status == "damaged" for one in listed):
        _warn(
            f"model {named} should be in use, but is damaged: run `walltime models --rollback` or "
            "`walltime train`"
        )
    trained_at = next((one.trained_at for one in listed if one.version == chosen), None)
    if trained_at and time.time() - trained_at > state.config.model.max_age_days * 86_400:
        _warn(
            f"model {chosen} is older than max_age_days, so the service will leave jobs unchanged"
        )


@commands.command()
def report(
    file: TraceArgument = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.html", dir_okay=False)
    ] = Path("walltime-report.html"),
    size: SizeOption = None,
    cluster: ClusterOption = None,
    newest: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=LARGEST_COUNT,
            metavar="N",
            help="Forecast and replay N jobs. Default: 100,000.",
        ),
    ] = None,
    anonymous: Annotated[
        bool, typer.Option("--anonymous", help="Replace every name, for sharing.")
    ] = False,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Write one page on what walltime did, what is wasted, and what the policy would gain."""
    from scheduler_ext.live_record import read_live_record
    from scheduler_ext.nightly.versions import list_versions, serving
    from scheduler_ext.report.answers import verdict
    from scheduler_ext.report.findings import NEWEST_JOBS, Examination
    from scheduler_ext.report.page import render_page

    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    newest = newest or NEWEST_JOBS
    check_output(output, file)
    machine = cluster_of(cluster, size, file, state)
    jobs = jobs_of(file, hints, state, max(state.settings.window_jobs, newest))
    versions = () if file else list_versions(state.models())
    model = state.models().load() if versions and serving(state.models()) else None
    with progress_bar("Reporting") as progress:
        findings = Examination(jobs, state, machine, newest, progress).finish(model, versions)
    if not file:
        findings = replace(findings, live=read_live_record(state, time.time()))
    write_output(output, render_page(findings, anonymous))
    said = verdict(findings)
    done = {"verdict": said, "jobs": findings.jobs, "report": str(output.absolute())}
    typer.echo(json.dumps(done) if as_json else f"{said}\nThe report is {output}")


@commands.command()
def demo(
    folder: Annotated[
        Path,
        typer.Option(
            "--state",
            metavar="DIR",
            file_okay=False,
            callback=use_state,
            help="A folder of its own, for all that it makes.",
        ),
    ] = Path("walltime-demo"),
) -> None:
    """The whole story on a synthetic cluster. It needs no Slurm, and leaves your state alone."""
    from scheduler_ext.demo import tell_story

    os.environ.pop(CLUSTER_VARIABLE, None)  # the demo's store holds only its own cluster
    tell_story(folder, typer.echo, lambda words: typer.secho(words, bold=True))


def _warn(words: str) -> None:
    typer.echo(f"walltime: {words}", err=True)


def _ignore(words: str) -> None:
    pass
