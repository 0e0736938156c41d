"""Checking that the messages say what the LLM claims they do."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import chain

from memora_cli.extraction.similarity import gauge, word_gauge
from memora_cli.store.conversations import Message, Role
from memora_cli.store.review_queue import Action, Find
from memora_cli.text.safe import one_line
from memora_cli.text.sentences import sentences
from memora_cli.workspace import Workspace

_SUPPORTED = 0.35
_FEWEST_WORDS = 2
_MOST_PASSAGES, _PASSAGE_CHARS = 12, 300
_DATE = r"\d{4}(?:-\d\d){1,2}|(?:\d{4} ?年 ?)?\d\d? ?月(?: ?\d\d? ?[日号])?|(?<!\d)(?:19|20)\d\d(?!\d)"


def checked(workspace: Workspace, find: Find, messages: Sequence[Message]) -> Find:
    """The find, with a doubt if it states nothing or the messages that it cites don't bear it out."""
    if find.action is Action.NOTHING:
        return find
    if _states_nothing(workspace, find.memory.content):
        return find._replace(doubt="it is a question or a pleasantry, not a statement")
    cited = [message for message in messages if message.number in find.messages]
    if not any(message.role is Role.USER for message in cited):
        return find._replace(doubt="it rests on nothing that a user said")
    evidence = [message.content for message in cited]
    if find.target:
        evidence += [find.target.content, *find.target.facts]
    missing = unsupported(workspace, [find.memory.content, *find.memory.facts], evidence)
    return find._replace(doubt=f'its messages don\'t say "{one_line(missing, 80)}"') if missing else find


def sources(workspace: Workspace, messages: Sequence[Message], texts: Sequence[str]) -> list[Message]:
    """For a find that cites nothing: the user's message that is closest to each statement, if it is close."""
    said_in = {
        passage: message
        for message in messages
        if message.role is Role.USER
        for passage in _passages([message.content])
    }
    statements = _statements(texts)
    alike = gauge(workspace, [*statements, *said_in])
    closest = [max(((alike(one, said), said) for said in said_in), default=(0, "")) for one in statements]
    numbers = {said_in[said].number for similarity, said in closest if similarity >= _SUPPORTED}
    return [message for message in messages if message.number in numbers]


def unsupported(workspace: Workspace, texts: Sequence[str], evidence: Sequence[str]) -> str | None:
    """The first number or sentence that the evidence lacks. Dates don't count, as they are worked out."""
    given = set(_numbers(" ".join(evidence)))
    invented = (number for number in _numbers(re.sub(_DATE, " ", " ".join(texts))) if number not in given)
    return next(invented, None) or _unlike(workspace, _statements(texts), evidence)


def _states_nothing(workspace: Workspace, text: str) -> bool:
    """A weak model copies a greeting or a question, which its message then bears out perfectly."""
    stated = " ".join(one for one in sentences(text) if not one.rstrip().endswith(("?", "？")))
    return len(workspace.models.analyse([stated])[0].words) < _FEWEST_WORDS


def _statements(texts: Sequence[str]) -> list[str]:
    return [one.strip() for text in texts for one in sentences(text)]


def _passages(texts: Sequence[str]) -> list[str]:
    return [one.strip() for text in texts for one in sentences(text, _PASSAGE_CHARS) if one.strip()]


def _numbers(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)*", re.sub(r"(?<=\d),(?=\d{3})", "", text))


def _unlike(workspace: Workspace, statements: Sequence[str], evidence: Sequence[str]) -> str | None:
    passages = _passages(evidence)
    by_words = word_gauge(workspace, [*statements, *passages])
    closest = {}
    for statement in statements:
        near = sorted(passages, key=partial(by_words, statement), reverse=True)[:_MOST_PASSAGES]
        closest[statement] = [*near, " ".join(near)]
    alike = gauge(workspace, chain(closest, *closest.values()))
    lacking = (one for one, near in closest.items() if all(alike(one, text) < _SUPPORTED for text in near))
    return next(lacking, None)
