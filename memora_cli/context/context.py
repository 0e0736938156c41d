"""Compiling the request for a turn, and taking a whole turn with the configured LLM."""

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from memora_cli.context import recalled, supplied
from memora_cli.context.arrange import (
    Compiled,
    Manifest,
    Preview,
    arrange,
    manifest_from_json,
    preview,
    recall_of,
    store_manifest,
)
from memora_cli.context.gather import Gathered, TurnInputs, gather
from memora_cli.context.tools import PAGE_CHARS, ReferencePage, read
from memora_cli.errors import InputError, NotFound
from memora_cli.fields import clean_fields
from memora_cli.history.messages import opened
from memora_cli.memories.keywords import ScopeOptions
from memora_cli.models.llm import Gate
from memora_cli.recall.recalling import clock_of
from memora_cli.settings.paths import StrPath
from memora_cli.store import conversations, personas, requests
from memora_cli.store.conversations import Conversation, Message, Role, Scene
from memora_cli.store.personas import Persona
from memora_cli.text.safe import encodable
from memora_cli.text.secrets import redact
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.context.ask import Answer
    from memora_cli.context.frameworks import Frameworks

Given = StrPath | Mapping[str, Any]
"""A file, or one record that such a file could hold."""


class TurnOptions(ScopeOptions, total=False):
    """Whose turn it is, and what comes with the prompt."""

    scene: str | None
    token_limit: int | None
    speaker: str | None
    """Who is talking, in a group."""
    attach: Sequence[StrPath]
    regions: Sequence[Given]
    """Further regions, as files or as mappings."""
    state: Mapping[str, str] | None
    """Names and values, such as the current plan."""
    as_of: datetime | str | None


class CompileOptions(TurnOptions, total=False):
    """The options of `context.compile` and `context.preview`."""

    conversation: str | None
    tools: bool
    """Offer memora's tools, which the caller then serves."""
    own_tools: Sequence[Given]
    """The caller's tools, as files or as mappings."""


class Context:
    """Whole requests for a model. A turn is a user's message and all that follows until their next."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def compile(self, prompt: str | None = None, **options: Unpack[CompileOptions]) -> Compiled:
        """Return the messages and tools for a turn, and store a manifest. No prompt resumes the last."""
        gathered = self._gather(prompt, options)
        compiled = arrange(gathered)
        if recall := recall_of(gathered):
            recalled.log(self._workspace, recall, compiled.manifest.conversation)
        store_manifest(self._workspace, compiled.manifest)
        return compiled

    def preview(self, prompt: str | None = None, **options: Unpack[CompileOptions]) -> Preview:
        """Return what `compile` would, without storing a manifest or logging a recall."""
        return preview(self._gather(prompt, options))

    def ask(
        self,
        prompt: str,
        *,
        conversation: str | None = None,
        on_text: Callable[[str], None] = lambda text: None,
        **options: Unpack[TurnOptions],
    ) -> "Answer":
        """Answer with the LLM and store the turn, in a new conversation unless one is named."""
        from memora_cli.context.ask import ask

        name = _fresh_id() if conversation is None else conversation
        inputs = self._inputs(prompt, conversation=name, tools=True, own_tools=(), **options)
        return ask(self._workspace, inputs, on_text)

    def manifest(self, name: str) -> Manifest:
        """Return a manifest by its id, the start of one, or `last`."""
        return manifest_from_json(requests.find(self._workspace.db, name))

    def manifests(self, limit: int = 20) -> list[Manifest]:
        """Return the latest manifests, newest first. A limit of 0 means all."""
        return list(map(manifest_from_json, requests.latest(self._workspace.db, limit)))

    def read(
        self, conversation: str, reference: str, offset: int = 0, limit: int = PAGE_CHARS
    ) -> ReferencePage:
        """Return a page of a tool result or of the history, which a request gave only as a reference."""
        db = self._workspace.db
        return read(db, conversations.get(db, conversation).id, reference, offset, limit)

    @cached_property
    def frameworks(self) -> "Frameworks":
        """The rules and the order of a request's parts."""
        from memora_cli.context.frameworks import Frameworks

        return Frameworks(self._workspace)

    @cached_property
    def personas(self) -> "Personas":
        """Who each agent is, and what it should know of a user."""
        return Personas(self._workspace)

    def _gather(self, prompt: str | None, options: Mapping[str, Any]) -> Gathered:
        gate = Gate(self._workspace.settings.cost_control)
        return gather(self._workspace, self._inputs(prompt, **options), gate)

    def _inputs(
        self,
        prompt: str | None,
        *,
        conversation: str | None = None,
        speaker: str | None = None,
        attach: Sequence[StrPath] = (),
        regions: Sequence[Given] = (),
        state: Mapping[str, str] | None = None,
        as_of: datetime | str | None = None,
        tools: bool = False,
        own_tools: Sequence[Given] = (),
        **owner: Any,
    ) -> TurnInputs:
        workspace, notify = self._workspace, self._workspace.notify
        if prompt is not None and not prompt.strip():
            raise InputError("the prompt is empty. Give the user's message.")
        held = self._opened(_fresh_id() if conversation is None else conversation, **owner)
        if held.scene is Scene.GROUP:
            speaker = speaker or held.user
        text = prompt and encodable(prompt)
        images = workspace.settings.context.supports_images
        return TurnInputs(
            held._replace(id="") if conversation is None else held,
            Message(Role.USER, text, speaker) if text else None,
            clock_of(as_of),
            attachments=[supplied.attachment(Path(path), notify, images=images) for path in attach],
            extras=[one for given in regions for one in supplied.extra_regions(_path(given), notify)],
            state=state or {},
            own_tools=[one for given in own_tools for one in supplied.tool_definitions(_path(given), notify)],
            memory_tools=tools,
        )

    def _opened(self, name: str, *, agent: str | None = None, **owner: Any) -> Conversation:
        """Return the conversation. Any agent may take a turn in a group, or in one that names no agent."""
        held = opened(self._workspace, name, **owner)
        if agent and (held.scene is Scene.GROUP or not held.agent):
            return held._replace(agent=clean_fields({"agent": agent})["agent"])
        return opened(self._workspace, name, agent=agent, **owner)


class Personas:
    """An agent alone names its own persona, a user alone theirs, and both the user as that agent knows them.

    The name `*` stands for any.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def set(self, text: str, *, agent: str | None = None, user: str | None = None) -> Persona:
        """Set a persona in place of any earlier one, and return it as stored."""
        if not text.strip():
            raise InputError("the persona is empty. Give its text, or use `memora context persona remove`.")
        cleaned, secrets = redact(clean_fields({"content": text})["content"])
        if secrets:
            self._workspace.notify(f"Redacted before storing: {', '.join(secrets)}.")
        persona = Persona(*_subject(agent, user), cleaned)
        personas.put(self._workspace.db, persona)
        return persona

    def remove(self, *, agent: str | None = None, user: str | None = None) -> Persona:
        """Remove a persona, and return what it was."""
        if removed := personas.remove(self._workspace.db, *_subject(agent, user)):
            return removed
        subject = Persona(agent, user, "").subject
        raise NotFound(f"{subject} has no persona. `memora context persona list` shows them.")

    def list(self) -> builtins.list[Persona]:
        """Return every persona."""
        return personas.every(self._workspace.db)


def _subject(agent: str | None, user: str | None) -> tuple[str | None, str | None]:
    names = clean_fields({"agent": agent, "user": user})
    if not any(names.values()):
        raise InputError("say whose persona it is, with --agent NAME or --user NAME. The name '*' means any.")
    return names["agent"], names["user"]


def _fresh_id() -> str:
    return os.urandom(6).hex()


def _path(given: Given) -> Path | Mapping[str, Any]:
    return given if isinstance(given, Mapping) else Path(given)
