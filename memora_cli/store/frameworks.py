"""Prompt frameworks: one draft and the latest published versions for each agent and scene."""

from datetime import datetime
from typing import NamedTuple

from memora_cli.memory import iso, utc_now
from memora_cli.store.database import Database, Row

KEPT_VERSIONS = 30

_VERSIONS = "SELECT version, agent, scene, at, source FROM frameworks"
_DRAFTS = "SELECT NULL, agent, scene, at, source FROM framework_drafts"
_VALUES = "ifnull(?, ''), ifnull(?, ''), ?, ?"
_OF_TARGET = "agent = ifnull(?1, '') AND scene = ifnull(?2, '')"


class FrameworkTarget(NamedTuple):
    """Whom a framework is for. A part left unset means any."""

    agent: str | None = None
    scene: str | None = None

    def __str__(self) -> str:
        return ", ".join(f"{part} {name}" for part, name in self._asdict().items() if name) or "everyone"


class FrameworkVersion(NamedTuple):
    """The TOML of a prompt framework, as a draft or a published version."""

    version: int | None
    """None for a draft, and 0 for the built-in default."""
    agent: str | None
    scene: str | None
    at: datetime | None
    source: str

    @property
    def target(self) -> FrameworkTarget:
        return FrameworkTarget(self.agent, self.scene)


def editions(db: Database) -> list[FrameworkVersion]:
    """Return the drafts, then the published versions from the newest."""
    rows = db.rows(f"{_DRAFTS} ORDER BY at DESC") + db.rows(f"{_VERSIONS} ORDER BY version DESC")
    return list(map(_edition, rows))


def draft(db: Database, target: FrameworkTarget) -> FrameworkVersion | None:
    return _first(db.rows(f"{_DRAFTS} WHERE {_OF_TARGET}", target))


def published(db: Database, version: int) -> FrameworkVersion | None:
    return _first(db.rows(f"{_VERSIONS} WHERE version = ?", (str(version),)))  # as text, any size binds


def in_force(db: Database, target: FrameworkTarget) -> FrameworkVersion | None:
    """Return the newest version for the agent in this scene, else for the agent, the scene, or everyone."""
    sql = f"""{_VERSIONS} WHERE agent IN ('', ?) AND scene IN ('', ?)
        ORDER BY agent = '', scene = '', version DESC LIMIT 1"""
    return _first(db.rows(sql, target))


def put_draft(db: Database, target: FrameworkTarget, source: str) -> FrameworkVersion:
    sql = f"REPLACE INTO framework_drafts VALUES ({_VALUES}) RETURNING NULL, agent, scene, at, source"
    return _edition(db.rows(sql, (*target, iso(utc_now()), source))[0])


def publish(db: Database, target: FrameworkTarget, source: str) -> FrameworkVersion:
    """Add a version in the draft's place. Call it inside a transaction."""
    sql = f"INSERT INTO frameworks VALUES (NULL, {_VALUES}) RETURNING *"
    [row] = db.rows(sql, (*target, iso(utc_now()), source))
    db.run(f"DELETE FROM framework_drafts WHERE {_OF_TARGET}", target)
    db.run(
        f"""DELETE FROM frameworks WHERE version IN (
            SELECT version FROM frameworks WHERE {_OF_TARGET} ORDER BY version DESC LIMIT -1 OFFSET ?3
        )""",
        (*target, KEPT_VERSIONS),
    )
    return _edition(row)


def remove(db: Database, target: FrameworkTarget) -> int:
    """Delete a target's draft and versions, and return how many there were."""
    with db.write():
        return sum(
            db.run(f"DELETE FROM {table} WHERE {_OF_TARGET}", target)
            for table in ("frameworks", "framework_drafts")
        )


def _first(rows: list[Row]) -> FrameworkVersion | None:
    return _edition(rows[0]) if rows else None


def _edition(row: Row) -> FrameworkVersion:
    version, agent, scene, at, source = row
    return FrameworkVersion(version, agent or None, scene or None, datetime.fromisoformat(at), source)
