"""Adding, finding, changing and deleting memories."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Unpack

from memora_cli.errors import InputError, NotFound, StoreError
from memora_cli.fields import choices, clean_fields
from memora_cli.memories import hiding, writer
from memora_cli.memories.keywords import AddOptions, Examples, MemoryFields
from memora_cli.memories.selection import Where, erase, filter_of, resolve, resolve_recalled, select
from memora_cli.memories.writer import Change, Fields
from memora_cli.memory import Collection, Memory, Status
from memora_cli.store import feedback, graph, log, memories, sources, versions
from memora_cli.store.hidden import HiddenPassage
from memora_cli.store.versions import Version
from memora_cli.text.commands import command
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.recall.search import Match

_VERY_SIMILAR = 0.45
_STATUS_ACTIONS = {Status.ACTIVE: "activated", Status.ARCHIVED: "archived", Status.SUPPRESSED: "suppressed"}


class Added(NamedTuple):
    """What came of `memories.remember`."""

    memory: Memory
    outcome: str
    """`created`, or `updated` or `unchanged` for a text that was known."""
    superseded: Memory | None
    similar: Memory | None = None
    """An active memory so like the new one that it may be out of date now."""
    passage: str | None = None
    """The passage of `similar` that the new memory may contradict, if it has several."""


class Deleted(NamedTuple):
    """What a delete erased, and the backup that it made first."""

    deleted: builtins.list[dict[str, str]]
    """The id and URI of each."""
    backup: Path | None


class Sharing(Protocol):
    """What is needed here of the team's folder, whose code lies in a layer above."""

    def checked(
        self, workspace: Workspace, fields: Mapping[str, object], *, keep_secrets: bool
    ) -> Fields: ...

    def share(self, workspace: Workspace, memory: Memory) -> str: ...

    def withdraw(self, workspace: Workspace, doomed: Sequence[Memory]) -> None: ...

    def catch_up(self, workspace: Workspace, tree: str) -> list[str]: ...


class Memories:
    """Add, find, change and delete memories. Wherever a method takes a name, that is an id or a URI."""

    def __init__(self, workspace: Workspace, load_sharing: Callable[[], Sharing]) -> None:
        self._workspace = workspace
        self._load_sharing = load_sharing  # slow to import, and most calls share nothing

    def add(self, content: str, **options: Unpack[AddOptions]) -> Memory:
        """Store a memory and return it. The same text twice in a scope, with no URI given, is one memory.

        The memory that it `supersedes` is archived and linked to it, or with `passage` only the passage of
        it that has those words. A `shared` memory is this project's, and is written to `.memora/`.
        """
        return self._add(content, **options).memory

    def remember(self, content: str, **options: Unpack[AddOptions]) -> Added:
        """Store a memory as `add` does, then look for an older one that it may have made out of date."""
        added = self._add(content, **options)
        return self._with_similar(added) if added.outcome == "created" else added

    def from_episode(self, name: str, content: str | None = None, **options: Unpack[AddOptions]) -> Added:
        """Store what an episode came to, or `content`, as a memory with its date, scope and conversation."""
        from memora_cli.recall.outcome import last_word

        asker = self._workspace.scope(options.get("agent"), options.get("user"), options.get("project"))
        episode = resolve(self._workspace, name, Collection.EPISODES, asker=asker)
        inherited = AddOptions(
            type=episode.type,
            event_at=episode.event_at,
            conversation=episode.conversation,
            agent=episode.agent,
            user=episode.user,
            project=episode.project,
        )
        return self.remember(last_word(episode) if content is None else content, **inherited | options)

    def get(
        self,
        name: str,
        *,
        query_id: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
    ) -> Memory:
        """Return the memory or episode that a name means. The id of a recall that showed it records a use."""
        workspace, db = self._workspace, self._workspace.db
        asker = workspace.scope(agent, user, project)
        # Recall may have shown a derived summary, which can be read but not changed.
        memory = resolve_recalled(workspace, name, Collection.PROJECTIONS, asker=asker)
        if query_id:
            try:
                keep_prompt = workspace.settings.log.keep_prompts
                feedback.infer_use(db, log.find(db, query_id).query_id, [memory.id], keep_prompt=keep_prompt)
            except (NotFound, StoreError) as error:
                workspace.notify(f"The use was not recorded: {error}")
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
        workspace, memory = self._workspace, resolve(self._workspace, name)
        if "id" in fields:
            raise InputError("a memory's id never changes. Its URI can.")
        changes = {**fields} if content is None else {"content": content, **fields}
        lists = ("terms", "tags", "examples", "paths", "commands")
        to_add = (add_terms, add_tags, add_examples, add_paths, add_commands)
        to_remove = (remove_terms, remove_tags, remove_examples, remove_paths, remove_commands)
        added = clean_fields(dict(zip(lists, to_add, strict=True)))
        removed = clean_fields(dict(zip(lists, to_remove, strict=True)))
        if shared:
            planned = {"user": memory.user, "project": memory.project} | added | changes
            self._load_sharing().checked(workspace, planned, keep_secrets=keep_secrets)
        updated = self._change(memory, changes, added, removed, keep_secrets=keep_secrets)
        if shared:
            self._load_sharing().share(workspace, updated)
        return memories.current(workspace.db, updated)

    def set_status(self, name: str, status: Status | str, *, passage: str | None = None) -> Memory:
        """Archive, suppress or activate a memory, or only the passage of it that has the words `passage`."""
        if passage is None:
            return self.update(name, status=status)
        memory = resolve(self._workspace, name)
        [wanted] = choices("status", [status])
        hiding.set_status(self._workspace.db, memory, hiding.passage_with(memory, passage), wanted)
        return memory

    def hidden_passages(self, name: str) -> builtins.list[HiddenPassage]:
        """Return the passages of a memory that were archived, superseded or suppressed by themselves."""
        return hiding.hidden_in(self._workspace.db, resolve(self._workspace, name))

    def history(self, name: str) -> builtins.list[Version]:
        """Return a memory's versions, oldest first. The last is the present one."""
        return versions.history(self._workspace.db, resolve(self._workspace, name).id)

    def rollback(self, name: str, version: int | None = None) -> Memory:
        """Make an earlier version the present one, by default the one before it. No version is lost."""
        history = self.history(name)
        memory = history[-1].memory
        if version is None:
            version = len(history) - 1
            if not version:
                raise NotFound(f"{memory.uri} has never changed, so there is no earlier version.")
        if not 1 <= version <= len(history):
            raise NotFound(
                f"{memory.uri} has versions 1 to {len(history)}, not {version}. `memora history` shows them."
            )
        state = history[version - 1].memory.to_json()
        fields = {field: value for field, value in state.items() if field not in versions.BOOKKEEPING}
        # What a version holds has been through redaction, or was kept on purpose.
        action = f"rolled back to {version}"
        return writer.update(self._workspace, memory, fields, action=action, keep_secrets=True).after

    def select(self, *names: str, **where: Unpack[Where]) -> builtins.list[Memory]:
        """Return the named memories, those that pass the filters, or with both the named ones that pass."""
        return select(self._workspace, names, where)

    def delete(self, *names: str, backup: bool = True, **where: Unpack[Where]) -> Deleted:
        """Erase what `select` returns for good, with its history. Several are backed up unless declined."""
        from memora_cli.memories.backups import Backups

        workspace, doomed = self._workspace, self.select(*names, **where)
        saved = Backups(workspace).before("delete") if backup and len(doomed) > 1 else None
        if sources.follows_markdown(workspace.db, [memory.id for memory in doomed]):
            self._load_sharing().withdraw(workspace, doomed)
        erase(workspace, doomed)
        return Deleted([{"id": memory.id, "uri": memory.uri} for memory in doomed], saved)

    def _add(
        self,
        content: str,
        *,
        supersedes: str | None = None,
        passage: str | None = None,
        shared: bool = False,
        keep_secrets: bool = False,
        **fields: Unpack[MemoryFields],
    ) -> Added:
        workspace, record, old = self._workspace, {"content": content, **fields}, None
        if supersedes:
            asker = workspace.scope(fields.get("agent"), fields.get("user"), fields.get("project"))
            old = resolve(workspace, supersedes, asker=asker)
        if shared:
            record = self._load_sharing().checked(workspace, record, keep_secrets=keep_secrets)
        added = self._store(record, old, passage, keep_secrets=keep_secrets)
        if shared:
            self._load_sharing().share(workspace, added.memory)
        if added.outcome != "created" and added.memory.status is Status.SUPPRESSED:
            workspace.notify(f"It is suppressed. `{command('activate', added.memory.uri)}` brings it back.")
        return added

    def _store(self, record: Fields, old: Memory | None, words: str | None, *, keep_secrets: bool) -> Added:
        """Write a memory and, in the same transaction, retire the old one or its passage with these words."""
        db = self._workspace.db
        if words is not None and old is None:
            raise InputError(
                "a passage is a part of the memory that is superseded. Name that with --supersedes."
            )
        passage = hiding.passage_with(old, words) if old and words is not None else None

        def plan(fields: Fields) -> list[Change]:
            change = writer.plan_add(db, fields)
            # Saying an archived text again makes it current.
            if change.after.status is Status.ARCHIVED and "status" not in fields:
                change = change._replace(after=replace(change.after, status=Status.ACTIVE))
            if old is None:
                return [change]
            if change.after.id == old.id:
                raise InputError(f"{old.uri} holds this very text, so it cannot be superseded by it.")
            current = retired = memories.current(db, old)
            if current.status is Status.ACTIVE and passage is None:
                retired = replace(current, status=Status.ARCHIVED)
            return [change, Change(current, retired, "superseded")]

        def link(changes: Sequence[Change]) -> None:
            new, superseded = (change.after for change in changes)
            if passage:
                hiding.set_status(db, superseded, passage, Status.ARCHIVED, successor=new.id)
            else:
                graph.link(db, new.id, superseded.id, "supersedes")

        changes = writer.write(
            self._workspace, [record], plan, keep_secrets=keep_secrets, also=link if old else None
        )
        return Added(changes[0].after, changes[0].outcome, changes[1].after if old else None)

    def _with_similar(self, added: Added) -> Added:
        """Name the memory and the passage that a new memory may have made out of date, if there is one."""
        from memora_cli.recall.search import similar

        workspace = self._workspace
        # A global memory will be recalled beside those of the project that the caller is in.
        agent, user, project = workspace.scope(*added.memory.scope)
        found = similar(workspace, replace(added.memory, agent=agent, user=user, project=project), 1)
        if not found or found[0].similarity < _VERY_SIMILAR:
            return added
        other = found[0].memory
        nearest = hiding.nearest_passage(workspace.db, added.memory, other)
        retired = {passage.key for passage in hiding.hidden_in(workspace.db, other)}
        if retired and (nearest is None or nearest.key in retired):
            return added
        return added._replace(similar=other, passage=nearest.text if nearest else None)

    def _change(
        self, memory: Memory, changes: Fields, added: Fields, removed: Fields, *, keep_secrets: bool
    ) -> Memory:
        """Replace some fields, and edit the lists as they are at the moment of writing."""
        workspace = self._workspace
        if not keep_secrets:
            [added] = writer.redacted(workspace, [added])

        def plan(cleaned: Fields) -> list[Change]:
            current = memories.current(workspace.db, memory)
            after = replace(current, **cleaned)
            lists: Fields = {name: _edited(after, name, added[name], removed[name]) for name in added}
            action = _STATUS_ACTIONS[after.status] if cleaned.keys() == {"status"} else ""
            return [Change(current, replace(after, **lists), action)]

        after = writer.write(workspace, [changes], plan, keep_secrets=keep_secrets)[0].after
        for name, items in removed.items():
            for item in items:
                if _edited(memory, name, added=(), removed=[item]) == getattr(memory, name):
                    workspace.notify(f'"{item}" was not among its {name}.')
        if after.content != memory.content and after.facts and after.facts == memory.facts:
            workspace.notify("Its key facts are as before, and recall may show them. --fact replaces them.")
        return after


def _edited(memory: Memory, field: str, added: Sequence[Any], removed: Sequence[Any]) -> tuple[Any, ...]:
    """Return a list field with some items added and others removed. An example is removed by its text."""

    def key(item: object) -> str:  # case matters only where it does in matching
        return str(item) if field in ("paths", "commands") else str(item).casefold()

    unwanted = set(map(key, removed))
    kept = []
    for item in getattr(memory, field):
        if key(item) not in unwanted and key(getattr(item, "text", item)) not in unwanted:
            kept.append(item)
    held = set(map(key, kept))
    return (*kept, *(item for item in added if key(item) not in held))
