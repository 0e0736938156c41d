"""`memora knowledge`."""

import typer

app = typer.Typer()
