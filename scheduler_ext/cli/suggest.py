"""The command that users run before they submit."""

import typer

commands = typer.Typer()
