"""`memora manage`."""

import typer

app = typer.Typer()
