"""Turning stretches of past sessions into finds: by an LLM, or by what was corrected repeatedly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import InputError, ProviderError
from memora_cli.fields import clean_fields
from memora_cli.history.tool_use import command_start
from memora_cli.learning import reflection, rules, stretches
from memora_cli.learning.drafts import draft_find, title_of
from memora_cli.learning.stretches import Stretch, action_of
from memora_cli.memories.claims import claims_of
from memora_cli.memories.layout import Layout
from memora_cli.memories.similarity import by_meaning, by_words, unsupported
from memora_cli.memory import Memory, MemoryType, Scope
from memora_cli.models.replies import Entry, entries_in, field, numbers_in
from memora_cli.store.conversations import Conversation, Message, Role
from memora_cli.store.incidents import IncidentKind
from memora_cli.store.review_queue import Find, FindAction
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import dump_json, one_line
from memora_cli.text.tokens import has_han
from memora_cli.workspace import Workspace

BY_LLM = "a model drew it from past sessions"
REPEATED = "it came up repeatedly, but no model has judged it"

_MOST_GROUPED = 1500
_TIMES_IN_ONE_SESSION = 3
_MOST_CUES = {"examples": 8, "commands": 4, "paths": 4}
_KNOWN_CHARS = 300
_ACTION_CHARS, _EXAMPLE_CHARS = 200, 120


class Lesson(NamedTuple):
    """A find with the stretches that it rests on."""

    find: Find
    evidence: Sequence[Stretch]


@cache
def instructions() -> str:
    return Path(__file__).with_suffix(".md").read_text(encoding="utf-8")


def described(stretch: Stretch, number: int = 99) -> dict[str, Any]:
    """Return a stretch as the LLM gets it."""
    told: dict[str, Any] = {"id": number, "date": stretch.at and f"{stretch.at:%Y-%m-%d}"}
    incident = stretch.incident
    if incident and incident.kind is IncidentKind.FIX:
        failed, worked = (one_line(one, 2 * _ACTION_CHARS) for one in (incident.command, incident.fix))
        return told | {"failed": failed, "error": one_line(incident.error), "worked": worked}
    told["agent_said"] = stretch.before
    if incident:
        name = "refused" if incident.kind is IncidentKind.REFUSAL else "interrupted"
        told[name] = one_line(str(incident), _ACTION_CHARS)
    return {name: value for name, value in told.items() if value} | {"user": stretch.said}


def tokens_of(value: object) -> int:
    """Return about the most tokens that a value takes as an item of a JSON list."""
    return estimate_tokens(dump_json(value)) + 2


def question(batch: Sequence[Stretch], known: Sequence[Memory], room: int) -> dict[str, Any]:
    """Return the data of one request. `known` is in order of importance, and gets `room` tokens."""
    listed = []
    for memory in known:
        item = {"id": memory.id, "content": one_line(memory.content, _KNOWN_CHARS)}
        if tokens_of(item) <= room:
            listed.append(item)
            room -= tokens_of(item)
    return {"known": listed, "stretches": [described(one, number) for number, one in enumerate(batch, 1)]}


def in_reply(
    workspace: Workspace, reply: str, batch: Sequence[Stretch], known: Sequence[Memory], layout: Layout
) -> Iterator[Lesson]:
    """Yield the lessons in the LLM's reply. Raise ProviderError unless it is a list of memories."""
    scope = workspace.scope()
    for entry in entries_in(reply, "memories", *reflection.TELLTALES):
        fields = reflection.fields_of(entry) | _cues(entry, layout)
        action, target = reflection.action_of(entry, known)
        numbers = numbers_in(field(entry, "stretches", "stretch_ids", "evidence", *reflection.CITATIONS))
        cited = [one for number, one in enumerate(batch, 1) if number in numbers]
        if action is FindAction.NOTHING:
            if target and cited:
                yield Lesson(Find(target, (), action, target), cited)
            continue
        if not fields.get("content"):
            raise ProviderError("a memory in the LLM's answer had no text.")
        cited = cited or [_closest(workspace, fields["content"], batch)]
        evidence = [text for one in cited for text in (one.said, one.before, str(one.incident or "")) if text]
        missing = unsupported(
            workspace, [fields["content"]], [*evidence, target.content] if target else evidence
        )
        doubt = f'its evidence doesn\'t say "{one_line(missing, 80)}"' if missing else BY_LLM
        find = _drafted(scope, fields, cited)._replace(doubt=doubt)
        yield Lesson(find._replace(action=action, target=target) if target else find, cited)


def without_llm(workspace: Workspace, found: Sequence[Stretch], layout: Layout) -> Iterator[Lesson]:
    """Yield what was corrected or fixed repeatedly, and what the user stated as a rule."""
    worded = [one for one in found if " " in one.lesson or has_han(one.lesson)][:_MOST_GROUPED]
    scope, alike = workspace.scope(), by_meaning(workspace, [one.lesson for one in worded])
    for group in stretches.grouped(workspace, worded, alike):
        is_repeated = _is_repeated(group)
        if is_repeated or group[0].kind == "rule":
            find = _drafted(scope, _own_fields(workspace, group, layout), group)
            yield Lesson(find._replace(doubt=REPEATED if is_repeated else rules.DOUBT), group)


def as_message(stretch: Stretch) -> Message:
    return Message(Role.USER, stretch.said or stretch.lesson, at=stretch.at, number=stretch.place.number)


def _is_repeated(group: Sequence[Stretch]) -> bool:
    """A refusal that is not worded as a correction counts only where it met the same action again."""
    if group[0].kind == "refusal":
        group = [one for one in group if action_of(one) and action_of(one) == action_of(group[0])]
    corrections = sum(one.kind == "correction" for one in group)
    return stretches.sessions_of(group) > 1 or corrections >= _TIMES_IN_ONE_SESSION


def _drafted(scope: Scope, fields: dict[str, Any], evidence: Sequence[Stretch]) -> Find:
    """Build a find in the conversation of its first stretch."""
    name = evidence[0].place.conversation
    own = [one for one in evidence if one.place.conversation == name]
    find = draft_find(Conversation(name, *scope), fields, list(map(as_message, own)))
    return find._replace(messages=tuple(sorted({one.place.number for one in own if not one.place.fix})))


def _closest(workspace: Workspace, content: str, batch: Sequence[Stretch]) -> Stretch:
    texts = {one: one.said or one.lesson for one in batch}
    alike = by_words(workspace, [content, *texts.values()])
    return max(batch, key=lambda one: alike(content, texts[one]))


def _cues(entry: Entry, layout: Layout) -> dict[str, Any]:
    """Return an entry's valid cues. A guard is never among them, since only a person sets one."""
    cues: dict[str, Any] = {}
    for name, most in _MOST_CUES.items():
        with suppress(InputError):
            cues[name] = clean_fields({name: field(entry, name)})[name][:most]
    return cues | {"paths": layout.usable_globs(cues.get("paths", ()))}


def _own_fields(workspace: Workspace, group: Sequence[Stretch], layout: Layout) -> dict[str, Any]:
    """Return the fields of a find in the words of its first stretch, with cues from what led to each."""
    first = group[0]
    stated = next(rules.statements(first.said), None)
    kind = MemoryType.FACT if first.place.fix else stated[0] if stated else MemoryType.PREFERENCE
    fields = rules.fields_of(kind, first.lesson)
    stopped = [
        one.incident for one in group if one.incident and one.incident.kind != IncidentKind.INTERRUPTION
    ]
    commands = Counter(filter(None, (command_start(one.command) for one in stopped)))
    files = Counter(one.file for one in stopped if one.file)
    lesson = first.lesson.lower()
    cues = {
        "examples": _examples(workspace, group, [first.lesson, *commands]),
        "commands": [one for one, times in commands.items() if times > 1 or one.split()[0] in lesson],
        "paths": layout.usable_globs(
            one for one, times in files.items() if times > 1 or Path(one).name.lower() in lesson
        ),
    }
    if first.place.fix:
        fields |= {
            "title": title_of(f"How to run {next(iter(commands), 'it')}"),
            "terms": [],
            "trigger": None,
        }
    return fields | {name: values[: _MOST_CUES[name]] for name, values in cues.items()}


def _examples(workspace: Workspace, group: Sequence[Stretch], texts: Sequence[str]) -> list[str]:
    """Return the short prompts that led to these stretches and share a word with the texts or each other."""
    prompts = list(dict.fromkeys(one.prompt for one in group if 0 < len(one.prompt) <= _EXAMPLE_CHARS))
    subject, *asked = map(stretches.subject_words, claims_of(workspace, [" ".join(texts), *prompts]))
    times = Counter(word for words in (subject, *asked) for word in words)
    return [
        prompt
        for prompt, words in zip(prompts, asked, strict=True)
        if len(words) > 1 and "://" not in prompt and any(times[word] > 1 for word in words)
    ]
