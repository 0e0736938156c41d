"""What happened at an agent's tools: refusals, interruptions, and failed commands with their fixes."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from memora_cli.memory import iso
from memora_cli.store.conversations import KEY, storable
from memora_cli.store.database import Database
from memora_cli.text.safe import one_line


class IncidentKind(StrEnum):
    REFUSAL = "refusal"
    INTERRUPTION = "interruption"
    FIX = "fix"


class Incident(NamedTuple):
    kind: IncidentKind
    command: str = ""
    """The command that was refused, was interrupted or failed."""
    file: str = ""
    error: str = ""
    fix: str = ""
    """The command that then worked."""
    at: datetime | None = None
    number: int = 0
    """The user's message that explains it or, for a fix, the message before it."""

    def redacted(self) -> "Incident":
        command, file, error, fix = map(storable, (self.command, self.file, self.error, self.fix))
        return self._replace(command=command, file=file, error=error, fix=fix)

    def __str__(self) -> str:
        if not self.fix:
            return self.command or self.file
        return f"$ {one_line(self.command)}\n{self.error}\n$ {one_line(self.fix)}"


def add(db: Database, conversation_id: str, found: Iterable[Incident]) -> None:
    """Store the incidents that the conversation lacks, without their secrets."""
    db.run_many(
        f"INSERT OR IGNORE INTO incidents VALUES ({KEY}, ?, ?, ?, ?, ?, ?, ?)",
        [
            (conversation_id, kind.value, *texts, at and iso(at), number)
            for kind, *texts, at, number in map(Incident.redacted, found)
        ],
    )


def of(db: Database, conversation_id: str) -> list[Incident]:
    """Return a conversation's incidents in their order."""
    columns = ", ".join(Incident._fields)
    rows = db.rows(
        f"SELECT {columns} FROM incidents WHERE conversation = {KEY} ORDER BY number, rowid",
        (conversation_id,),
    )
    return [
        Incident(IncidentKind(kind), command, file, error, fix, at and datetime.fromisoformat(at), number)
        for kind, command, file, error, fix, at, number in rows
    ]
