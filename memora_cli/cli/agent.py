"""`memora agent`."""

import typer

app = typer.Typer()
