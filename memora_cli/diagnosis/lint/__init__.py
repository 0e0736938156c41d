"""Checking how memories are written. Each rule gives its findings, and each finding has its fix."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from memora_cli.diagnosis.lint import content, upkeep, wording
from memora_cli.diagnosis.lint.subject import Problem, Subject
from memora_cli.errors import InputError
from memora_cli.memory import Memory, Status, utc_now
from memora_cli.store import memories, usage
from memora_cli.store.filters import Filter
from memora_cli.store.memories import name_of
from memora_cli.text.commands import command
from memora_cli.text.tokens import has_han
from memora_cli.workspace import Workspace

_PROMPTS_SAMPLED = 200


class Rule(NamedTuple):
    find: Callable[[Subject], Iterable[Problem]]
    fix: str


class Finding(NamedTuple):
    rule: str
    id: str
    uri: str
    problem: str
    fix: str
    command: str
    """Words in capitals stand for what only the author can write."""


class Findings(NamedTuple):
    checked: int
    findings: list[Finding]


RULES = {
    "several-topics": Rule(
        content.several_topics, "Keep one topic here, and add each other as its own memory."
    ),
    "dated-path": Rule(wording.dated_path, "Name the concept, and put the date in --event-at."),
    "vague-path": Rule(wording.vague_path, "Name the one concept that the memory is about."),
    "no-trigger": Rule(wording.no_trigger, "Name the one future situation that calls for the memory."),
    "either-or-trigger": Rule(
        wording.either_or_trigger, "Keep one situation. If both matter, split the memory."
    ),
    "no-terms": Rule(wording.no_terms, "Add the words that people type for it."),
    "one-language": Rule(wording.one_language, "Add the words that people type in the other language."),
    "inflated-priority": Rule(upkeep.inflated_priority, "Keep 0 for identity and 1 for hard constraints."),
    "near-duplicate": Rule(
        content.near_duplicates, "Move what only the older says to the newer; archive it."
    ),
    "never-used": Rule(upkeep.never_used, "Narrow its trigger and terms, or archive it."),
    "stale-progress": Rule(upkeep.stale_progress, "Archive it if the task is over, or else update it."),
}


def lint(
    workspace: Workspace, checked: Sequence[Memory], rules: Sequence[str], ignore: Sequence[str]
) -> Findings:
    """No `rules` means all of them."""
    for name in (*rules, *ignore):
        if name not in RULES:
            raise InputError(f"there is no rule {name!r}. The rules are {', '.join(RULES)}.")
    db, now = workspace.db, utc_now()
    active = list(memories.matching(db, Filter(statuses=(Status.ACTIVE,), valid_at=now), order="uri"))
    subject = Subject(workspace, checked, active, now)
    wanted = [name for name in RULES if name in (rules or RULES) and name not in ignore]
    if not rules and "one-language" in wanted and not _bilingual(subject):
        wanted.remove("one-language")
    findings = [
        Finding(
            name,
            memory.id,
            memory.uri,
            problem,
            RULES[name].fix,
            command(verb, name_of(db, memory.id, memory.uri), *flags),
        )
        for name in wanted
        for memory, problem, (verb, *flags) in RULES[name].find(subject)
    ]
    return Findings(len(subject.checked), findings)


def _bilingual(subject: Subject) -> bool:
    """Where everything is written and asked in one language, terms in the other would be no help."""
    recent = usage.past(subject.workspace.db, usage.LogFilter(), _PROMPTS_SAMPLED)
    texts = [text for memory in subject.active for text in (memory.content, *memory.terms)]
    texts += [one.prompt for one in recent if one.prompt]
    return len({has_han(text) for text in texts}) == 2
