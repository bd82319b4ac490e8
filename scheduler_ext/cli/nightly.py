"""Commands for the nightly run and its results."""

import typer

commands = typer.Typer()
