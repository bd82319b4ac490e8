"""Commands that run, withdraw and check the live plugin."""

import typer

commands = typer.Typer()
