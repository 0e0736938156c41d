"""`memora lint`."""

import typer

app = typer.Typer()
