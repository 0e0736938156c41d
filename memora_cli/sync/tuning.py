"""Carrying what people added to a memory along with its rules, when those move or are reworded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memora_cli.fields import DEFAULTS
from memora_cli.memories.hiding import opening
from memora_cli.memories.writer import Fields
from memora_cli.memory import Example, Memory
from memora_cli.store import hidden, origins
from memora_cli.store.database import Database
from memora_cli.sync.matching import Entry, Known, Pairs, counterpart, wording, wordings
from memora_cli.sync.merging import union
from memora_cli.text import passages

CUES = ("trigger", "terms", "examples", "paths", "commands")
"""What the team shares of a rule, whose text stays in its own file."""
LISTS = ("terms", "tags", "topics", "examples", "paths", "commands")
VALUES = ("trigger", "priority", "guard", "type", "expires_at")


class Move(NamedTuple):
    """Some rules of a memory that are in another one now."""

    donor: Known
    rules: set[str]
    """Their wordings."""
    is_most: bool = True
    """They make up most of one of the two, so all of the donor's tuning goes with them."""


def moves(entries: Sequence[Entry], known: Iterable[Known], pairs: Pairs) -> dict[Entry, list[Move]]:
    """Return, for each entry, the rules that came to it from other memories of the same working tree."""
    texts = {one: entry.text for entry, one in pairs.items()}
    lost = defaultdict(list)
    for one in known:
        if one.holding and one.text != texts.get(one):
            for words in wordings(one.text) - wordings(texts.get(one, "")):
                lost[words].append(one)
    found: dict[Entry, list[Move]] = defaultdict(list)
    for entry in entries if lost else ():
        before = pairs[entry].text if entry in pairs else ""
        gained = defaultdict(set)
        for words in sorted(wordings(entry.text) - wordings(before)) if entry.text != before else ():
            for donor in lost.get(words, ()):
                gained[donor].add(words)
        for donor, rules in gained.items():
            smaller = min(sum(map(len, wordings(text))) for text in (donor.text, entry.text))
            found[entry].append(Move(donor, rules, 2 * sum(map(len, rules)) >= smaller))
    return found


def inherited(memory: Memory, move: Move) -> Memory:
    """Return a memory with the tuning that comes along with some rules."""
    donor, given = move.donor.memory, move.donor.base.fields
    own = {name: [one for one in getattr(donor, name) if one not in given.get(name, ())] for name in LISTS}
    if move.is_most:
        examples = [one for one in own["examples"] if not one.passage or _is_for(one, donor, move.rules)]
    else:
        examples = [one for one in own["examples"] if _is_for(one, donor, move.rules)]
        own = {"terms": [term for term in own["terms"] if any(wording(term) in one for one in move.rules)]}
    fields: Fields = {
        name: union(getattr(memory, name), items) for name, items in (own | {"examples": examples}).items()
    }
    for name in VALUES if move.is_most else ():
        if getattr(memory, name) == DEFAULTS[name] and getattr(donor, name) != given.get(
            name, DEFAULTS[name]
        ):
            fields[name] = getattr(donor, name)
    return replace(memory, **fields)


def re_anchored(before: Memory, after: Memory, moved_away: set[str]) -> Memory:
    """Point each example at its rule as that is worded now, and drop those whose rule went elsewhere."""
    if before.content == after.content or not any(one.passage for one in after.examples):
        return after
    old, new = passages.split(before.content), passages.split(after.content)
    added = [passage for passage in new if passage.key not in {one.key for one in old}]
    examples = []
    for example in after.examples:
        was = (
            example.passage
            and not passages.find(new, example.passage)
            and passages.find(old, example.passage)
        )
        if was and wording(was.text) in moved_away:
            continue
        now = was and counterpart(was.text, added, wordings(before.content))
        examples.append(example._replace(passage=opening(now.text)) if now else example)
    return replace(after, examples=union(examples))


def carry_over(db: Database, before: Memory | None, after: Memory, arrivals: Sequence[Move]) -> None:
    """Give a memory that was just written the hidden passages and the feedback that go with its text."""
    for move in arrivals:
        if move.is_most:
            origins.copy_feedback(db, move.donor.memory.id, after.id)
    changed = [before] if before and before.content != after.content else []
    for earlier in [*changed, *(move.donor.memory for move in arrivals)]:
        for one in hidden.passages_of(db, earlier.id):
            old, new = wordings(earlier.content), passages.split(after.content)
            now = next((passage for passage in new if wording(passage.text) == wording(one.text)), None)
            if now is None and wording(one.text) in old:
                now = counterpart(
                    one.text, [passage for passage in new if wording(passage.text) not in old], old
                )
            if now:
                hidden.hide(db, after.id, one._replace(key=now.key, text=now.text))


def _is_for(example: Example, memory: Memory, rules: set[str]) -> bool:
    found = example.passage and passages.find(passages.split(memory.content), example.passage)
    return bool(found and wording(found.text) in rules)
