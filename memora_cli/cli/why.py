"""`memora why`."""

import typer

app = typer.Typer()
