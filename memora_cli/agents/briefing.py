"""What an agent is told without a recall: the standing rules as a session starts, and a guard's reason."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from memora_cli.agents.hosts.base import Host, read
from memora_cli.memory import Memory
from memora_cli.recall import block
from memora_cli.recall.excerpt import decision, excerpt, joined
from memora_cli.recall.filling import name_of
from memora_cli.recall.merge import unscored
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate
from memora_cli.recall.routing import route
from memora_cli.store import hidden, index, memories, origins, sessions
from memora_cli.store.database import Database
from memora_cli.text.passages import Passage, split
from memora_cli.workspace import Workspace

# Worded as facts: agents distrust injected commands.
GUIDE = (
    "The memora tools reach long-term memory: recall_long_term_memory finds notes, get opens one by URI.\n"
    "remember saves a lasting decision, preference or fact; update and archive correct a stale one."
)
_TURNED_BACK = (
    "This call has not run. The user asked that the rule below be read before such an action. "
    "If the call is right under it, the same call will now go through."
)
_MOST_CONSIDERED = 200
_GUARD_CHARS = 6000
"""Agents cut a hook's output off not far above this."""
_SHORTEST_EXCERPT = 150


class Briefing(NamedTuple):
    text: str
    given: list[tuple[str, str]]
    """The memory's id and the name of each passage that it gives."""


def brief(workspace: Workspace, request: Request, host: Host, *, guide: bool) -> Briefing:
    """Return the memories of priority 0 that the agent lacks, newest first, within the preset's budget."""
    filter = request.filter._replace(max_priority=0)
    standing = list(memories.matching(workspace.db, filter, order="priority", limit=_MOST_CONSIDERED))
    standing = [memory for memory in standing if memory.id not in request.known]
    candidates = _candidates(workspace.db, standing, _loaded_passages(workspace.db, standing, host))
    budget = route(workspace.settings, request, "lookup", None).budget_chars
    return _Opening([GUIDE] * guide, request.known, budget).fill(candidates)


def refusal(db: Database, guards: Sequence[Memory]) -> Briefing:
    """Return the reason for which these guards turn an action back, unless all their text is retired."""
    page = _Opening([_TURNED_BACK], set(), _GUARD_CHARS)
    reason = page.fill(_candidates(db, guards))
    return Briefing("", []) if page.is_empty else reason


def note_given(db: Database, context: str, briefing: Briefing) -> None:
    """Record that a session has what it was told, so that no recall repeats it."""
    if context and briefing.given:
        with db.write(wait_ms=sessions.WAIT_MS, durable=False):
            sessions.give_passages(db, context, briefing.given)


def _loaded_passages(db: Database, standing: Sequence[Memory], host: Host) -> set[str]:
    """Return the keys of the passages that the agent has from its own rule files.

    One that was corrected in the store is not among them.
    """
    files = origins.files_of(db, [memory.id for memory in standing])
    texts = {file: _letters(read(file)) for file in host.loaded_whole()} if files else {}
    return {
        passage.key
        for memory in standing
        if memory.id in files and (text := texts.get((host.root / files[memory.id]).resolve()))
        for passage in split(memory.content)
        if _letters(passage.text) in text
    }


def _candidates(db: Database, wanted: Sequence[Memory], left_out: Set[str] = frozenset()) -> list[Candidate]:
    ids = [memory.id for memory in wanted]
    retired, rules = hidden.passage_keys(db, ids), index.rule_ids(db, ids)
    return [
        unscored(memory, frozenset(retired.get(memory.id, set()) | left_out), memory.id in rules)
        for memory in wanted
    ]


class _Opening:
    """A briefing while it is filled."""

    def __init__(self, opening: list[str], known: Set[str], budget: int) -> None:
        self._lines, self._known, self._room = opening, set(known), budget - len(_wrap(opening))
        self._given: list[tuple[str, str]] = []
        self.is_empty = True

    def fill(self, candidates: Sequence[Candidate]) -> Briefing:
        """Give each memory whole while there is room, and then the first passages of those that are left."""
        for candidate in candidates:
            self._give(candidate, self._lacking(candidate))
        for candidate in candidates:
            passages, count = self._lacking(candidate), 0
            while count < len(passages) and len(_entry(candidate, passages[: count + 1])) < self._room:
                count += 1
            self._give(candidate, passages[:count])
            if passages and self.is_empty:
                self._give_start(candidate, passages[0])
        return Briefing(_wrap(self._lines) if self._lines else "", self._given)

    def _lacking(self, candidate: Candidate) -> list[Passage]:
        """Return the passages still to give. Of a decision record, the decision comes first."""
        decided = decision(candidate.source)
        passages = (one for one in split(candidate.source.content) if one.key not in candidate.hidden)
        lacking = (one for one in passages if name_of(candidate, one) not in self._known)
        return sorted(lacking, key=lambda one: one not in decided)

    def _give(self, candidate: Candidate, passages: Sequence[Passage]) -> None:
        if passages and self._add(_entry(candidate, passages)):
            names = [name_of(candidate, one) for one in passages]
            self._known.update(names)
            self._given += [(candidate.id, name) for name in names]

    def _give_start(self, candidate: Candidate, passage: Passage) -> None:
        """Give the first sentences of a passage that is longer than the whole budget."""
        for limit in range(self._room, _SHORTEST_EXCERPT, -_SHORTEST_EXCERPT // 2):
            if self._add(
                _entry(candidate, [passage], {passage.key: excerpt(passage.text, limit, candidate)})
            ):
                return

    def _add(self, line: str) -> bool:
        if fits := len(line) < self._room:
            self._lines.append(line)
            self._room -= len(line) + 1
            self.is_empty = False
        return fits


def _entry(candidate: Candidate, passages: Sequence[Passage], cut: dict[str, str] | None = None) -> str:
    text = joined(candidate.source, {one.key for one in passages}, cut)
    return block.entry(candidate.source, text, is_rule=candidate.is_rule)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


def _wrap(lines: Sequence[str]) -> str:
    return "\n".join(["<memora>", *lines, "</memora>"])
