"""Adding, finding, changing and deleting memories."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from memora_cli.errors import InputError, NotFound, StoreError
from memora_cli.memories import editing, hiding, writer
from memora_cli.memories.keywords import Examples, MemoryFields
from memora_cli.memories.selection import Where, choices, filter_of
from memora_cli.memory import Collection, Memory, Status
from memora_cli.store import feedback, log, memories, sources, versions
from memora_cli.store.hidden import HiddenPassage
from memora_cli.store.versions import Version
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.recall.search import Match

_VERY_SIMILAR = 0.45


class Added(NamedTuple):
    """What came of `memories.remember`."""

    memory: Memory
    outcome: str
    """`created`, or `updated` or `unchanged` for a text that was known."""
    superseded: Memory | None
    similar: Memory | None
    """An active memory so like the new one that it may be out of date now."""


class Deleted(NamedTuple):
    """What a delete erased, and the backup that it made first."""

    deleted: builtins.list[dict[str, str]]
    """The id and URI of each."""
    backup: Path | None


class Memories:
    """Add, find, change and delete memories. Wherever a method takes a name, that is an id or a URI."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def add(
        self,
        content: str,
        *,
        supersedes: str | None = None,
        passage: str | None = None,
        shared: bool = False,
        keep_secrets: bool = False,
        **fields: Unpack[MemoryFields],
    ) -> Memory:
        """Store a memory and return it. The same text twice in a scope, with no URI given, is one memory.

        The memory that it `supersedes` is archived and linked to it, or with `passage` only the passage of
        it that has those words. A `shared` memory is this project's, and is written to `.memora/`.
        """
        return self._add(content, supersedes, passage, shared, keep_secrets, fields)[0].after

    def remember(
        self,
        content: str,
        *,
        supersedes: str | None = None,
        passage: str | None = None,
        shared: bool = False,
        keep_secrets: bool = False,
        **fields: Unpack[MemoryFields],
    ) -> Added:
        """Store a memory as `add` does, and return the outcome too, with a similar memory if there is one."""
        change, *old = self._add(content, supersedes, passage, shared, keep_secrets, fields)
        similar = self._similar(change.after) if change.before is None else None
        return Added(change.after, change.outcome, old[0].after if old else None, similar)

    def get(
        self,
        name: str,
        *,
        query_id: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> Memory:
        """Return the memory that an id or URI means. The id of a recall that showed it records a use."""
        db, scope = self._workspace.db, {"agent": agent, "user": user, "project": project}
        try:
            memory = self._resolve(name, scope)
        except NotFound:  # recall may have shown a derived summary, which can be read but not changed
            memory = self._resolve(name, scope, Collection.PROJECTIONS)
        if query_id:
            try:
                keep_prompt = self._workspace.settings.log.keep_prompts
                feedback.infer_use(db, log.find(db, query_id).query_id, [memory.id], keep_prompt=keep_prompt)
            except (NotFound, StoreError) as error:
                self._workspace.notify(f"The use was not recorded: {error}")
        return memory

    def list(self, *, limit: int = 0, **where: Unpack[Where]) -> builtins.list[Memory]:
        """Return memories newest first, of every scope and status unless filtered. A limit of 0 means all."""
        return list(memories.matching(self._workspace.db, filter_of(self._workspace, where), limit=limit))

    def count(self, **where: Unpack[Where]) -> int:
        """Return how many memories pass the filters."""
        return memories.count(self._workspace.db, filter_of(self._workspace, where))

    def search(self, query: str, *, limit: int = 10, **where: Unpack[Where]) -> builtins.list[Memory]:
        """Return the best matches by words and meaning, archived ones included and suppressed ones never."""
        return [match.memory for match in self.matches(query, limit=limit, **where)]

    def matches(self, query: str, *, limit: int = 10, **where: Unpack[Where]) -> "builtins.list[Match]":
        """Return what `search` does, with each memory's score."""
        from memora_cli.recall.search import search

        filter = filter_of(self._workspace, where)
        if Status.SUPPRESSED in filter.statuses:
            raise InputError("suppressed memories are never searched. Use `memora list --status suppressed`.")
        statuses = filter.statuses or (Status.ACTIVE, Status.ARCHIVED)
        return search(self._workspace, query, filter._replace(statuses=statuses), limit)

    def update(
        self,
        name: str,
        *,
        content: str | None = None,
        add_terms: Sequence[str] = (),
        remove_terms: Sequence[str] = (),
        add_tags: Sequence[str] = (),
        remove_tags: Sequence[str] = (),
        add_examples: Examples = (),
        remove_examples: Examples = (),
        add_paths: Sequence[str] = (),
        remove_paths: Sequence[str] = (),
        add_commands: Sequence[str] = (),
        remove_commands: Sequence[str] = (),
        shared: bool = False,
        keep_secrets: bool = False,
        **fields: Unpack[MemoryFields],
    ) -> Memory:
        """Replace the given fields, as a new version, and return it. None or an empty value clears one.

        `shared` also writes it to `.memora/`, as `sources.share` does.
        """
        edits = {
            "terms": (add_terms, remove_terms),
            "tags": (add_tags, remove_tags),
            "examples": (add_examples, remove_examples),
            "paths": (add_paths, remove_paths),
            "commands": (add_commands, remove_commands),
        }
        added, removed = ({field: pair[side] for field, pair in edits.items()} for side in (0, 1))
        changes = fields if content is None else {"content": content, **fields}
        workspace, memory = self._workspace, self._resolve(name)
        if not shared:
            return editing.update(workspace, memory, changes, added, removed, keep_secrets=keep_secrets)
        from memora_cli.sync import sharing

        scope = {"user": memory.user, "project": memory.project}
        sharing.checked(workspace, scope | added | dict(changes), keep_secrets=keep_secrets)
        changed = editing.update(workspace, memory, changes, added, removed, keep_secrets=keep_secrets)
        return sharing.share(workspace, changed).memory

    def set_status(self, name: str, status: Status | str, *, passage: str | None = None) -> Memory:
        """Archive, suppress or activate a memory, or only the passage of it that has the words `passage`."""
        if passage is None:
            return self.update(name, status=status)
        memory, [wanted] = self._resolve(name), choices("status", [status])
        hiding.set_status(self._workspace.db, memory, hiding.passage_with(memory, passage), wanted)
        return memory

    def hidden_passages(self, name: str) -> builtins.list[HiddenPassage]:
        """Return the passages of a memory that were archived, superseded or suppressed by themselves."""
        return hiding.hidden_in(self._workspace.db, self._resolve(name))

    def similar_passage(self, added: Added) -> str | None:
        """Return the passage of `added.similar` that the new memory may contradict, if it has several."""
        found = added.similar and hiding.nearest_passage(self._workspace.db, added.memory, added.similar)
        return found.text if found else None

    def history(self, name: str) -> builtins.list[Version]:
        """Return a memory's versions, oldest first. The last is the present one."""
        return versions.history(self._workspace.db, self._resolve(name).id)

    def rollback(self, name: str, version: int | None = None) -> Memory:
        """Make an earlier version the present one, by default the one before it. No version is lost."""
        return editing.roll_back(self._workspace, self._resolve(name), version)

    def select(self, *names: str, **where: Unpack[Where]) -> builtins.list[Memory]:
        """Return the named memories, those that pass the filters, or with both the named ones that pass."""
        if not where:
            return list({memory.id: memory for memory in map(self._resolve, names)}.values())
        for name, value in where.items():
            if not value:  # an unset shell variable must not widen a delete
                raise InputError(
                    f"the filter {name} is empty, and would let every memory pass. Give a value."
                )
        passing = self.list(**where)
        if unmet := set(names) - {name for memory in passing for name in (memory.id, memory.uri)}:
            raise NotFound(f"no memory that passes these filters has the id or URI {min(unmet)}.")
        return [memory for memory in passing if not names or memory.id in names or memory.uri in names]

    def delete(self, *names: str, backup: bool = True, **where: Unpack[Where]) -> Deleted:
        """Erase what `select` returns for good, with its history. Several are backed up unless declined."""
        from memora_cli.memories.backups import Backups
        from memora_cli.store import erasing

        doomed = self.select(*names, **where)
        saved = Backups(self._workspace).before("delete") if backup and len(doomed) > 1 else None
        if sources.follows_markdown(self._workspace.db, [memory.id for memory in doomed]):
            from memora_cli.sync import sharing

            sharing.withdraw(self._workspace, doomed)
        if doomed:
            erasing.erase(self._workspace.db, doomed, channel=self._workspace.channel)
            self._sweep()
        return Deleted([{"id": memory.id, "uri": memory.uri} for memory in doomed], saved)

    def _resolve(
        self, name: str, scope: Mapping[str, Any] = {}, collection: Collection = Collection.MEMORIES
    ) -> Memory:
        workspace = self._workspace
        asker = workspace.scope(**scope)
        return memories.resolve(
            workspace.db, name, asker, collection, tree=workspace.tree(), visible_only=workspace.confined
        )

    def _add(
        self,
        content: str,
        supersedes: str | None,
        passage: str | None,
        shared: bool,
        keep_secrets: bool,
        fields: Mapping[str, Any],
    ) -> builtins.list[writer.Change]:
        scope = {part: fields.get(part) for part in ("agent", "user", "project")}
        old = self._resolve(supersedes, scope) if supersedes else None
        workspace, record = self._workspace, {"content": content, **fields}
        if shared:
            from memora_cli.sync import sharing

            record = sharing.checked(workspace, record, keep_secrets=keep_secrets)
        if passage is None:
            changes = editing.add(workspace, record, old, keep_secrets=keep_secrets)
        elif old:
            changes = editing.add_for_passage(workspace, record, old, passage, keep_secrets=keep_secrets)
        else:
            raise InputError(
                "a passage is a part of the memory that is superseded. Name that with --supersedes."
            )
        if shared:
            sharing.share(workspace, changes[0].after)
        return changes

    def _similar(self, memory: Memory) -> Memory | None:
        from memora_cli.recall.similarity import similar

        # A global memory will be recalled beside those of the project that the caller is in.
        seen_from: dict[str, Any] = self._workspace.scope(*memory.scope)._asdict()
        found = similar(self._workspace, replace(memory, **seen_from), 1)
        if not found or found[0].similarity < _VERY_SIMILAR:
            return None
        other = found[0].memory
        retired = {one.key for one in hiding.hidden_in(self._workspace.db, other)}
        nearest = retired and hiding.nearest_passage(self._workspace.db, memory, other)
        return None if retired and (not nearest or nearest.key in retired) else other

    def _sweep(self) -> None:
        from memora_cli.store.erasing import sweep

        self._workspace.models.restart_worker()  # its memory may hold the text too
        try:
            if not sweep(self._workspace.db):
                self._workspace.notify(
                    "Another process is reading the store. The text leaves the disk when that one closes it."
                )
        except StoreError as error:
            self._workspace.notify(
                f"Pieces of the text may stay in unused space until the next delete: {error}"
            )
