"""Commands that train and evaluate the model, and export what it learns from."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

import forecast
import ingest
from scheduler_ext.cli.options import JsonOption, NightlyOption, StateOption, TraceArgument
from scheduler_ext.cli.terminal import progress_bar
from scheduler_ext.state import State

commands = typer.Typer()


@commands.command()
def train(as_json: JsonOption = False, folder: StateOption = None) -> None:
    """Train a model on the stored jobs, and make it the current one."""
    state, began = State(), time.monotonic()
    with progress_bar("Training") as progress:
        jobs = forecast.training_window(state.store(), state.settings)
        model = forecast.train(jobs, state.settings, progress=progress)
    version = state.models().save(model)
    state.models().promote(version)
    seconds = round(time.monotonic() - began, 1)
    done = {"version": version, "jobs": model.jobs, "through": model.through, "seconds": seconds}
    words = f"Trained model {version} on {model.jobs:,} jobs in {seconds} s. It is the current one."
    typer.echo(json.dumps(done) if as_json else words)
