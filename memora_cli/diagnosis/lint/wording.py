"""Rules about a memory's path, trigger and terms."""

import re
from collections.abc import Iterator

from memora_cli.diagnosis.lint.subject import Problem, Subject
from memora_cli.text.dates import MONTHS
from memora_cli.text.safe import one_line
from memora_cli.text.tokens import has_han
from memora_cli.text.uris import made_uri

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


def dated_path(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        # A made URI only repeats the start of the content, and its digest can look like a date.
        if (date := _DATE.search(memory.uri.partition("://")[2])) and memory.uri != made_uri(memory):
            yield Problem(memory, f"the path holds a date: {date.group()}", ("update", "--uri", "NEW_URI"))


def vague_path(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        name = memory.uri.rstrip("/").rpartition("/")[2]
        if len(name) <= _LONGEST_VAGUE and _VAGUE.fullmatch(name) and not _DATE.search(memory.uri):
            yield Problem(memory, f'"{name}" could be anything', ("update", "--uri", "NEW_URI"))


def no_trigger(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        if not memory.trigger:
            yield Problem(memory, "it has no trigger", ("update", "--trigger", "SITUATION"))


def either_or_trigger(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        if memory.trigger and _EITHER_OR.search(memory.trigger):
            problem = f'the trigger names several situations: "{one_line(memory.trigger, 100)}"'
            yield Problem(memory, problem, ("update", "--trigger", "SITUATION"))


def no_terms(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        if not memory.terms:
            yield Problem(memory, "it has no terms", ("update", "--add-term", "TERM"))


def one_language(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        if len(scripts := set(map(has_han, memory.terms))) == 1:
            lacking = "English" if True in scripts else "Chinese"
            yield Problem(memory, f"it has no {lacking} term", ("update", "--add-term", "TERM"))
