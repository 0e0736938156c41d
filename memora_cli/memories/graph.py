"""Links between memories, and what surrounds one."""

from typing import NamedTuple

from memora_cli.errors import InputError
from memora_cli.memories.selection import resolve
from memora_cli.memory import Memory, Status
from memora_cli.recall.expand import MOST_SHARED
from memora_cli.store import graph, memories
from memora_cli.store.filters import Filter
from memora_cli.workspace import Workspace

_VISIBLE = Filter(statuses=(Status.ACTIVE, Status.ARCHIVED))


class Link(NamedTuple):
    """A link between two memories, by their URIs, and whether the call changed anything."""

    source: str
    target: str
    kind: str | None
    changed: bool


class Branch(NamedTuple):
    """A memory in the graph around another, with those that it leads on to."""

    id: str
    uri: str
    status: Status
    via: list[str]
    """The links, terms, topics and participants that lead here from the branch above."""
    branches: list["Branch"]


class Graph:
    """Links between memories, and what surrounds one."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def link(self, source: str, target: str, kind: str = "related") -> Link:
        """Tie two memories, so that a strong match on one brings the other near."""
        start, end = self._pair(source, target)
        if not kind.replace("-", "_").isidentifier():
            raise InputError(f"a link's kind is one word, such as related or depends_on, not {kind!r}.")
        with self._workspace.db.write():
            return Link(start.uri, end.uri, kind, graph.link(self._workspace.db, start.id, end.id, kind))

    def unlink(self, source: str, target: str) -> Link:
        """Remove the link between two memories."""
        start, end = self._pair(source, target)
        with self._workspace.db.write():
            return Link(start.uri, end.uri, None, graph.unlink(self._workspace.db, start.id, end.id))

    def show(self, name: str, hops: int = 2) -> Branch:
        """Return the memories within some hops of one, each at its shortest distance."""
        db, memory = self._workspace.db, resolve(self._workspace, name)
        root = Branch(memory.id, memory.uri, memory.status, [], [])
        placed, level = {root.id}, [root]
        for _ in range(hops):
            for branch in level:
                ways: dict[str, list[str]] = {}
                for edge in graph.edges(db, branch.id, _VISIBLE, MOST_SHARED):
                    if edge.memory_id not in placed:
                        ways.setdefault(edge.memory_id, []).append(f"{edge.kind} {edge.label}")
                found = memories.by_ids(db, ways)
                branch.branches.extend(
                    Branch(key, found[key].uri, found[key].status, ways[key], []) for key in ways
                )
                placed.update(ways)
            level = [child for branch in level for child in branch.branches]
        return root

    def _pair(self, source: str, target: str) -> tuple[Memory, Memory]:
        start, end = resolve(self._workspace, source), resolve(self._workspace, target)
        if start.id == end.id:
            raise InputError(f"{start.uri} cannot be linked to itself. Name two memories.")
        return start, end
