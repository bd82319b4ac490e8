"""Commands that train and evaluate the model, and export what it learns from."""

import json
import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import forecast
import ingest
from scheduler_ext.cli.files import check_output, jobs_of, state_for, write_table
from scheduler_ext.cli.options import (
    LARGEST_COUNT,
    ColumnsOption,
    DelimiterOption,
    JsonOption,
    NightlyOption,
    StateOption,
    TimezoneOption,
    TraceArgument,
    reading_hints,
    refuse_nan,
)
from scheduler_ext.cli.terminal import print_table, progress_bar
from scheduler_ext.state import State

commands = typer.Typer()


@commands.command()
def train(as_json: JsonOption = False, folder: StateOption = None) -> None:
    """Train a model on the stored jobs, and make it the current one."""
    began = time.monotonic()
    state = State().of_one_cluster()
    with progress_bar("Training") as progress:
        jobs = forecast.training_window(state.store(), state.settings)
        model = forecast.train(jobs, state.settings, progress=progress)
    state.claim_cluster_folder()
    models = state.models()
    version = models.save(model)
    models.promote(version)
    seconds = round(time.monotonic() - began, 1)
    done = {"version": version, "jobs": model.jobs, "through": model.through, "seconds": seconds}
    learnt = f"{model.jobs:,} jobs"
    if len(state.stored_clusters()) > 1:
        learnt += f" of cluster {state.cluster!r}"
    words = f"Trained model {version} on {learnt} in {seconds} s. It is the current one."
    typer.echo(json.dumps(done | {"cluster": state.cluster}) if as_json else words)


@commands.command()
def export(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[FILE] OUT.csv|OUT.parquet",
            dir_okay=False,
            help="An export or a job log (default: the store), and then the table to write.",
        ),
    ],
    newest: Annotated[
        int | None,
        typer.Option(min=1, max=LARGEST_COUNT, metavar="N", help="Only the newest N jobs."),
    ] = None,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    folder: StateOption = None,
) -> None:
    """Write one row for each run: its time, event, features and characteristics."""
    if len(paths) > 2:
        raise typer.BadParameter("give at most one file to read, and then the one to write")
    file = paths[0] if len(paths) == 2 else None
    output = paths[-1]
    hints = reading_hints(file, columns, delimiter, timezone)
    check_output(output, file)
    jobs = jobs_of(file, hints, state_for(file), newest)
    if file and newest:
        jobs = jobs.tail(newest).reset_index(drop=True)
    table = ingest.observations(jobs).to_frame()
    write_table(table, output)
    typer.echo(f"Wrote {len(table):,} runs to {output}.")


@commands.command()
def evaluate(
    file: TraceArgument = None,
    forecasts: Annotated[
        Path | None,
        typer.Option(metavar="OUT.csv", dir_okay=False, help="Write every job's forecast."),
    ] = None,
    peers: Annotated[
        bool,
        typer.Option("--peers", help="Add ridge, random forests, ARFWT and ARFBE. Slow."),
    ] = False,
    nightly: NightlyOption = False,
    refit_days: Annotated[
        float,
        typer.Option(
            min=0.01, max=36500, callback=refuse_nan, metavar="DAYS", help="Refit this often."
        ),
    ] = 7,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Walk forward through history, and score forecasts and advice beside other methods."""
    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    check_output(forecasts, file)
    jobs = jobs_of(file, hints, state, state.settings.window_jobs)
    with progress_bar("Walking forward") as progress:
        found = forecast.evaluate(
            jobs, state.settings, 1 if nightly else refit_days, peers, progress
        )
    if forecasts:
        write_table(found.forecasts, forecasts)
    if as_json:
        tables = {
            "methods": found.methods,
            "cpu_efficiency": found.efficiency,
            "waits": found.waits,
        }
        rows = {name: [*map(_json_row, table)] for name, table in tables.items()}
        typer.echo(json.dumps(_json_row(found.scores) | rows))
    else:
        _print_evaluation(found, state.settings.risk)


def _json_row(scores: Any) -> dict[str, Any]:
    return {name: None if value != value else value for name, value in asdict(scores).items()}


def _print_evaluation(found: forecast.Evaluation, risk: float) -> None:
    scores = found.scores
    if not found.methods:
        typer.echo("No job in the last three quarters of this history has ended: nothing to score.")
        return
    typer.echo(f"Scored {scores.jobs:,} jobs, after the first quarter, as forecast at submit.")
    if scores.tested:
        typer.echo(
            f"A shorter limit was advised for {scores.advised:,}. It was too short for"
            f" {scores.cut_short:.1%} ({risk:.0%} promised), and gave back {scores.reclaimed:.0%}"
            " of the unused time."
        )
    else:
        typer.echo("No job put a shorter limit to the test.")
    print_table(
        ("", "Pinball", "Accuracy", "RMSE min", "ARMSE min", "Under", "In q95", "C-index", "Brier"),
        (
            (
                row.method,
                *_figures(row.pinball, row.accuracy),
                *(f"{seconds / 60:,.1f}" for seconds in (row.rmse_s, row.armse_s)),
                *(f"{share:.1%}" for share in (row.underestimates, row.coverage)),
                *_figures(row.concordance, row.integrated_brier),
            )
            for row in found.methods
        ),
    )
    if found.efficiency:
        print_table(
            ("CPU efficiency", "Mean error", "RMSE"),
            (
                (row.method, *_figures(row.mean_absolute_error, row.rmse))
                for row in found.efficiency
            ),
        )
    if found.waits:
        print_table(
            ("Waits", "Pinball", "Off by a factor of", "Started by the late bound"),
            (
                (
                    row.method,
                    *_figures(row.pinball, row.typical_factor),
                    f"{row.started_by_latest:.1%}",
                )
                for row in found.waits
            ),
        )


def _figures(*values: float) -> list[str]:
    return ["-" if math.isnan(value) else f"{value:.3f}" for value in values]
