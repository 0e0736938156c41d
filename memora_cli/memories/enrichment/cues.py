"""Which parts of a memory lack examples, and how a model's cues join those that a person wrote.

A part is a passage, or the whole of a short memory. It is named by a digest of its words, so an edit
makes a new part. What a model wrote is kept on record, and nothing else is ever replaced.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.memory import Example, Memory, union
from memora_cli.store import enrichments, versions
from memora_cli.store.database import Database
from memora_cli.store.enrichments import LISTS, Cues
from memora_cli.text import passages
from memora_cli.text.passages import Passage

_ENOUGH_EXAMPLES = 3
_MOST_ITEMS = 8
_NAMING_CHARS = 40


class Need(NamedTuple):
    memory: Memory
    parts: list[Passage]
    """Those that lack examples. With none, the memory only has examples of removed parts to drop."""
    has_examples: bool = False
    """Whether it only wants a trigger and the rest. Its first part then stands for the whole."""


def parts_of(memory: Memory) -> dict[str, Passage]:
    return {passage.key: passage for passage in passages.split(memory.content)}


def needs(db: Database, memories: Sequence[Memory], *, redo: bool = False) -> list[Need]:
    """Return what there is to do for each memory, leaving out those that are up to date."""
    written, found = enrichments.written(db, (memory.id for memory in memories)), []
    for memory in memories:
        parts, record = parts_of(memory), written.get(memory.id, Cues())
        done = set() if redo else _done(db, memory, parts, record)
        lacking = [part for key, part in parts.items() if key not in done]
        stale = _texts({key: texts for key, texts in record.examples.items() if key not in parts})
        if not lacking and not memory.trigger and memory.id not in written:
            found.append(Need(memory, list(parts.values())[:1], has_examples=True))
        elif lacking or any(example.text in stale for example in memory.examples):
            found.append(Need(memory, lacking))
    return found


def lacking(db: Database, memories: Sequence[Memory]) -> list[Memory]:
    """Return those of some memories that `enrich` would send to the model."""
    return [need.memory for need in needs(db, memories) if need.parts]


def folders_in(paths: Sequence[str]) -> list[str]:
    """Return the folders that some paths take in whole, as a nested rule file's `web/**` does."""
    return [glob.removesuffix("**") for glob in paths if glob.endswith("/**")]


def merged(memory: Memory, record: Cues, new: Cues) -> tuple[Memory, Cues]:
    """Return the memory with a model's new cues in place of its outdated ones, and the new record."""
    parts = parts_of(memory)
    fresh = {key: texts for key, texts in new.examples.items() if key in parts}  # it may have changed since
    kept = {key: texts for key, texts in record.examples.items() if key in parts and key not in fresh}
    outdated = _texts(record.examples) - _texts(kept)
    examples = [example for example in memory.examples if example.text not in outdated]
    by_others = {example.text for example in examples} - _texts(kept)
    for key in fresh:
        fresh[key] = [text for text in fresh[key] if text not in by_others]
        words = _naming_words(parts[key], list(parts.values())) if len(parts) > 1 and fresh[key] else None
        examples += (Example(text, words) for text in fresh[key])
    if _texts(record.examples).isdisjoint(example.text for example in memory.examples):
        record = _after_rollback(memory, record)
    record = replace(record, examples=kept | fresh)
    values: dict[str, Any] = {"examples": union(examples)}
    if not fresh:
        return replace(memory, **values), record
    is_whole_answer = not any(kept.values())
    for name in _open_lists(memory):
        held, earlier = getattr(memory, name), getattr(record, name)
        by_people = [item for item in held if item not in earlier]
        removed = [item for item in earlier if item not in held]
        staying = [] if is_whole_answer else [item for item in held if item in earlier]
        if (offered := _allowed_beside(by_people, name, getattr(new, name))) is not None:
            by_model = [item for item in union(staying, offered) if item not in removed][:_MOST_ITEMS]
            values[name] = union(by_people, by_model)
            setattr(record, name, [*by_model, *removed])
    if new.trigger and memory.trigger == record.trigger and (is_whole_answer or not memory.trigger):
        values["trigger"] = record.trigger = new.trigger
    return replace(memory, **values), record


def without(memory: Memory, record: Cues) -> Memory:
    """Return the memory without anything that a model wrote."""
    texts = _texts(record.examples)
    values: dict[str, Any] = {}
    values["examples"] = tuple(example for example in memory.examples if example.text not in texts)
    for name in _open_lists(memory):
        values[name] = tuple(item for item in getattr(memory, name) if item not in getattr(record, name))
    if memory.trigger == record.trigger:
        values["trigger"] = None
    return replace(memory, **values)


def _open_lists(memory: Memory) -> tuple[str, ...]:
    """Return the lists that a model may change. What a guard stops is a person's choice."""
    return ("terms",) if memory.guard else LISTS


def _allowed_beside(by_people: Sequence[str], name: str, offered: Sequence[str]) -> Sequence[str] | None:
    """Return the model's items that may join a list, or None if what people wrote keeps it out.

    A whole folder leaves room for the paths within it, which say where the rule matters and widen nothing.
    """
    if not by_people:
        return offered
    folders = tuple(folders_in(by_people))
    if name != "paths" or len(folders) < len(by_people):
        return None
    return [glob for glob in offered if glob.lstrip("/").startswith(folders) and glob not in by_people]


def _done(db: Database, memory: Memory, parts: Mapping[str, Passage], record: Cues) -> set[str]:
    """Return the keys of the parts that need no examples: a model has seen to them, or someone else has."""
    held, by_model = {example.text for example in memory.examples}, _texts(record.examples)
    done = {key for key, texts in record.examples.items() if not texts or held.intersection(texts)}
    given = [example for example in memory.examples if example.text not in by_model]
    if len(given) < _ENOUGH_EXAMPLES or done >= parts.keys():
        return done
    listed = list(parts.values())
    named = (passages.find(listed, words) for words in {example.passage for example in given} if words)
    covered = {part.key for part in named if part}
    general = sum(not example.passage for example in given)
    if parts.keys() - covered and (general >= _ENOUGH_EXAMPLES or 2 * len(covered) >= len(parts)):
        # Whoever wrote these saw the whole memory, and left out the rest on purpose.
        states = (version.memory for version in versions.history(db, memory.id))
        seen = next((state for state in states if set(given) <= set(state.examples)), memory)
        covered |= parts.keys() if len(parts) == 1 else parts_of(seen).keys()
    return done | covered


def _after_rollback(memory: Memory, record: Cues) -> Cues:
    """Forget the cues that are gone. A rollback singled out none of them, so they may be written again."""
    left = Cues(trigger=record.trigger if record.trigger == memory.trigger else None)
    for name in LISTS:
        setattr(left, name, [item for item in getattr(record, name) if item in getattr(memory, name)])
    return left


def _naming_words(part: Passage, parts: Sequence[Passage]) -> str:
    """Return as much of a passage's start as tells it from the others."""
    text, choices = " ".join(part.text.split()), []
    for length in (_NAMING_CHARS, 4 * _NAMING_CHARS):
        space = text.find(" ", length, length + 20)
        choices.append(text[: space if space > 0 else length])
    choices += [text, " ".join([*part.lead, text])]
    return next((words for words in choices if passages.find(parts, words) == part), text).strip()


def _texts(examples: Mapping[str, Sequence[str]]) -> set[str]:
    return {text for texts in examples.values() for text in texts}
