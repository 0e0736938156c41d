"""The knowledge base: documents and facts, kept apart from memories."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from memora_cli.errors import InputError, NotFound
from memora_cli.files import read_text
from memora_cli.memories import writer
from memora_cli.memories.keywords import MemoryFields
from memora_cli.memory import Collection, Memory, Scope, iso, utc_now
from memora_cli.settings.paths import StrPath
from memora_cli.store import documents, memories
from memora_cli.store.filters import Filter
from memora_cli.text.commands import command
from memora_cli.text.dates import parse_expiry, parse_time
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
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> DocumentAdded:
        """Store a text or Markdown file. Adding it again replaces it. `summarize` asks the LLM."""
        from memora_cli.context import documents as ingest

        workspace, path = self._workspace, Path(path)
        # Before it is cut, since a private key may span two passages.
        secrets: set[str] = set()
        text = writer.without_secrets({"content": read_text(path, workspace.notify, encoding)}, secrets)
        if secrets:
            workspace.notify(f"Redacted from {path}: {', '.join(sorted(secrets))}.")
        passages = ingest.split(text["content"], markdown=path.suffix.lower() in _MARKDOWN)
        if not passages:
            raise InputError(f"{path} holds no text. Give a text or Markdown file.")
        if summarize and not summary:
            summary = ingest.llm_summary(workspace, text["content"])
        head, outcome = ingest.store(
            workspace,
            (uri or "").strip() or ingest.uri_of(path),
            title or ingest.title_of(passages) or path.stem,
            summary or ingest.opening_summary(passages),
            passages,
            Scope(agent, user, project),
        )
        return DocumentAdded(self._document(head), outcome)

    def documents(
        self, *, agent: str | None = None, user: str | None = None, project: str | None = None
    ) -> list[Document]:
        """Return the documents in the order of their URIs, narrowed by each part of a scope that is given."""
        return list(map(self._document, documents.heads(self._workspace.db, Scope(agent, user, project))))

    def document(self, name: str) -> Document:
        """Return the document that an id, a URI or the file's name means."""
        return self._document(self._head(name))

    def remove_document(self, name: str) -> Document:
        """Delete a document and its passages for good, and return it."""
        db = self._workspace.db
        with db.write():
            head = self._head(name)
            removed = self._document(head)
            for row in (head, *documents.passages(db, head)):
                memories.remove(db, row, channel=self._workspace.channel)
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

        Adding a known text again sets the dates that are given.
        """
        db = self._workspace.db
        dates = {
            "event_at": parse_time(valid_from) if isinstance(valid_from, str) else valid_from,
            "expires_at": parse_expiry(expires, utc_now()) if isinstance(expires, str) else expires,
        }

        def plan(cleaned: writer.Fields) -> list[writer.Change]:
            new = writer.draft(cleaned, Collection.FACTS)
            known = writer.existing(db, new)
            fact = replace(known, **cleaned) if known else new
            if fact.event_at and fact.expires_at and fact.expires_at <= fact.event_at:
                raise InputError(
                    f"the fact would expire ({iso(fact.expires_at)}) before it is valid "
                    f"({iso(fact.event_at)}). Check --valid-from and --expires."
                )
            return [writer.Change(known, fact)]

        given = {name: value for name, value in {**fields, **dates}.items() if value is not None}
        [change] = writer.write(self._workspace, [{"content": content, **given}], plan)
        return _fact(change.after)

    def facts(
        self, *, agent: str | None = None, user: str | None = None, project: str | None = None
    ) -> list[Fact]:
        """Return the facts, newest first, whether or not they hold now."""
        filter = Filter(owner=Scope(agent, user, project), collections=(Collection.FACTS,))
        return list(map(_fact, memories.matching(self._workspace.db, filter)))

    def fact(self, name: str) -> Fact:
        """Return the fact that an id or URI means."""
        return _fact(self._resolve(name, Collection.FACTS))

    def remove_fact(self, name: str) -> Fact:
        """Delete a fact for good, and return it."""
        with self._workspace.db.write():
            row = self._resolve(name, Collection.FACTS)
            memories.remove(self._workspace.db, row, channel=self._workspace.channel)
        return _fact(row)

    def _head(self, name: str) -> Memory:
        from memora_cli.context.documents import uri_of

        try:
            row = self._resolve(name, Collection.DOCUMENTS)
        except NotFound:
            if "://" in name:
                raise
            row = self._resolve(uri_of(Path(name)), Collection.DOCUMENTS)
        return documents.head_of(self._workspace.db, row) or row

    def _resolve(self, name: str, collection: Collection) -> Memory:
        try:
            return memories.resolve(self._workspace.db, name, self._workspace.scope(), collection)
        except NotFound:
            noun, group = ("fact", "fact") if collection is Collection.FACTS else ("document", "doc")
            raise NotFound(
                f"no {noun} has the id or URI {name}. `{command('knowledge', group, 'list')}` shows them."
            ) from None

    def _document(self, head: Memory) -> Document:
        rows = [head, *documents.passages(self._workspace.db, head)]
        updated_at = max(row.updated_at for row in rows if row.updated_at)
        return Document(head.id, head.uri, head.title, head.content, len(rows) - 1, head.scope, updated_at)


def _fact(row: Memory) -> Fact:
    now = utc_now()
    state = "upcoming" if row.event_at and row.event_at > now else "valid"
    state = "expired" if row.expires_at and row.expires_at <= now else state
    return Fact(row.id, row.uri, row.content, row.event_at, row.expires_at, state, row.scope)
