"""Commands that replay and tune the schedule."""

import typer

commands = typer.Typer()
