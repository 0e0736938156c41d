"""Personas of agents and users, and the readings that say what a memory means to an agent."""

from collections.abc import Iterable
from typing import NamedTuple

from memora_cli.memory import Memory, Scope
from memora_cli.store.database import Database, json_list

ANY = "*"


class Persona(NamedTuple):
    """Who an agent is, or what it should know of a user."""

    agent: str | None
    user: str | None
    """None for an agent's own persona. With an agent too, the user as that agent knows them."""
    text: str

    @property
    def subject(self) -> str:
        names = {"user": self.user, "agent": self.agent}
        return " for ".join(
            f"any {kind}" if name == ANY else f"{kind} {name}" for kind, name in names.items() if name
        )


def every(db: Database) -> list[Persona]:
    """Return all personas: agents first, and the general before the particular."""
    rows = db.rows(
        "SELECT * FROM personas ORDER BY user != '', user != ?1, user, agent NOT IN ('', ?1), agent", (ANY,)
    )
    return [Persona(agent or None, user or None, text) for agent, user, text in rows]


def applying(db: Database, scope: Scope) -> list[Persona]:
    return [
        persona
        for persona in every(db)
        if persona.agent in (None, ANY, scope.agent) and persona.user in (None, ANY, scope.user)
    ]


def put(db: Database, persona: Persona) -> None:
    db.run("REPLACE INTO personas VALUES (ifnull(?, ''), ifnull(?, ''), ?)", persona)


def remove(db: Database, agent: str | None, user: str | None) -> Persona | None:
    sql = "DELETE FROM personas WHERE agent = ifnull(?, '') AND user = ifnull(?, '') RETURNING text"
    text = db.value(sql, (agent, user))
    return None if text is None else Persona(agent, user, text)


def put_reading(db: Database, memory: Memory, agent: str, text: str) -> None:
    """Store what a memory means to an agent, unless the memory has changed since it was read."""
    db.run(
        """INSERT OR REPLACE INTO readings SELECT key, ?, ? FROM memories
        WHERE id = ? AND content = ? AND status = 'active'""",
        (agent, text, memory.id, memory.content),
    )


def readings(db: Database, agent: str, memory_ids: Iterable[str]) -> dict[str, str]:
    """Return this agent's reading of each memory that has one, by memory id."""
    return dict(
        db.rows(
            """SELECT id, text FROM memories JOIN readings ON readings.memory = memories.key
            WHERE readings.agent = ? AND id IN (SELECT value FROM json_each(?))""",
            (agent, json_list(memory_ids)),
        )
    )
