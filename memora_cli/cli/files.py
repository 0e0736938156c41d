"""`memora files`."""

import typer

app = typer.Typer()
