"""Compiling the request for a turn, and taking a whole turn with the configured LLM."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memora_cli.api.recalling import clock_of
from memora_cli.context import manifest, recalled, references, supplied
from memora_cli.context.arrange import Compiled, Preview, arrange, preview, recall_of
from memora_cli.context.gather import Gathered, Inputs, gather
from memora_cli.context.manifest import Manifest
from memora_cli.context.references import Page
from memora_cli.errors import InputError
from memora_cli.fields import clean_fields
from memora_cli.llm.gate import Gate
from memora_cli.settings.paths import StrPath
from memora_cli.store import conversations, manifests
from memora_cli.store.conversations import Conversation, Message, Role, Scene
from memora_cli.workspace import Workspace
from memora_cli.write.conversations import opened

if TYPE_CHECKING:
    from memora_cli.api.frameworks import Frameworks
    from memora_cli.api.personas import Personas
    from memora_cli.context.ask import Answer

Given = StrPath | Mapping[str, Any]
"""A file, or one record that such a file could hold."""


class Context:
    """`compile`, `preview` and `ask` take these options:

    conversation, agent, user, project, scene, token_limit   whose turn it is
    speaker        who is talking, in a group
    attach         files that come with the prompt
    regions        further regions, as files or as mappings
    state          names and values, such as the current plan
    as_of          the clock
    tools          offer memora's tools, which the caller then serves (`ask` serves them itself)
    own_tools      the caller's tools, as files or as mappings (not for `ask`)
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def compile(self, prompt: str | None = None, **options: Any) -> Compiled:
        """The messages and tools for a turn, with a stored manifest. No prompt goes on with the last turn."""
        gathered = self._gather(prompt, options)
        compiled = arrange(gathered)
        if recall := recall_of(gathered):
            recalled.log(self._workspace, recall, compiled.manifest.conversation)
        manifest.store(self._workspace, compiled.manifest)
        return compiled

    def preview(self, prompt: str | None = None, **options: Any) -> Preview:
        """What `compile` would give. It stores no manifest and logs no recall."""
        return preview(self._gather(prompt, options))

    def ask(
        self,
        prompt: str,
        *,
        conversation: str | None = None,
        on_text: Callable[[str], None] = lambda text: None,
        **options: Any,
    ) -> "Answer":
        """Answer with the LLM and store the turn, in a new conversation unless one is named."""
        from memora_cli.context.ask import ask

        name = _fresh_id() if conversation is None else conversation
        inputs = self._inputs(prompt, conversation=name, tools=True, own_tools=(), **options)
        return ask(self._workspace, inputs, on_text)

    def manifest(self, name: str) -> Manifest:
        """By its id, the start of one, or `last`."""
        return manifest.from_json(manifests.find(self._workspace.db, name))

    def manifests(self, limit: int = 20) -> list[Manifest]:
        """Newest first. A limit of 0 means all."""
        return list(map(manifest.from_json, manifests.latest(self._workspace.db, limit)))

    def read(
        self, conversation: str, reference: str, offset: int = 0, limit: int = references.PAGE_CHARS
    ) -> Page:
        """A page of a tool result or of the history, which a request gave only as a reference."""
        db = self._workspace.db
        return references.read(db, conversations.get(db, conversation).id, reference, offset, limit)

    @cached_property
    def frameworks(self) -> "Frameworks":
        from memora_cli.api.frameworks import Frameworks

        return Frameworks(self._workspace)

    @cached_property
    def personas(self) -> "Personas":
        from memora_cli.api.personas import Personas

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
    ) -> Inputs:
        workspace, notify = self._workspace, self._workspace.notify
        if prompt is not None and not prompt.strip():
            raise InputError("the prompt is empty. Give the user's message.")
        held = self._opened(_fresh_id() if conversation is None else conversation, **owner)
        if held.scene is Scene.GROUP:
            speaker = speaker or held.user
        text = prompt and prompt.encode(errors="replace").decode()
        images = workspace.settings.context.supports_images
        return Inputs(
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
        """Any agent may take a turn in a group, or in a conversation that names none."""
        held = opened(self._workspace, name, **owner)
        if agent and (held.scene is Scene.GROUP or not held.agent):
            return held._replace(agent=clean_fields({"agent": agent})["agent"])
        return opened(self._workspace, name, agent=agent, **owner)


def _fresh_id() -> str:
    return os.urandom(6).hex()


def _path(given: Given) -> Path | Mapping[str, Any]:
    return given if isinstance(given, Mapping) else Path(given)
