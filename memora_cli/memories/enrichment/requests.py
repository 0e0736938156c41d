"""Putting memories to the model in batches, and reading the cues in its answer."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memora_cli.errors import InputError, ProviderError
from memora_cli.fields import clean_fields
from memora_cli.memories.enrichment.cues import Need, folders_in, parts_of
from memora_cli.memories.layout import Layout
from memora_cli.memory import Scope
from memora_cli.models.replies import Entry, chat, entries_in, field, numbers_in
from memora_cli.store import enrichments, memories
from memora_cli.store.database import Database
from memora_cli.store.enrichments import Cues
from memora_cli.store.filters import Filter
from memora_cli.text.passages import Passage
from memora_cli.text.safe import encodable, one_line
from memora_cli.text.secrets import redact
from memora_cli.text.tokens import han_share

Batch = list[Need]
"""What one request asks about. A long memory may be spread over several."""

_CHARS_PER_PART = 400
"""A full batch so has 30 parts. At 80 tokens each, their answers fit the 4,096 that many endpoints allow."""
_SHORT_WEIGHT = 3
_PART_CHARS = 3000
_CONTEXT_CHARS = 400
_MOST_EXAMPLES = 12
_CUE_CHARS = 300
_LANGUAGE_SAMPLE = 200
_EVERYDAY = frozenset(
    "git gh npm pnpm yarn npx uv go cargo python python3 node bash sh cd ls cat echo grep rg find sed".split()  # noqa: SIM905
)
"""Programs that an agent runs all the time, so that one alone says nothing."""


def batches(needs: Sequence[Need], room: int) -> list[Batch]:
    """Group the parts that lack examples into requests, each about one project or about none.

    A request has `room` for so many characters. Only a memory that overfills one is divided.
    """
    by_project: dict[str | None, list[Batch]] = {}
    for need in needs:
        found = by_project.setdefault(need.memory.project, [])
        for piece in _pieces(need, room):
            if found and _fits([*found[-1], piece], room):
                found[-1].append(piece)
            else:
                found.append([piece])
    return [batch for found in by_project.values() for batch in found]


def halves(batch: Batch) -> list[Batch]:
    """Return a batch as two smaller ones, or none if it cannot be divided."""
    if middle := len(batch) // 2:
        return [batch[:middle], batch[middle:]]
    memory, parts, _ = batch[0]
    if middle := len(parts) // 2:
        return [[Need(memory, parts[:middle])], [Need(memory, parts[middle:])]]
    return []


def languages(db: Database, project: str | None, project_here: str | None) -> list[str]:
    """Return Chinese and English where a project's memories or latest prompts are in both, else nothing.

    A project's cues may go to its team, so neither other projects nor global memories count for it.
    Global memories take the languages of what is seen and asked here.
    """
    own = Filter(owner=Scope(project=project)) if project else Filter(asker=Scope(project=project_here))
    texts = [memory.content[:500] for memory in memories.matching(db, own, limit=_LANGUAGE_SAMPLE)]
    prompts = enrichments.latest_prompts(db, project or project_here, _LANGUAGE_SAMPLE)
    chinese_shares = []
    for sample in filter(None, [texts, prompts]):
        chinese_shares.append(sum(han_share(text) > 0.1 for text in sample) / len(sample))
    has_chinese = any(share >= 0.1 for share in chinese_shares)
    has_english = any(share <= 0.9 for share in chinese_shares)
    return ["Chinese", "English"] if has_chinese and has_english else []


def messages(batch: Batch, layout: Layout, written_in: Sequence[str], room: int) -> list[dict[str, str]]:
    """Build the request for a batch. Memories go by their place in it, and passages by theirs in a memory."""
    mentioned = layout.mentioned("\n".join(part.text for need in batch for part in need.parts))
    project = {"languages": written_in, **layout.describe(room // 5), "files_mentioned": mentioned}
    described = [{"id": number} | _described(need) for number, need in enumerate(batch, 1)]
    instructions = Path(__file__).with_name("instructions.md").read_text("utf-8").strip()
    return chat(instructions, {"project": _filled(project), "memories": described})


def answers(reply: str, batch: Batch, layout: Layout) -> dict[str, Cues]:
    """Return the usable cues by memory id. A reply that is not the list asked for has none."""
    found, entries = {}, []
    with suppress(ProviderError):
        entries = entries_in(reply, "memories", "id", "examples", "questions", "passages")
    for entry in entries:
        number = next(iter(numbers_in(field(entry, "id"))), 1 if len(batch) == 1 else 0)
        if 1 <= number <= len(batch) and (examples := _examples(entry, batch[number - 1])):
            found[batch[number - 1].memory.id] = Cues(
                examples,
                layout.usable_globs(_valid("paths", field(entry, "paths"))),
                [start for start in _valid("commands", field(entry, "commands")) if start not in _EVERYDAY],
                _valid("terms", field(entry, "terms")),
                next(iter(_valid("terms", field(entry, "trigger"))), None),
            )
    return found


def _pieces(need: Need, room: int) -> Iterator[Need]:
    parts: list[Passage] = []
    for part in need.parts:
        if parts and not _fits([Need(need.memory, [*parts, part])], room):
            yield Need(need.memory, parts)
            parts = []
        parts.append(part)
    if parts:
        yield need._replace(parts=parts)


def _fits(batch: Batch, room: int) -> bool:
    weight = sum(max(len(need.parts), _SHORT_WEIGHT) for need in batch)
    chars = sum(min(len(part.text), _PART_CHARS) for need in batch for part in need.parts)
    return weight <= room // _CHARS_PER_PART and chars <= room


def _described(need: Need) -> dict[str, Any]:
    memory, total = need.memory, len(parts_of(need.memory))
    about: dict[str, Any] = {"title": memory.title, "trigger": memory.trigger}
    about |= {"global": memory.project is None, "folders": folders_in(memory.paths)}
    if total == 1 or need.has_examples:
        return _filled(about | {"has_examples": need.has_examples, "text": _cut(memory.content, _PART_CHARS)})
    opening = _cut(memory.content, _CONTEXT_CHARS) if len(need.parts) < total else None
    listed, under = {}, ""
    for number, part in enumerate(need.parts, 1):
        place = " > ".join(filter(None, [part.heading, *part.lead]))
        label = f"[{_cut(place, _CONTEXT_CHARS) or 'top'}] " if place != under else ""
        listed[str(number)], under = label + _cut(part.text, _PART_CHARS), place
    return _filled(about | {"begins": opening, "passages": listed})


def _cut(text: str, limit: int) -> str:
    """Redact first, since half of a secret, or one escaped for JSON, might not be recognised."""
    return redact(text[: 2 * limit]).text[:limit]


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _examples(entry: Entry, need: Need) -> dict[str, list[str]]:
    """Return the examples by the key of their part. If most parts are answered, the rest need none."""
    if need.has_examples:
        return {need.parts[0].key: []}
    numbered = field(entry, "passages")
    if isinstance(numbered, list):
        numbered = {_number_of(item) or place: item for place, item in enumerate(numbered, 1)}
    if not isinstance(numbered, dict):
        given = field(entry, "examples", "questions") or entry.get("examples")
        numbered = {1: given} if len(need.parts) == 1 else {}
    found = {}
    for name, value in numbered.items():
        given = value.get("examples") if isinstance(value, dict) else value
        number = next(iter(numbers_in(name)), 0)
        if 1 <= number <= len(need.parts) and ((texts := _valid("terms", given)) or given == []):
            found[need.parts[number - 1].key] = texts[:_MOST_EXAMPLES]
    is_thorough = 2 * len(found) > len(need.parts)
    return {part.key: found.get(part.key, []) for part in need.parts} if is_thorough else found


def _number_of(item: object) -> Any:
    return field(item, "id", "number", "passage") if isinstance(item, dict) else None


def _valid(name: str, given: object) -> list[str]:
    """Return the texts in a value that a memory's field would take, on one line and without secrets."""
    found: list[str] = []
    for item in given if isinstance(given, list) else [given]:
        text = item.get("text") if isinstance(item, dict) else item
        if isinstance(text, str) and len(text) <= _CUE_CHARS and text.strip(" .…"):
            with suppress(InputError):
                found += clean_fields({name: [redact(one_line(encodable(text))).text]})[name]
    return list(dict.fromkeys(found))
