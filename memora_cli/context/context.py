"""Compiling the request for a turn, and taking a whole turn with the configured LLM."""

import base64
import builtins
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from memora_cli.context.arrange import (
    Compiled,
    Manifest,
    Preview,
    arrange,
    manifest_from_json,
    store_manifest,
)
from memora_cli.context.frameworks import Frameworks
from memora_cli.context.gather import TurnInputs, gather
from memora_cli.context.history import PAGE_CHARS, ReferencePage, read_reference
from memora_cli.context.regions import Json, Priority, Region, content_key, material
from memora_cli.errors import InputError, NotFound, SettingsError
from memora_cli.fields import clean_fields, quoted
from memora_cli.files import as_text, read_bytes, read_text
from memora_cli.history.conversations import opened
from memora_cli.json_stream import Scanner
from memora_cli.memories.keywords import ScopeOptions
from memora_cli.memory import Notify, Scope
from memora_cli.settings.paths import StrPath
from memora_cli.store import conversations, personas, requests
from memora_cli.store.conversations import Conversation, Message, Role, Scene
from memora_cli.store.personas import Persona
from memora_cli.text.dates import clock_of, parse_time
from memora_cli.text.safe import encodable, one_line
from memora_cli.text.secrets import redact
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.context.ask import Answer

_MAX_ATTACHED_BYTES = 20_000_000
_IMAGES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}
_REGION_FIELDS: dict[str, tuple[type, str]] = {
    "name": (str, "text"),
    "content": (str, "text"),
    "priority": (int, "a whole number"),
    "required": (bool, "true or false"),
    "expires_at": (str, "a date in quotes"),
    "key": (str, "text"),
}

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
        gathered, recaller = gather(self._workspace, self._inputs(prompt, **options))
        compiled = arrange(gathered, recaller.recall)
        recaller.log()
        store_manifest(self._workspace, compiled.manifest)
        return compiled

    def preview(self, prompt: str | None = None, **options: Unpack[CompileOptions]) -> Preview:
        """Return what `compile` would, without storing a manifest or logging a recall."""
        gathered, recaller = gather(self._workspace, self._inputs(prompt, **options))
        messages, _, manifest = arrange(gathered)
        given = recaller.recall.to_json() if recaller.recall else {"shown": [], "episodes": []}
        size = manifest.tokens, manifest.budget, manifest.compression_applied
        return Preview(messages, given["shown"], *size, episodes=given["episodes"])

    def ask(
        self,
        prompt: str,
        *,
        conversation: str | None = None,
        on_text: Callable[[str], None] = lambda text: None,
        **options: Unpack[TurnOptions],
    ) -> "Answer":
        """Answer with the LLM and store the turn, in a new conversation unless one is named."""
        from memora_cli.context.ask import Turn  # it needs an HTTP client, which `compile` does not

        llm = self._workspace.settings.llm
        if not llm.has_endpoint:
            needed, keys = "an LLM", "llm.base_url and llm.model"
            if llm.provider != "openai":
                needed, keys = f"an LLM at an endpoint, not {llm.provider}", f"llm.provider, {keys}"
            raise SettingsError(
                f"ask needs {needed}. Set {keys} with `memora config set`, "
                "or send the output of `memora context compile` yourself."
            )
        name = _fresh_id() if conversation is None else conversation
        inputs = self._inputs(prompt, conversation=name, tools=True, own_tools=(), **options)
        return Turn(self._workspace, inputs, on_text).run()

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
        return read_reference(db, conversations.get(db, conversation).id, reference, offset, limit)

    @property
    def frameworks(self) -> Frameworks:
        """The rules and the order of a request's parts."""
        return Frameworks(self._workspace)

    @property
    def personas(self) -> "Personas":
        """Who each agent is, and what it should know of a user."""
        return Personas(self._workspace)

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
        stored = self._opened(_fresh_id() if conversation is None else conversation, **owner)
        if stored.scene is Scene.GROUP:
            speaker = speaker or stored.user
        text = prompt and encodable(prompt)
        images = workspace.settings.context.supports_images
        return TurnInputs(
            stored._replace(id="") if conversation is None else stored,
            Message(Role.USER, text, speaker) if text else None,
            clock_of(as_of),
            attachments=_attachments(attach, notify, images=images),
            extras=[region for given in regions for region in _extra_regions(given, notify)],
            state=state or {},
            own_tools=[tool for given in own_tools for tool in _tool_definitions(given, notify)],
            memory_tools=tools,
        )

    def _opened(self, name: str, *, agent: str | None = None, **given: Any) -> Conversation:
        """Return the conversation. Any agent may take a turn in a group, or in one that names no agent."""
        owner = Scope(agent, given.pop("user", None), given.pop("project", None))
        stored = opened(self._workspace, name, owner._replace(agent=None), **given)
        if agent and (stored.scene is Scene.GROUP or not stored.agent):
            return stored._replace(agent=clean_fields({"agent": agent})["agent"])
        return opened(self._workspace, name, owner, **given)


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


def _attachments(paths: Sequence[StrPath], notify: Notify, *, images: bool) -> list[Region]:
    regions, size = [], 0
    for path in map(Path, paths):
        data = read_bytes(path, _MAX_ATTACHED_BYTES)
        size += len(data)
        if size > _MAX_ATTACHED_BYTES:
            raise InputError("the attachments together are over the limit of 20 MB. Attach fewer.")
        regions.append(_attachment(path, data, notify, images=images))
    return regions


def _attachment(path: Path, data: bytes, notify: Notify, *, images: bool) -> Region:
    """Build a file's region: a text whole, an image as media if the model takes it, the rest by name."""

    def region(text: str, key: str = "", media: tuple[str, ...] = ()) -> Region:
        key = key or blake2b(data).hexdigest()
        marked = material("attachment", text, path.name)
        return Region("attachment", path.name, Priority.INPUT, marked, media, required=True, keys=(key,))

    if kind := next((kind for kind, magic in _IMAGES.items() if re.match(magic, data)), None):
        if images:
            url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
            return region("An image, given with this message.", media=(url,))
        notify(f"{path} goes by name only, since context.supports_images is off.")
        return region("An image, which you cannot see.")
    try:
        text = as_text(data, str(path), notify)
    except InputError:
        notify(f"{path} goes by name only, since it is neither text nor an image.")
        return region(f"A file of {len(data):,} bytes, which you cannot read.")
    return region(text, content_key(text))


def _extra_regions(given: Given, notify: Notify) -> list[Region]:
    """Read the regions in a JSON or JSON Lines file. Any other file is the content of one."""
    if isinstance(given, Mapping):
        return [_extra(given, "caller")]
    path = Path(given)
    if path.suffix.lower() not in (".json", ".jsonl"):
        return [_extra({"content": read_text(path, notify)}, path.name)]
    records = _records(path, notify)
    if len(records) == 1:
        return [_extra(records[0], path.name)]
    return [_extra(record, f"{path.name} #{number}") for number, record in enumerate(records, 1)]


def _tool_definitions(given: Given, notify: Notify) -> list[Json]:
    """Return tools in OpenAI's form. A bare function, with its name at the top, is put into that form."""
    records = [given] if isinstance(given, Mapping) else _records(Path(given), notify)
    tools = []
    for record in records:
        function = record.get("function", record)
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
            raise InputError(
                f"{'a tool' if isinstance(given, Mapping) else given} must be like "
                '{"type": "function", "function": {"name": "…", "parameters": {…}}}.'
            )
        fields = {name: value for name, value in function.items() if name != "type"}
        tools.append({"type": "function", "function": fields})
    return tools


def _records(path: Path, notify: Notify) -> list[Mapping[str, Any]]:
    """Parse one JSON object, an array of them, or one after another."""
    try:
        records = list(Scanner(io.StringIO(read_text(path, notify))))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold a JSON object, or several.")
    return records


def _extra(record: Mapping[str, Any], origin: str) -> Region:
    given = {name: value for name, value in record.items() if value is not None}
    for name, value in given.items():
        if name not in _REGION_FIELDS:
            fields = ", ".join(_REGION_FIELDS)
            raise InputError(f"{origin}: {quoted(name)} is not a field of a region. The fields are {fields}.")
        kind, wanted = _REGION_FIELDS[name]
        if type(value) is not kind:
            raise InputError(f"{origin}: {name} must be {wanted}, not {quoted(value)}.")
    try:
        expires_at = parse_time(given["expires_at"]) if given.get("expires_at") else None
    except InputError as error:
        raise InputError(f"{origin}: expires_at: {error}") from None
    content, name = given.get("content", ""), one_line(given.get("name", ""), 80) or origin
    return Region(
        "extra",
        name,
        given.get("priority", Priority.EXTRA),
        material("extra", content, name),
        required=given.get("required", False),
        expires_at=expires_at,
        keys=(content_key(content), *([f"key {given['key']}"] if given.get("key") else [])),
    )
