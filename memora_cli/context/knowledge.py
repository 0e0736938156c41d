"""The knowledge base: documents and facts, kept apart from memories."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Unpack, cast

from memora_cli.context import documents
from memora_cli.errors import InputError, NotFound
from memora_cli.files import read_text
from memora_cli.memories import writer
from memora_cli.memories.keywords import MemoryFields, ScopeOptions
from memora_cli.memories.selection import Where, erase, filter_of, resolve
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Collection, Memory, MemoryType, Scope, iso, union, utc_now
from memora_cli.settings.paths import StrPath
from memora_cli.store import erasing, memories
from memora_cli.store.memories import PASSAGE_MARK
from memora_cli.text.dates import parse_expiry, parse_time
from memora_cli.text.secrets import redact
from memora_cli.workspace import Workspace

_MARKDOWN = (".md", ".markdown", ".mdx", ".mdc")


class Document(NamedTuple):
    """A file in the knowledge base: its summary, and its number of passages."""

    id: str
    uri: str
    title: str | None
    summary: str
    passages: int
    scope: Scope
    updated_at: datetime | None


class DocumentAdded(NamedTuple):
    """A document, and what adding it did."""

    document: Document
    outcome: str
    """`created`, `updated` or `unchanged`."""

    def to_json(self) -> dict[str, Any]:
        return self.document._asdict() | {"outcome": self.outcome}


class Fact(NamedTuple):
    """A statement of the knowledge base that holds for a time."""

    id: str
    uri: str
    content: str
    valid_from: datetime | None
    expires_at: datetime | None
    state: str
    """`valid`, `upcoming` or `expired`."""
    scope: Scope


class Knowledge:
    """Documents and facts, which compiled requests draw on apart from memories."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def add_document(
        self,
        path: StrPath,
        *,
        uri: str | None = None,
        title: str | None = None,
        summary: str | None = None,
        summarize: bool = False,
        encoding: str | None = None,
        **scope: Unpack[ScopeOptions],
    ) -> DocumentAdded:
        """Store a text or Markdown file. Adding it again replaces it. `summarize` asks the LLM."""
        workspace, path = self._workspace, Path(path)
        # Redact before cutting, since a private key may span two passages.
        text, secrets = redact(read_text(path, workspace.notify, encoding))
        if secrets:
            workspace.notify(f"Redacted from {path}: {', '.join(sorted(set(secrets)))}.")
        passages = documents.split(text, markdown=path.suffix.lower() in _MARKDOWN)
        if not passages:
            raise InputError(f"{path} holds no text. Give a text or Markdown file.")
        uri = (uri or "").strip() or _uri_of(path)
        if PASSAGE_MARK in uri:
            raise InputError(f"a document's URI cannot hold {PASSAGE_MARK}, which numbers its passages.")
        if summarize and not summary:
            summary = documents.llm_summary(workspace, text)
        title = title or documents.title_of(passages) or path.stem
        rows = [{"uri": uri, "title": title, "content": summary or documents.opening_summary(passages)}]
        for number, (headings, content) in enumerate(passages, 1):
            place = " > ".join(union([title], headings))
            rows.append({"uri": f"{uri}{PASSAGE_MARK}{number}", "title": place, "content": content})
        return self._replace_document([{**row, "type": MemoryType.REFERENCE, **scope} for row in rows])

    def documents(self, **scope: Unpack[ScopeOptions]) -> list[Document]:
        """Return the documents in the order of their URIs, narrowed by each part of a scope that is given."""
        chosen = filter_of(self._workspace, cast(Where, scope), Collection.DOCUMENTS)
        heads = memories.documents(self._workspace.db, chosen)
        return [self._document(head) for head in heads]

    def document(self, name: str) -> Document:
        """Return the document that an id, a URI or the file's name means."""
        return self._document(self._head(name))

    def remove_document(self, name: str) -> Document:
        """Erase a document and its passages for good, as `memories.delete` does, and return it."""
        head = self._head(name)
        removed = self._document(head)
        erase(self._workspace, [head, *memories.document_passages(self._workspace.db, head)])
        return removed

    def add_fact(
        self,
        content: str,
        *,
        valid_from: datetime | str | None = None,
        expires: datetime | str | None = None,
        **fields: Unpack[MemoryFields],
    ) -> Fact:
        """Store a fact that holds from one time until before another. It takes the fields of a memory.

        Adding a known text again sets the dates that are given, and `expires="never"` removes the expiry.
        """
        record: Fields = {name: value for name, value in fields.items() if value is not None}
        if valid_from is not None:
            record["event_at"] = parse_time(valid_from) if isinstance(valid_from, str) else valid_from
        if expires is not None:
            record["expires_at"] = parse_expiry(expires, utc_now()) if isinstance(expires, str) else expires

        def plan(cleaned: Fields) -> list[Change]:
            change = writer.plan_put(self._workspace.db, cleaned, Collection.FACTS)
            start, end = change.after.event_at, change.after.expires_at
            if start and end and end <= start:
                raise InputError(
                    f"the fact would expire ({iso(end)}) before it is valid ({iso(start)}). "
                    "Check --valid-from and --expires."
                )
            return [change]

        [change] = writer.write(self._workspace, [{"content": content, **record}], plan)
        return _fact(change.after)

    def facts(self, **scope: Unpack[ScopeOptions]) -> list[Fact]:
        """Return the facts, newest first, whether or not they hold now."""
        chosen = filter_of(self._workspace, cast(Where, scope), Collection.FACTS)
        return [_fact(row) for row in memories.matching(self._workspace.db, chosen)]

    def fact(self, name: str) -> Fact:
        """Return the fact that an id or URI means."""
        return _fact(resolve(self._workspace, name, Collection.FACTS))

    def remove_fact(self, name: str) -> Fact:
        """Erase a fact for good, as `memories.delete` does, and return it."""
        row = resolve(self._workspace, name, Collection.FACTS)
        erase(self._workspace, [row])
        return _fact(row)

    def _replace_document(self, rows: Sequence[Fields]) -> DocumentAdded:
        """Write a summary and its passages in the place of any document with that URI."""
        workspace, db = self._workspace, self._workspace.db
        stale: list[Memory] = []

        def plan(fields: Fields) -> list[Change]:
            return [writer.plan_put(db, fields, Collection.DOCUMENTS)]

        def erase_stale(changes: Sequence[Change]) -> None:
            kept = {change.after.id for change in changes}
            stale.extend(
                row for row in memories.document_passages(db, changes[0].after) if row.id not in kept
            )
            if stale:  # a later removal would no longer know their text
                erasing.erase(db, stale, channel=workspace.channel)

        head, *passages = writer.write(workspace, rows, plan, also=erase_stale)
        outcome = head.outcome
        if outcome == "unchanged" and (stale or any(change.outcome != "unchanged" for change in passages)):
            outcome = "updated"
        return DocumentAdded(self._document(head.after), outcome)

    def _head(self, name: str) -> Memory:
        """Return the row with the summary of the document that a name means."""
        try:
            row = resolve(self._workspace, name, Collection.DOCUMENTS)
        except NotFound:
            if "://" in name:
                raise
            row = resolve(self._workspace, _uri_of(Path(name)), Collection.DOCUMENTS)
        return memories.document_of(self._workspace.db, row)

    def _document(self, head: Memory) -> Document:
        rows = [head, *memories.document_passages(self._workspace.db, head)]
        updated_at = max(row.updated_at for row in rows if row.updated_at)
        return Document(head.id, head.uri, head.title, head.content, len(rows) - 1, head.scope, updated_at)


def _uri_of(path: Path) -> str:
    """Return a URI from the file's path below the working folder, so that two READMEs stay two documents."""
    path, here = path.resolve(), Path.cwd().resolve()
    shown = path.relative_to(here) if path.is_relative_to(here) else Path(path.parent.name, path.name)
    return "doc://" + re.sub(rf"[\s{PASSAGE_MARK}]+", "_", shown.as_posix())


def _fact(row: Memory) -> Fact:
    state = "valid"
    if row.expired:
        state = "expired"
    elif row.event_at and row.event_at > utc_now():
        state = "upcoming"
    return Fact(row.id, row.uri, row.content, row.event_at, row.expires_at, state, row.scope)
