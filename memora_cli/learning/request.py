"""One request to the LLM: what it is told, and what is in its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import InputError, ProviderError
from memora_cli.fields import clean_fields
from memora_cli.learning import backlog
from memora_cli.learning.backlog import Batch, Item
from memora_cli.learning.drafts import draft_find, title_of
from memora_cli.learning.grounds import NOT_TYPED, QUOTE_GAP, letters
from memora_cli.learning.reconcile import nearby
from memora_cli.learning.verdicts import Turn, logged_turns
from memora_cli.memories.layout import Layout
from memora_cli.memories.similarity import SUPPORTED, by_meaning, by_words, short_sentences
from memora_cli.memory import Memory, Scope, Status, utc_now
from memora_cli.models.replies import Entry, as_object, chat, entries_in, field, numbers_in, parse_json
from memora_cli.store import conversations, finds, memories
from memora_cli.store.feedback import VERDICTS, VerdictName
from memora_cli.store.filters import Filter
from memora_cli.store.finds import HABIT, HABIT_CHARS, Find, FindAction, Place
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import dump_json, one_line
from memora_cli.text.sentences import chunks
from memora_cli.workspace import Workspace

_BY_TOPIC = "Write one memory for each topic, once, and at most {most}. Never mix two topics in one."
_BY_STATEMENT = "Write one entry for each single statement, and at most {most}. They are grouped afterwards."

_STATEMENTS_A_TOPIC = 3
_EARLIER_MESSAGES, _EARLIER_TOKENS = 2, 300
_QUERY_CHARS = 600
_WORTH_KNOWING = 0.25
_PROJECT_MEMORIES = 300
_WHOLE_CHARS, _PIECE_CHARS = 1500, 500
"""A longer memory, such as a section of a rule file, is sent by the pieces that bear on the messages."""
_LESSON_BONUS = 0.3
_ENTRY_TOKENS, _DATE_TOKENS, _ID_TOKENS = 16, 15, 5
_COPY = 0.85
"""Two rules that share so much of their words are sent once. Agents' files often repeat each other."""
_QUOTE_CHARS = 400

_MOST = {"facts": 5, "topics": 5, "terms": 8, "participants": 8, "examples": 8, "commands": 4, "paths": 4}
_NAMES = {
    "content": ("content", "memory", "summary", "text", "fact", "statement", "description"),
    "type": ("type", "memory_type", "kind", "category"),
    "title": ("title",),
    "trigger": ("trigger",),
    "event_at": ("event_at", "date"),
    "facts": ("facts", "key_facts"),
    "topics": ("topics", "topic"),
    "terms": ("terms", "keywords"),
    "participants": ("participants", "people"),
    "examples": ("examples",),
    "commands": ("commands",),
    "paths": ("paths",),
}
"""Each field, and what models call it when they stray from the form. Only a person sets a guard."""
_WORD_LISTS = ("topics", "terms", "participants")
_CITATIONS = ("messages", "message_ids", "message_numbers", "source_messages", "sources", "source")
_ACTIONS = {action.value: action for action in FindAction} | {
    "replace": FindAction.SUPERSEDE,
    "noop": FindAction.NOTHING,
    "none": FindAction.NOTHING,
}


class Judged(NamedTuple):
    """The model's verdict on a memory for a logged recall."""

    query_id: str
    memory_id: str
    verdict: VerdictName


class Answer(NamedTuple):
    finds: list[Find]
    verdicts: Sequence[Judged] = ()
    covered: Sequence[tuple[str, str]] = ()
    """The id of each lesson that a rule says too, with that rule's."""


def instructions(most: int, *, by_topic: bool, judges: bool) -> str:
    prompt = Path(__file__).with_name("prompt.md").read_text(encoding="utf-8")
    prompt = prompt.replace("DIVISION", (_BY_TOPIC if by_topic else _BY_STATEMENT).format(most=most))
    reading, judging = prompt.split("VERDICTS\n")
    return reading + judging if judges else reading


class Request:
    """What one call reads. It holds no stored id and no clock time, so a repeated run sends the same.

    The messages before the batch and what is known share `room` tokens. `proposed` are the waiting finds.
    The rules with the ids `unloaded` are not known to the sessions' agents, unless they were shown.
    """

    def __init__(
        self, workspace: Workspace, batch: Batch, proposed: Sequence[Memory], unloaded: Set[str], room: int
    ) -> None:
        settings = workspace.settings
        self.batch = batch
        self._workspace = workspace
        self._earlier = _earlier(workspace, batch, room // 3)
        self.items = backlog.numbered([*self._earlier, *batch])
        self._turns = logged_turns(workspace.db, batch)
        self._rejected = finds.rejected(workspace.db, batch[0].conversation.scope)
        shown = [memory_id for turn in self._turns.values() for memory_id in turn.shown]
        room -= backlog.tokens_of(self._earlier) + _ID_TOKENS * (len(shown) + len(self._turns))
        known = _known(
            workspace, batch, [*proposed, *self._rejected], set(shown), unloaded - set(shown), room
        )
        self._known = {f"k{number}": memory for number, memory in enumerate(known, 1)}
        self.most_memories = settings.extraction.max_memories * len({item.conversation for item in batch})
        by_topic = settings.topic_segmentation.strategy != "b"
        self.most_entries = self.most_memories * (1 if by_topic else _STATEMENTS_A_TOPIC)
        task = instructions(self.most_entries, by_topic=by_topic, judges=bool(self._turns))
        self.messages = chat(task, self._data(known))

    def _data(self, texts: Mapping[Memory, str]) -> dict[str, Any]:
        """Return what is known and what was said, as the LLM gets them."""
        known = []
        for name, memory in self._known.items():
            dated = {"date": f"{memory.event_at.astimezone():%Y-%m-%d}"} if memory.event_at else {}
            kind = "lesson" if memory.conversation else "rule"
            known.append(
                {"id": name, **dated, "rejected" if memory in self._rejected else kind: texts[memory]}
            )
        entries, start = backlog.described(self.items), len(self._earlier)
        for entry, item in zip(entries, self.items.values(), strict=True):
            if turn := self._turns.get(item.place):
                entry["shown"] = [name for name, memory in self._known.items() if memory.id in turn.shown]
        return {"known": known, "earlier": entries[:start], "messages": entries[start:]}

    def answer_in(self, reply: str, layout: Layout) -> Answer:
        """Read the LLM's reply. Raise ProviderError unless it has a list of memories."""
        parts = as_object(parse_json(reply))
        only_judges = bool(parts) and parts.keys() <= {"verdicts", "covered"}
        found = [] if only_judges else list(self._finds_in(reply, layout))
        covered = []
        for entry in _objects(parts.get("covered")):
            lesson, rule = (self._known.get(str(field(entry, name))) for name in ("lesson", "rule"))
            if lesson and rule:
                covered.append((lesson.id, rule.id))
        return Answer(found, list(self._verdicts(_objects(parts.get("verdicts")))), covered)

    def _verdicts(self, entries: Sequence[Entry]) -> Iterator[Judged]:
        """Yield the verdicts that the log bears out."""
        turn_of: dict[Place, Turn | None] = {}
        for turn in backlog.turns(self.batch):
            turn_of |= {item.place: self._turns.get(turn[0].place) for item in turn}
        for entry in entries:
            [number, *_] = numbers_in(field(entry, "message", "messages", "number")) or [0]
            logged = turn_of.get(self.items[number].place) if number in self.items else None
            memory, verdict = self._known.get(str(field(entry, "known", "id"))), field(entry, "verdict")
            if not (logged and memory and verdict in VERDICTS):
                continue
            if query_id := logged.recall_judged(memory.id, verdict):
                yield Judged(query_id, memory.id, verdict)

    def _finds_in(self, reply: str, layout: Layout) -> Iterator[Find]:
        for entry in entries_in(reply, "memories", *_NAMES["content"], "action"):
            fields = _fields(entry, layout)
            action, target = self._action(entry)
            if target in self._rejected:
                if action is not FindAction.SUPERSEDE:
                    continue
                target = None
            if action is FindAction.NOTHING:
                if target is None:
                    continue
                fields = {"content": target.content}
            if not fields.get("content"):
                raise ProviderError("a memory in the LLM's answer had no text.")
            quotes = self._quotes(entry)
            numbers = {*numbers_in(field(entry, *_CITATIONS)), *quotes}
            numbers = numbers & self.items.keys() or self._closest(
                [fields["content"], *fields.get("facts", ())]
            )
            cited = [self.items[number] for number in sorted(numbers)]
            if cited and all(item in self._earlier for item in cited):
                continue  # the call that read those messages has dealt with it
            find = draft_find(fields, cited, (cited or self.batch)[0].conversation)
            quoted = {self.items[number].place: words for number, words in quotes.items()}
            is_misquoted = field(entry, "quotes", "quote") and not quotes
            doubt = NOT_TYPED if is_misquoted or field(entry, "pasted") is True else None
            find = find._replace(evidence={**find.evidence, **quoted}, doubt=doubt)
            if target is None:
                yield find
            elif action is FindAction.NOTHING or len(target.content) <= _WHOLE_CHARS:
                yield find._replace(action=action, target=target)
            else:  # the model saw only pieces of it, so the find must not take the place of the whole
                yield find._replace(doubt=f"it changes a part of {target.uri or 'a find that waits'}")

    def _action(self, entry: Entry) -> tuple[FindAction, Memory | None]:
        """Return an entry's action, and the known memory that it names unless it only adds."""
        action = _ACTIONS.get(str(field(entry, "action", "event") or "add").lower(), FindAction.ADD)
        if action is FindAction.ADD:
            return action, None
        return action, self._known.get(str(field(entry, "target", "target_id", "id")))

    def _quotes(self, entry: Entry) -> dict[int, str]:
        """Return an entry's quotes by the number of each item that holds one. Invented words are dropped."""
        given = field(entry, "quotes", "quote")
        cited = set(numbers_in(field(entry, *_CITATIONS)))
        texts = {number: letters(item.message.content) for number, item in self.items.items()}
        found: dict[int, list[str]] = {}
        for quote in given if isinstance(given, list) else [given]:
            if not isinstance(quote, str) or not (wanted := letters(quote)):
                continue
            holders = [number for number, text in texts.items() if wanted in text]
            for number in cited.intersection(holders) or holders[:1]:
                found.setdefault(number, []).append(one_line(quote, _QUOTE_CHARS))
        return {number: QUOTE_GAP.join(quotes) for number, quotes in found.items()}

    def _closest(self, texts: Sequence[str]) -> set[int]:
        """Return the numbers of the stretches that are closest to these texts, for a find that cites none."""
        said_in: dict[str, int] = {}
        for number, item in self.items.items():
            if item.is_stretch and item not in self._earlier:
                said_in |= dict.fromkeys(short_sentences([item.message.content]), number)
        statements = short_sentences(texts)
        alike = by_meaning(self._workspace, [*statements, *said_in])
        numbers = set()
        for statement in statements:
            similarity, said = max(((alike(statement, said), said) for said in said_in), default=(0, ""))
            if similarity >= SUPPORTED:
                numbers.add(said_in[said])
        return numbers


def _earlier(workspace: Workspace, batch: Batch, room: int) -> list[Item]:
    """Return the messages just before each conversation's part of a batch, as far as there is room."""
    firsts: dict[str, Item] = {}
    for item in batch:
        if item.sent:
            firsts.setdefault(item.conversation.id, item)
    earlier: list[Item] = []
    for name, first in firsts.items():
        number = first.message.number + 1 if first.place.fix else first.message.number
        before = [
            backlog.shortened(
                Item(first.conversation, message), min(_EARLIER_TOKENS, room // _EARLIER_MESSAGES)
            )
            for message in conversations.before(workspace.db, name, number, _EARLIER_MESSAGES)
        ]
        if backlog.tokens_of(earlier + before) <= room:
            earlier += before
    return earlier


def _known(
    workspace: Workspace,
    batch: Batch,
    proposed: Sequence[Memory],
    shown: Set[str],
    left_out: Set[str],
    room: int,
) -> dict[Memory, str]:
    """Return the memories and finds that a batch may repeat, change or judge, each with the text to send."""
    scope = batch[0].conversation.scope
    queries = list(dict.fromkeys(item.message.content[:_QUERY_CHARS] for item in batch if item.is_stretch))
    candidates = {memory.id: memory for memory in (*proposed, *_of_project(workspace, scope))}
    for memory in memories.by_ids(workspace.db, shown).values():
        if memory.status is Status.ACTIVE and scope.sees(memory.scope):
            candidates[memory.id] = memory
    closeness: dict[str, float] = {}
    for near in nearby(workspace, queries, scope):
        for memory, similarity in near:
            if similarity >= _WORTH_KNOWING and memory.status is Status.ACTIVE:
                candidates[memory.id] = memory
                closeness[memory.id] = max(round(similarity, 2), closeness.get(memory.id, 0))

    ordered = sorted(candidates.values(), key=lambda memory: (memory.content, memory.uri))
    pieces = [(memory, text) for memory in ordered if memory.id not in left_out for text in _pieces(memory)]
    alike = by_words(workspace, [*queries, *(text for _, text in pieces)])

    def relevance(position: int) -> float:
        memory, text = pieces[position]
        shared_words = max((alike(text, query) for query in queries), default=0)
        # A habit comes up again in any words, so earlier lessons go before rules that are as close.
        bonus = _LESSON_BONUS if memory.conversation else 0
        return (memory.id in shown) + shared_words + closeness.get(memory.id, 0) / 2 + bonus

    chosen = []
    rules: list[str] = []
    for position in sorted(range(len(pieces)), key=relevance, reverse=True):
        memory, text = pieces[position]
        size = estimate_tokens(dump_json(text)) + _ENTRY_TOKENS + (_DATE_TOKENS if memory.event_at else 0)
        if size > room:
            continue
        if not memory.conversation:
            if memory.id not in shown and any(alike(text, rule) >= _COPY for rule in rules):
                continue
            rules.append(text)
        chosen.append(position)
        room -= size
    texts: dict[Memory, list[str]] = {}
    for position in sorted(chosen):
        memory, text = pieces[position]
        texts.setdefault(memory, []).append(text)
    return {memory: " … ".join(parts) for memory, parts in texts.items()}


def _of_project(workspace: Workspace, scope: Scope) -> list[Memory]:
    """Return the project's own memories, which are its rule files and its lessons above all."""
    if not scope.project:
        return []
    own = Filter(
        asker=scope,
        owner=Scope(project=scope.project),
        statuses=(Status.ACTIVE,),
        valid_at=utc_now(),
        tree=workspace.tree(),
    )
    return list(memories.matching(workspace.db, own, order="priority", limit=_PROJECT_MEMORIES))


def _pieces(memory: Memory) -> list[str]:
    if len(memory.content) <= _WHOLE_CHARS:
        return [one_line(memory.content)]
    return [one_line(piece) for piece in chunks(memory.content, _PIECE_CHARS)]


def _objects(listed: object) -> list[Entry]:
    """Return the objects of a list beside the memories. A faulty one must not fail the whole answer."""
    return [as_object(entry) for entry in listed] if isinstance(listed, list) else []


def _fields(entry: Entry, layout: Layout) -> dict[str, Any]:
    """Return an entry's valid fields. A faulty one is left out, as the rest is still worth having."""
    fields: dict[str, Any] = {}
    for name, names in _NAMES.items():
        value = field(entry, *names)
        if name in _MOST and isinstance(value, dict):  # such as terms by language
            parts = [part if isinstance(part, list) else [part] for part in value.values()]
            value = [text for part in parts for text in part]
        elif name in _WORD_LISTS and isinstance(value, str):
            value = re.split("[,，、]", value)
        with suppress(InputError):
            value = clean_fields({name: value})[name]
            fields[name] = value[: _MOST[name]] if name in _MOST else value
    fields["paths"] = layout.usable_globs(fields.get("paths", ()))
    if field(entry, "habit") is True and len(fields.get("content", "")) <= HABIT_CHARS:
        fields |= {"content": one_line(fields.get("content", "")), "tags": [HABIT]}
    return fields | {"title": fields.get("title") or title_of(fields.get("content", ""))}
