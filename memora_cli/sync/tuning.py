"""Carrying what people added to a memory along with its rules, when those move or are reworded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from memora_cli.fields import DEFAULTS
from memora_cli.memories.hiding import opening
from memora_cli.memories.writer import Fields
from memora_cli.memory import Example, Memory, Status, union
from memora_cli.store import hidden, origins
from memora_cli.store.database import Database
from memora_cli.sync.matching import Entry, Known, Pairs, counterpart, is_piece_of, wording, wordings
from memora_cli.sync.merging import mended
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
    is_piece: bool = False
    """The donor was a section of what is one lesson now, so a correction of its text goes along too."""


def moves(entries: Sequence[Entry], known: Sequence[Known], pairs: Pairs) -> dict[Entry, list[Move]]:
    """Return, for each entry, the rules that came to it from other memories of the same working tree."""
    new_texts = {old: entry.text for entry, old in pairs.items()}
    lost, changed = defaultdict(list), defaultdict(list)
    for old in known:
        if old.holding and old.text != new_texts.get(old):
            changed[old.path].append(old)
            for words in wordings(old.text) - wordings(new_texts.get(old, "")):
                lost[words].append(old)
    found: dict[Entry, list[Move]] = defaultdict(list)
    for entry in entries:
        before = pairs[entry].text if entry in pairs else ""
        if not lost or entry.text == before:
            continue
        gained = defaultdict(set)
        for words in sorted(wordings(entry.text) - wordings(before)):
            for donor in lost.get(words, ()):
                gained[donor].add(words)
        for old in changed[entry.path] if entry.uri.startswith("lesson://") else ():
            if is_piece_of(old, entry) and not old.is_retired:
                gained.pop(old, None)
                found[entry].append(Move(old, wordings(old.text), is_piece=True))
        for donor, rules in gained.items():
            smaller = min(sum(map(len, wordings(text))) for text in (donor.text, entry.text))
            found[entry].append(Move(donor, rules, is_most=2 * sum(map(len, rules)) >= smaller))
    return found


def inherited(memory: Memory, move: Move) -> Memory:
    """Return a memory with the tuning that comes along with some rules."""
    donor, given = move.donor.memory, move.donor.base.fields
    added = {
        name: [item for item in getattr(donor, name) if item not in given.get(name, ())] for name in LISTS
    }
    examples = [
        example
        for example in added["examples"]
        if _is_for(example, donor, move.rules) or (move.is_most and not example.passage)
    ]
    if not move.is_most:
        added = {
            "terms": [term for term in added["terms"] if any(wording(term) in rule for rule in move.rules)]
        }
    added["examples"] = examples
    fields: Fields = {name: union(getattr(memory, name), items) for name, items in added.items()}
    for name in VALUES:
        is_tuned = getattr(donor, name) != given.get(name, DEFAULTS[name])
        if move.is_most and is_tuned and getattr(memory, name) == DEFAULTS[name]:
            fields[name] = getattr(donor, name)
    if move.is_piece and donor.content != move.donor.text:
        corrected = memory.content.replace(move.donor.text, donor.content)
        fields["content"] = corrected if corrected != memory.content else f"{corrected}\n\n{donor.content}"
    return replace(memory, **fields)


def with_corrections_of(copy: Known, memory: Memory, said: Fields) -> Memory:
    """Return a memory with what a person changed in a copy of it, where the memory is as its file says."""
    if copy.memory.status is Status.SUPPRESSED:
        memory = replace(memory, status=Status.SUPPRESSED)
    if mended(copy.text, said["content"]) != said["content"]:
        return memory  # they corrected another text
    for name in ("content", "title", "status", *VALUES):
        is_corrected = getattr(copy.memory, name) != copy.base.fields.get(name, DEFAULTS.get(name))
        if is_corrected and getattr(memory, name) == said.get(name, DEFAULTS.get(name)):
            memory = replace(memory, **{name: getattr(copy.memory, name)})
    return memory


def re_anchored(before: Memory, after: Memory, moved_away: set[str]) -> Memory:
    """Point each example at its rule as that is worded now, and drop those whose rule went elsewhere."""
    if before.content == after.content or not any(example.passage for example in after.examples):
        return after
    old, new = passages.split(before.content), passages.split(after.content)
    old_keys = {passage.key for passage in old}
    added = [passage for passage in new if passage.key not in old_keys]
    examples = []
    for example in after.examples:
        is_lost = example.passage and not passages.find(new, example.passage)
        if is_lost and (was := passages.find(old, example.passage or "")):
            if wording(was.text) in moved_away:
                continue
            if now := counterpart(mended(was.text, after.content), added, wordings(before.content)):
                example = example._replace(passage=opening(now.text))
        examples.append(example)
    return replace(after, examples=union(examples))


def carry_over(db: Database, before: Memory | None, after: Memory, arrivals: Sequence[Move]) -> None:
    """Give a memory that was just written the hidden passages and the feedback that go with its text."""
    for move in arrivals:
        if move.is_most:
            origins.copy_feedback(db, move.donor.memory.id, after.id)
    changed = [before] if before and before.content != after.content else []
    for earlier in [*changed, *(move.donor.memory for move in arrivals)]:
        for concealed in hidden.passages_of(db, earlier.id):
            text = mended(concealed.text, after.content)
            old, new = wordings(mended(earlier.content, after.content)), passages.split(after.content)
            now = next((passage for passage in new if wording(passage.text) == wording(text)), None)
            if now is None and wording(text) in old:
                now = counterpart(text, [passage for passage in new if wording(passage.text) not in old], old)
            if now:
                hidden.hide(db, after.id, concealed._replace(key=now.key, text=now.text))


def _is_for(example: Example, memory: Memory, rules: set[str]) -> bool:
    found = example.passage and passages.find(passages.split(memory.content), example.passage)
    return bool(found and wording(found.text) in rules)
