"""Personas: who an agent is, and what it should know of a user."""

from memora_cli.errors import InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.store import personas
from memora_cli.store.personas import Persona
from memora_cli.text.secrets import redact
from memora_cli.workspace import Workspace


class Personas:
    """An agent alone names its own persona, a user alone theirs, and both the user as that agent knows them.

    The name `*` stands for any.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def set(self, text: str, *, agent: str | None = None, user: str | None = None) -> Persona:
        if not text.strip():
            raise InputError("the persona is empty. Give its text, or use `memora context persona remove`.")
        cleaned, secrets = redact(clean_fields({"content": text})["content"])
        if secrets:
            self._workspace.notify(f"Redacted before storing: {', '.join(secrets)}.")
        persona = Persona(*_subject(agent, user), cleaned)
        personas.put(self._workspace.db, persona)
        return persona

    def remove(self, *, agent: str | None = None, user: str | None = None) -> Persona:
        if removed := personas.remove(self._workspace.db, *_subject(agent, user)):
            return removed
        subject = Persona(agent, user, "").subject
        raise NotFound(f"{subject} has no persona. `memora context persona list` shows them.")

    def list(self) -> list[Persona]:
        return personas.every(self._workspace.db)


def _subject(agent: str | None, user: str | None) -> tuple[str | None, str | None]:
    names = clean_fields({"agent": agent, "user": user})
    if not any(names.values()):
        raise InputError("say whose persona it is, with --agent NAME or --user NAME. The name '*' means any.")
    return names["agent"], names["user"]
