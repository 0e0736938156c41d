"""`memora conversation`."""

import typer

app = typer.Typer()
