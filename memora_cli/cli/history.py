"""`memora history`."""

import typer

app = typer.Typer()
