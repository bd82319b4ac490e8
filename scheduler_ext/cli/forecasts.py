"""Commands that train and evaluate the model."""

import typer

commands = typer.Typer()
