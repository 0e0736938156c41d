"""The schema's history. A released migration never changes: append a new one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import apsw

APPLICATION_ID = int.from_bytes(b"mmra")


def _run_scripts(connection: apsw.Connection, version: int) -> None:
    for script in sorted((Path(__file__).parent / "schema" / str(version)).glob("*.sql")):
        connection.execute(script.read_text(encoding="utf-8")).fetchall()


def _create_schema(connection: apsw.Connection) -> None:
    _run_scripts(connection, 1)
    connection.pragma("application_id", APPLICATION_ID)


MIGRATIONS: list[Callable[[apsw.Connection], None]] = [
    _create_schema,
    partial(_run_scripts, version=2),
    partial(_run_scripts, version=3),
]
"""The one at index N takes a store from version N to N + 1."""


def migrate(connection: apsw.Connection) -> None:
    """Apply what is missing. The caller holds a write transaction, so all of it lands or none."""
    for migration in MIGRATIONS[connection.pragma("user_version") :]:
        migration(connection)
    connection.pragma("user_version", len(MIGRATIONS))
