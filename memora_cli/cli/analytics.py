"""`memora analytics`."""

import typer

app = typer.Typer()
