"""Commands that bring jobs in and out."""

import typer

commands = typer.Typer()
