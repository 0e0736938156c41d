"""What a find rests on, and whether that is enough for it to become active with no review."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import combinations
from typing import Any, NamedTuple

from memora_cli.learning.pasted import surely_typed
from memora_cli.memories.similarity import by_meaning, by_words, short_sentences, unsupported
from memora_cli.store import conversations
from memora_cli.store.conversations import Message, Role
from memora_cli.store.database import Database
from memora_cli.store.finds import HABIT, Find, FindAction
from memora_cli.text.safe import one_line
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse
from memora_cli.workspace import Workspace

NOT_TYPED = "it rests on nothing that a user said in their own words"
ONE_FAILURE = "the failure was seen in only one session"
QUOTE_GAP = " … "
"""It stands between two quotes from one message."""

_FEWEST_WORDS = 2
_BEARS_ON = 0.3
"""From this similarity on, the user's words are about a lesson."""
_SAME_ERROR = 0.3
_LIST_MARK = r"(?:^|(?<=[\s:;：；。]))[(（]?[1-9][)）、]|(?m:^|(?<=[.:;] ))[1-9]\. "
"""The numbers of a list's items are the model's own, and state nothing."""


class Evidence(NamedTuple):
    """A message that a find rests on. A failed command with its fix has the role `tool`."""

    role: Role
    content: str
    speaker: str | None
    at: datetime | None
    tool_calls: tuple[Mapping[str, Any], ...]
    tool_call_id: str | None
    number: int
    conversation: str
    action: str | None
    """The command or file at which the user refused or interrupted the agent."""
    quote: str | None
    """The words of it that a model cited."""


def evidence_of(db: Database, find: Find) -> list[Evidence]:
    """Return the stored messages and fixes that a find rests on."""
    found = []
    for place, quote in find.evidence.items():
        name = place.conversation
        incidents = {
            (incident.number, incident.fix): incident for incident in conversations.incidents(db, name)
        }
        incident = incidents.get((place.number, place.fix))
        message, action = conversations.message(db, name, place.number), None
        if incident and incident.fix:
            message = Message(Role.TOOL, str(incident), at=incident.at, number=place.number)
        elif incident:
            action = str(incident) or None
        if message:
            found.append(Evidence(*message, conversation=name, action=action, quote=quote or None))
    return found


def grounded(workspace: Workspace, find: Find) -> Find:
    """Return a model's find with any doubt about it. A habit loses a doubtful reason, and needn't wait."""
    doubt = doubt_about(workspace, find)
    if doubt and HABIT in find.memory.tags and find.memory.facts:
        bare = find._replace(memory=replace(find.memory, facts=()))
        if not doubt_about(workspace, bare):
            return bare
    return find._replace(doubt=doubt)


def doubt_about(workspace: Workspace, find: Find) -> str | None:
    """Return why a model's find must wait for a person, or None if its evidence is enough."""
    if find.action is FindAction.NOTHING:
        return None
    memory, evidence = find.memory, evidence_of(workspace.db, find)
    if _states_nothing(memory.content):
        return "it is a question or a pleasantry, not a statement"
    said = [source for source in evidence if source.role is Role.USER]
    failures = [source for source in evidence if source.role is Role.TOOL]
    typed = [surely_typed(source.content) for source in said]
    is_recurring = _recurs(workspace, failures)
    if not (any(typed) or is_recurring):
        return ONE_FAILURE if failures else NOT_TYPED

    # The agent's words and a command may supply the details of what the user asked for. A paste may not.
    stopped = [source.action for source in said if source.action]
    support = [*typed, *stopped, *(source.content for source in evidence if source.role is not Role.USER)]
    if find.target:
        support += [find.target.content, *find.target.facts]
    stated = [re.sub(_LIST_MARK, "", text) for text in (memory.content, *memory.facts)]
    if missing := unsupported(workspace, stated, support):
        return f'its evidence doesn\'t say "{one_line(missing, 80)}"'
    if not (is_recurring or _bears_on(workspace, memory.content, _own_words(said))):
        return ONE_FAILURE if failures else NOT_TYPED
    return "extraction.review_all is on" if workspace.settings.extraction.review_all else None


def letters(text: str) -> str:
    """Return a text as quotes are compared: without case, spaces and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def _own_words(said: Sequence[Evidence]) -> list[str]:
    """Return the typed sentences that the quotes come from, or all typed ones where nothing is quoted."""
    is_quoted = any(source.quote for source in said)
    own = []
    for source in said:
        quotes = [letters(quote) for quote in (source.quote or "").split(QUOTE_GAP) if letters(quote)]
        for sentence in short_sentences([surely_typed(source.content)]):
            plain = letters(sentence)
            if plain and (not is_quoted or any(plain in quote or quote in plain for quote in quotes)):
                own.append(sentence)
    return own


def _bears_on(workspace: Workspace, lesson: str, own_words: Sequence[str]) -> bool:
    if not own_words:
        return False
    statements, words = [lesson, *short_sentences([lesson])], [" ".join(own_words), *own_words]
    alike = by_meaning(workspace, [*statements, *words])
    return any(alike(statement, said) >= _BEARS_ON for statement in statements for said in words)


def _recurs(workspace: Workspace, failures: Sequence[Evidence]) -> bool:
    """Tell whether two sessions had much the same failure."""
    if len({failure.conversation for failure in failures}) < 2:
        return False
    alike = by_words(workspace, [failure.content for failure in failures])
    return any(
        first.conversation != second.conversation and alike(first.content, second.content) >= _SAME_ERROR
        for first, second in combinations(failures, 2)
    )


def _states_nothing(text: str) -> bool:
    """Detect a copied greeting or question, which its message would bear out perfectly."""
    stated = " ".join(sentence for sentence in sentences(text) if not sentence.rstrip().endswith(("?", "？")))
    return len(analyse(stated).words) < _FEWEST_WORDS
