"""Filling a block with passages, within its budget."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

from memora_cli.recall import block
from memora_cli.recall.excerpt import by_match, decision, excerpt, joined
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Routing
from memora_cli.recall.scoring.model import surplus
from memora_cli.settings.schema import Settings
from memora_cli.text.passages import Passage, split
from memora_cli.text.remedies import is_lesson, remedy
from memora_cli.text.safe import one_line

GUIDED = "guidance"
"""Stands among the known passages once the reader has been told what a block is."""

_LEAST_EXCERPT = 60
_LONG_PROSE = 450
"""A longer paragraph gives way to other memories, by losing sentences."""
_DECISION_CHARS = 450
"""Of a long decision or remedy, as many passages as fit in this come with the part that matched."""
_MOST_TRIED = 60
_WIDEST_GAP = 1.0
"""A passage with this much less evidence than its memory's best would only be padding."""


def name_of(candidate: Candidate, passage: Passage) -> str:
    """Return what a block and a session know a passage by, which its copies in other memories share.

    A note that was stored by itself is no copy: the same words on another day or for another user are news.
    """
    is_note = not candidate.is_rule and len(split(candidate.source.content)) == 1
    return f"{candidate.id}:{passage.key}" if is_note else passage.key


@dataclass
class BlockEntry:
    """A memory in the block, with as much of its text as it has so far."""

    candidate: Candidate
    waiting: list[tuple[Passage, float]] = field(default_factory=list)
    """The passages that it may show, best first, each with the evidence that it has less than the best."""
    passages: list[Passage] = field(default_factory=list)
    cut: dict[str, str] = field(default_factory=dict)
    """By key, a shorter text for a passage."""
    body: str = ""
    details: str = ""
    line: str = ""

    @property
    def text(self) -> str:
        return self.body + self.details

    @property
    def offered(self) -> list[Passage]:
        return [passage for passage, _ in self.waiting]


class Block:
    """The entries of one block, which never pass its budget and hold no passage twice."""

    def __init__(
        self,
        wrap: Callable[[Sequence[str]], str],
        budget: int,
        style: str = "bodies",
        tree: str | None = None,
    ) -> None:
        """`wrap` makes the block's text from the lines of its entries. `tree` is where its reader works."""
        self.entries: list[BlockEntry] = []
        self.given: dict[str, str] = {}
        """The URI that each passage shows under, by its name."""
        self._wrap = wrap
        self._style = style
        self._tree = tree
        self._is_gone: dict[str, bool] = {}
        self._room = budget - len(wrap([""])) + 1
        self._longest = budget
        """The most characters of one entry's body."""

    @property
    def text(self) -> str:
        return self._wrap([entry.line for entry in self.entries])

    def fill_whole(self, candidates: Sequence[Candidate], known: Set[str]) -> list[Candidate]:
        """Add each memory whole while there is room, and return those that didn't fit."""
        left_over = []
        for candidate in candidates:
            entry = BlockEntry(candidate)
            if not self._add(entry, _unknown_passages(candidate, known)):
                left_over.append(candidate)
            elif entry.passages:
                self.entries.append(entry)
        return left_over

    def fill_in_order(self, candidates: Sequence[Candidate], known: Set[str]) -> None:
        """Add each memory whole while there is room, and then the first passages of those that are left."""
        for candidate in self.fill_whole(candidates, known):
            entry, passages = BlockEntry(candidate), _unknown_passages(candidate, known)
            for passage in passages:
                if not self._add(entry, [passage]):
                    break
            if not entry.passages and not self.entries:  # a passage that is longer than the whole budget
                self._cut(entry, passages[0], self._room - len(self._line(entry.candidate, "")))
            if entry.passages:
                self.entries.append(entry)

    def _cut(self, entry: BlockEntry, passage: Passage, limit: int) -> bool:
        """Show as many sentences of a passage as keep the entry's body within a limit."""
        memory, keys = entry.candidate.source, _keys([*entry.passages, passage])
        limit = min(limit, self._longest) - len(joined(memory, keys, {passage.key: ""}))
        while limit >= min(_LEAST_EXCERPT, self._longest // 2, len(passage.text)) and limit > 0:
            cut = {passage.key: excerpt(passage.text, limit, entry.candidate)}
            new = [] if passage in entry.passages else [passage]
            if cut[passage.key] and self._put(entry, joined(memory, keys, cut), new):
                entry.cut = cut
                return True
            limit = limit * 9 // 10  # escaping and indenting took some of the room
        return False

    def _add(self, entry: BlockEntry, passages: Sequence[Passage]) -> bool:
        """Add passages to an entry, all or none, and tell whether they fitted."""
        new = [passage for passage in passages if name_of(entry.candidate, passage) not in self.given]
        if not new or sum(len(passage.text) for passage in new) > self._room:
            return not new
        body = joined(entry.candidate.source, _keys([*entry.passages, *new]), entry.cut)
        return len(body) <= self._longest and self._put(entry, body, new)

    def _put(self, entry: BlockEntry, body: str, added: Sequence[Passage] = (), details: str = "") -> bool:
        line = self._line(entry.candidate, body + entry.details + details)
        growth = len(line) - len(entry.line) + (not entry.line)
        if growth > self._room:
            return False
        self._room -= growth
        entry.body, entry.line = body, line
        entry.details += details
        entry.passages += added
        self.given |= {name_of(entry.candidate, passage): entry.candidate.uri for passage in added}
        return True

    def _line(self, candidate: Candidate, text: str) -> str:
        if self._style == "pointers":
            return block.pointer(candidate)
        if self._style == "habits":
            return block.inert(f"- {one_line(text)}")
        memory, gone = candidate.source, []
        if self._tree and memory.project and (is_lesson(memory) or memory.conversation):
            from memora_cli.text.file_names import files_named, is_gone

            for path in files_named("\n".join([*memory.tags, text])):
                if path not in self._is_gone:
                    self._is_gone[path] = is_gone(self._tree, path)
                if self._is_gone[path]:
                    gone.append(path)
        return block.entry(memory, text, is_rule=candidate.is_rule, gone=gone, is_lean=self._style == "lean")


class Filling(Block):
    """A recall's block. Its budget goes first to the best passage of each memory, and then to more."""

    def __init__(self, routing: Routing, settings: Settings, query_id: str, request: Request) -> None:
        style = settings.recall.display.style
        wrap = partial(block.wrap, query_id, style=style, is_familiar=GUIDED in request.known)
        if request.is_lean and style == "bodies":
            style = "lean"
        super().__init__(wrap, routing.budget_chars, style, request.tree)
        self.routing = routing
        engine = settings.recall_engine
        if engine.injection_preset_overrides_enabled and engine.injection_body_chars:
            self._longest = routing.body_chars

    def open(self, entry: BlockEntry, others: int) -> bool:
        """Add a memory with its best passage, if there is room. `others` more memories wait for theirs."""
        passages = entry.offered
        if self._style == "pointers":
            fits = self._put(entry, "", passages)
        elif self.routing.resolved == "low_cost" and (facts := self._summary(entry.candidate)):
            fits = self._put(entry, facts, passages)
        else:
            memory = entry.candidate.source
            decided = [
                passage for passage in decision(memory) or remedy(memory, passages[0]) if passage in passages
            ]
            fits = self._add_first(entry, (decided or passages)[0], self._room // (others + 1))
            if fits:
                for passage in decided[1:]:
                    is_short = len(entry.body) + len(passage.text) <= _DECISION_CHARS
                    if not is_short or not self._add(entry, [passage]):
                        break
                self._add(entry, passages[:1])
        if fits:
            self.entries.append(entry)
        return fits

    def finish(self, most: int) -> None:
        """Spend what is left: on the best memory whole, on the good passages of any, then on others whole.

        Of a memory that doesn't fit whole, further passages are taken up to `most` characters.
        """
        if self._style == "pointers" or not self.entries:
            return
        for entry in self.entries:
            self._add_details(entry)
        for entry in self.entries:
            if entry.cut:
                self._cut(entry, entry.passages[0], len(entry.body) + self._room)
        self._add(self.entries[0], self.entries[0].offered)
        waiting = [
            (gap_to_best - surplus(entry.candidate.relevance), at, passage)
            for at, entry in enumerate(self.entries)
            for passage, gap_to_best in entry.waiting[:_MOST_TRIED]
            if gap_to_best <= _WIDEST_GAP
        ]
        for _, at, passage in sorted(waiting, key=lambda ranked: ranked[:2]):
            if len(self.entries[at].body) + len(passage.text) <= most:
                remedies = remedy(self.entries[at].candidate.source, passage)[:1]
                offered = self.entries[at].offered
                self._add(self.entries[at], [passage, *(other for other in remedies if other in offered)])
        for entry in self.entries[1:]:
            self._add(entry, entry.offered)

    def _add_first(self, entry: BlockEntry, passage: Passage, share: int) -> bool:
        """Add a passage, cutting prose to whole sentences. Code or a list item is cut only if it leads."""
        gives_way = passage.is_prose and len(passage.text) > max(share, _LONG_PROSE)
        if not gives_way and self._add(entry, [passage]):
            return True
        if self.entries and not passage.is_prose:
            return False
        memory = entry.candidate.source
        frame = len(self._line(entry.candidate, ""))
        if memory.facts or memory.topics:
            frame += share // 6
        return self._cut(entry, passage, min(self._room - frame, max(share - frame, 2 * _LEAST_EXCERPT)))

    def _summary(self, candidate: Candidate) -> str:
        facts, limit = _facts(candidate), self.routing.body_chars
        return _listed("", facts, limit) or (excerpt(facts[0], limit, candidate) if facts else "")

    def _add_details(self, entry: BlockEntry) -> None:
        memory = entry.candidate.source
        facts = [fact for fact in _facts(entry.candidate) if fact not in entry.body]
        details = {"Facts: ": facts, "Topics: ": memory.topics}
        if self.routing.resolved == "quality":
            details["Participants: "] = memory.participants
        for label, values in details.items():
            room = min(self.routing.metadata_chars - len(entry.details), self._room - 3)
            if line := _listed(label, values, room):
                self._put(entry, entry.body, details=f"\n{line}")


def _keys(passages: Sequence[Passage]) -> set[str]:
    return {passage.key for passage in passages}


def _unknown_passages(candidate: Candidate, known: Set[str]) -> list[Passage]:
    """Return the passages that are still to give, in order. Of a decision record, the decision leads."""
    decided = decision(candidate.source)
    passages = [
        passage
        for passage in split(candidate.source.content)
        if passage.key not in candidate.hidden and name_of(candidate, passage) not in known
    ]
    return sorted(passages, key=lambda passage: passage not in decided)


def _facts(candidate: Candidate) -> list[str]:
    facts = candidate.source.facts
    return [facts[at] for at in by_match(facts, candidate)]


def _listed(label: str, values: Sequence[str], limit: int) -> str:
    """Return as many whole values as fit, the first ones first."""
    line = ""
    for value in values:
        longer = f"{line}; {value}" if line else label + value
        if len(longer) > limit:
            break
        line = longer
    return line
