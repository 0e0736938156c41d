"""Checking how memories are written. Each rule gives its findings, and each finding has its fix."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from memora_cli.diagnosis import overlap
from memora_cli.diagnosis.named_files import WorkingTree, missing_files, unmatched_globs
from memora_cli.errors import InputError
from memora_cli.memories.enrichment import cues
from memora_cli.memory import Memory, MemoryType, Scope, Status, utc_now
from memora_cli.repository import repository_root
from memora_cli.store import hidden, memories, origins, usage
from memora_cli.store.filters import Filter
from memora_cli.store.memories import name_of
from memora_cli.text.commands import command
from memora_cli.text.dates import MONTHS
from memora_cli.text.safe import one_line
from memora_cli.text.tokens import has_han
from memora_cli.text.uris import made_uri
from memora_cli.workspace import Workspace

_YEAR = r"20\d\d"
_MONTH = r"(?:0[1-9]|1[0-2])"
_DAY = r"(?:0[1-9]|[12]\d|3[01])"
_NAMED = rf"(?:{'|'.join(MONTHS)}|q[1-4])"
_DATE = re.compile(
    rf"""(?<![a-z\d])(?:
        {_YEAR}[-_./]{_MONTH}(?:[-_./]{_DAY})? | {_YEAR}{_MONTH}{_DAY} | {_YEAR}[-_./]\d\d?[-_./]\d\d?
        | \d\d?[-_.]\d\d?[-_.]{_YEAR} | {_YEAR}[-_]?{_NAMED} | {_NAMED}[-_]?(?:\d\d?[-_])?{_YEAR}
        | (?<![^/]){_YEAR}(?![^/]) | today | yesterday | (?:this|last)[-_]week
    )(?![a-z\d]) | {_YEAR}年(?:\d\d?月)? | \d\d?月\d\d?[日号] | 今天 | 昨天 | 本周 | 上周""",
    re.IGNORECASE | re.VERBOSE,
)
_VAGUE_WORDS = """
data doc docs draft general important info item items memo memory misc miscellaneous my new note notes old
other others random stuff temp test thing things tmp todo untitled various
笔记 备忘 杂项 杂记 其他 其它 临时 记录 信息 东西 未命名 待办 重要 一些
"""
_VAGUE = re.compile(rf"(?:{'|'.join(_VAGUE_WORDS.split())}|[-_.\d])+", re.IGNORECASE)
_LONGEST_VAGUE = 24
_EITHER_OR = re.compile(r"(?<![\w-])or(?![\w-])|或|以及", re.IGNORECASE)
_MOST_AT_PRIORITY = {0: 5, 1: 15}
_SHOWN_OFTEN = 5
_STALE_DAYS = 30
_PROMPTS_SAMPLED = 200
_MENDED_BY_ENRICH = ("no-trigger", "no-terms")
_UP_TO_THE_FILE = ("several-topics", "dated-path", "vague-path", "either-or-trigger")
"""A rule file decides its memories' URIs and extent, and their passages are found one by one anyway."""


@dataclass(frozen=True)
class Finding:
    """One flaw of one memory, with its fix."""

    rule: str
    id: str
    uri: str
    problem: str
    fix: str
    command: str
    """Words in capitals stand for what only the author can write."""
    needs: str = "person"
    """`person`; `enrich` where that mends it; `nothing` where an imported file or `enrich` left it so."""


class Findings(NamedTuple):
    """How many memories were checked, and what was found."""

    checked: int
    findings: list[Finding]


class Subject(NamedTuple):
    """What a rule is given."""

    workspace: Workspace
    checked: Sequence[Memory]
    active: Sequence[Memory]
    """Every memory that can be recalled, for the rules that compare."""
    now: datetime


class Flaw(NamedTuple):
    """What a rule yields."""

    memory: Memory
    text: str
    remedy: tuple[str, ...]
    """A command's name and flags, without the memory's URI."""


class Rule(NamedTuple):
    find: Callable[[Subject], Iterable[Flaw]]
    fix: str


def lint(
    workspace: Workspace, checked: Sequence[Memory], rules: Sequence[str], ignore: Sequence[str]
) -> Findings:
    """Run the named rules, or all of them, over some memories, and return the findings by rule."""
    for name in (*rules, *ignore):
        if name not in RULES:
            raise InputError(f"there is no rule {name!r}. The rules are {', '.join(RULES)}.")
    db, now = workspace.db, utc_now()
    active = list(memories.matching(db, Filter(statuses=(Status.ACTIVE,), valid_at=now), order="uri"))
    subject = Subject(workspace, checked, active, now)
    wanted = [name for name in RULES if name in (rules or RULES) and name not in ignore]
    if not rules and "one-language" in wanted and not _is_bilingual(subject):
        wanted.remove("one-language")
    imported = origins.from_rule_files(db)
    unenriched = {memory.id for memory in cues.lacking(db, checked)}
    findings = []
    for name in wanted:
        for memory, problem, (verb, *flags) in RULES[name].find(subject):
            needs = "nothing" if name in _UP_TO_THE_FILE and memory.id in imported else "person"
            if name in _MENDED_BY_ENRICH:
                needs = "enrich" if memory.id in unenriched else "nothing"
            remedy = command(verb, name_of(db, memory.id, memory.uri), *flags)
            findings.append(Finding(name, memory.id, memory.uri, problem, RULES[name].fix, remedy, needs))
    return Findings(len(subject.checked), findings)


def _is_bilingual(subject: Subject) -> bool:
    """Where everything is written and asked in one language, terms in the other would be no help."""
    recent = usage.recalls(subject.workspace.db, usage.LogFilter(), _PROMPTS_SAMPLED)
    texts = [text for memory in subject.active for text in (memory.content, *memory.terms)]
    texts += [recall.prompt for recall in recent if recall.prompt]
    return len({has_han(text) for text in texts}) == 2


def _several_topics(subject: Subject) -> Iterator[Flaw]:
    for memory, first, second in overlap.unrelated_sentences(subject.workspace, subject.checked):
        problem = f'"{one_line(first, 50)}" and "{one_line(second, 50)}" seem unrelated'
        yield Flaw(memory, problem, ("update", "--content", "ONE_TOPIC"))


def _near_duplicates(subject: Subject) -> Iterator[Flaw]:
    for older, newer in overlap.near_duplicates(subject.workspace, subject.checked, subject.active):
        yield Flaw(older, f"{newer.uri} says nearly the same", ("archive",))


def _dated_path(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        # A made URI only repeats the start of the content, and its digest can look like a date.
        if (date := _DATE.search(memory.uri.partition("://")[2])) and memory.uri != made_uri(memory):
            yield Flaw(memory, f"the path holds a date: {date.group()}", ("update", "--uri", "NEW_URI"))


def _vague_path(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        name = memory.uri.rstrip("/").rpartition("/")[2]
        if len(name) <= _LONGEST_VAGUE and _VAGUE.fullmatch(name) and not _DATE.search(memory.uri):
            yield Flaw(memory, f'"{name}" could be anything', ("update", "--uri", "NEW_URI"))


def _no_trigger(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        if not memory.trigger:
            yield Flaw(memory, "it has no trigger", ("update", "--trigger", "SITUATION"))


def _either_or_trigger(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        if memory.trigger and _EITHER_OR.search(memory.trigger):
            problem = f'the trigger names several situations: "{one_line(memory.trigger, 100)}"'
            yield Flaw(memory, problem, ("update", "--trigger", "SITUATION"))


def _no_terms(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        if not memory.terms:
            yield Flaw(memory, "it has no terms", ("update", "--add-term", "TERM"))


def _one_language(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        if len(scripts := set(map(has_han, memory.terms))) == 1:
            lacking = "English" if True in scripts else "Chinese"
            yield Flaw(memory, f"it has no {lacking} term", ("update", "--add-term", "TERM"))


def _inflated_priority(subject: Subject) -> Iterator[Flaw]:
    """Yield the newest memories where a scope has too many at one priority."""
    peers: dict[tuple[Scope, int], list[Memory]] = defaultdict(list)
    for memory in sorted(subject.active, key=lambda memory: memory.created_at or subject.now):
        if memory.priority in _MOST_AT_PRIORITY:
            peers[memory.scope, memory.priority].append(memory)
    excess = {
        memory.id for (_, level), found in peers.items() for memory in found[_MOST_AT_PRIORITY[level] :]
    }
    for memory in subject.checked:
        if memory.id in excess:
            number, most = len(peers[memory.scope, memory.priority]), _MOST_AT_PRIORITY[memory.priority]
            problem = f"{number} memories have priority {memory.priority}, which is for at most {most}"
            yield Flaw(memory, problem, ("update", "--priority", "2"))


def _never_used(subject: Subject) -> Iterator[Flaw]:
    """Count only channels that report use, and since the memory's last change, so that a fix clears it."""
    db = subject.workspace.db
    ignored = usage.ignored_since_edited(db, usage.channels_to_judge_by_use(db))
    for memory in subject.checked:
        if (times := ignored.get(memory.id, 0)) >= _SHOWN_OFTEN:
            problem = f"it was shown {times:,} times and never used"
            yield Flaw(memory, problem, ("update", "--trigger", "SITUATION"))


def _stale_progress(subject: Subject) -> Iterator[Flaw]:
    for memory in subject.checked:
        days = (subject.now - (memory.updated_at or subject.now)).days
        if memory.type is MemoryType.TASK_PROGRESS and days >= _STALE_DAYS:
            yield Flaw(memory, f"this task progress has not changed for {days:,} days", ("archive",))


def _missing_file(subject: Subject) -> Iterator[Flaw]:
    """Check global memories and those of the current repository, the only one whose files are at hand."""
    workspace = subject.workspace
    if (root := repository_root(workspace.folder)) is None:
        return
    project, repository = workspace.scope().project, WorkingTree(root)
    here = [memory for memory in subject.checked if memory.project in (None, project)]
    hidden_keys = hidden.passage_keys(workspace.db, [memory.id for memory in here])
    for memory in here:
        is_its_own = memory.project is not None
        if paths := missing_files(repository, memory, hidden_keys.get(memory.id, ()), is_its_own=is_its_own):
            problem = f"the repository has no {', '.join(paths)}"
            yield Flaw(memory, problem, ("update", "--content", "NEW_TEXT"))
        if is_its_own and (globs := unmatched_globs(repository, memory)):
            flags = [word for glob in globs for word in ("--remove-path", glob)]
            yield Flaw(memory, f"no file matches its path {', '.join(globs)}", ("update", *flags))


RULES = {
    "several-topics": Rule(_several_topics, "Keep one topic here, and add each other as its own memory."),
    "dated-path": Rule(_dated_path, "Name the concept, and put the date in --event-at."),
    "vague-path": Rule(_vague_path, "Name the one concept that the memory is about."),
    "no-trigger": Rule(_no_trigger, "Name the one future situation that calls for the memory."),
    "either-or-trigger": Rule(_either_or_trigger, "Keep one situation. If both matter, split the memory."),
    "no-terms": Rule(_no_terms, "Add the words that people type for it."),
    "one-language": Rule(_one_language, "Add the words that people type in the other language."),
    "inflated-priority": Rule(_inflated_priority, "Keep 0 for identity and 1 for hard constraints."),
    "near-duplicate": Rule(_near_duplicates, "Move what only the older says to the newer; archive it."),
    "never-used": Rule(_never_used, "Narrow its trigger and terms, or archive it."),
    "stale-progress": Rule(_stale_progress, "Archive it if the task is over, or else update it."),
    "missing-file": Rule(_missing_file, "Name the file as it is called today, or archive the memory."),
}
