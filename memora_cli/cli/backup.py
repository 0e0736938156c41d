"""`memora backup`."""

import typer

app = typer.Typer()
