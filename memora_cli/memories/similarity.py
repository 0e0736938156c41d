"""Comparing texts that are not stored: how alike they are, and whether one repeats or contradicts another.

To an embedder, "pnpm, not npm" and "npm, not pnpm" are the same text. So similarity only says that two
texts have one subject, and their wording says what the newer does to the older.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import NamedTuple

from memora_cli.errors import ModelError
from memora_cli.recall.calibration import cosine, similarity
from memora_cli.text.claims import affirmed_and_denied, numbers, qualifiers
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse
from memora_cli.workspace import Workspace

Similarity = Callable[[str, str], float]
"""Compares two of the texts that it was made for: 0 if they are unrelated, and 1 if they are the same."""

SUPPORTED = 0.35
"""From this similarity on, a sentence of the evidence bears a statement out."""

_MOST_SENTENCES, _SENTENCE_CHARS = 12, 300
_DATE = r"\d{4}(?:-\d\d){1,2}|(?:\d{4} ?年 ?)?\d\d? ?月(?: ?\d\d? ?[日号])?|(?<!\d)(?:19|20)\d\d(?!\d)"

SAME_SUBJECT = 0.6
NEARLY_THE_SAME = 0.8

_ONE_STATEMENT = 20
"""In more words than this, a "not" or a "now" is as likely to be about something else."""

_CHANGE = (
    r"\b(?:no longer|any ?more|now|instead|(?:switch|mov|migrat|chang)(?:ed|ing)|replac(?:ed|es))\b"
    r"|改[为成用到]|换[成用为到]|迁移?[到至]|不再|现在|以后|今后"
)


def by_meaning(workspace: Workspace, texts: Iterable[str]) -> Similarity:
    """Embed the texts, and return a function that compares two of them. Without an embedder, use words."""
    unique = list(dict.fromkeys(texts))
    try:
        vectors = dict(zip(unique, workspace.models.embed(unique), strict=True))
    except ModelError:
        return by_words(workspace, unique)
    return lambda text, other: similarity(workspace, cosine(vectors[text], vectors[other]))


def by_words(workspace: Workspace, texts: Iterable[str]) -> Similarity:
    """Return a function that gives the share of words which two of the texts have in common."""
    words = {text: set(analyse(text).words) for text in texts}

    def share(text: str, other: str) -> float:
        return len(words[text] & words[other]) / (math.sqrt(len(words[text]) * len(words[other])) or 1)

    return share


def unsupported(workspace: Workspace, texts: Sequence[str], evidence: Sequence[str]) -> str | None:
    """Return the first number or sentence that the evidence lacks. Dates are worked out, so they pass."""
    given = set(numbers(" ".join(evidence)))
    for number in numbers(re.sub(_DATE, " ", " ".join(texts))):
        if number not in given:
            return number
    statements, grounds = short_sentences(texts), short_sentences(evidence)
    shared_words = by_words(workspace, [*statements, *grounds])
    closest = {}
    for statement in statements:
        near = sorted(grounds, key=partial(shared_words, statement), reverse=True)[:_MOST_SENTENCES]
        closest[statement] = [*near, " ".join(near)]
    alike = by_meaning(workspace, chain(closest, *closest.values()))
    for statement, near in closest.items():
        if all(alike(statement, text) < SUPPORTED for text in near):
            return statement
    return None


def short_sentences(texts: Iterable[str]) -> list[str]:
    """Split texts into sentences, cutting those that are too long to compare."""
    return [part.strip() for text in texts for part in sentences(text, _SENTENCE_CHARS) if part.strip()]


class Stance(Enum):
    REPEATS = auto()
    EXTENDS = auto()
    REPLACES = auto()
    CONTRADICTS = auto()


class Claim(NamedTuple):
    words: list[str]
    affirmed: set[str]
    denied: set[str]
    qualifiers: set[str]
    tells_of_change: bool


def claims_of(workspace: Workspace, texts: Sequence[str]) -> list[Claim]:
    claims = []
    for text in texts:
        affirmed, denied = (analyse(half).words for half in affirmed_and_denied(text))
        tells_of_change = bool(re.search(_CHANGE, text.lower()))
        claims.append(Claim(affirmed + denied, set(affirmed), set(denied), qualifiers(text), tells_of_change))
    return claims


def stance(new: Claim, old: Claim, similarity: float) -> Stance | None:
    """Return what the newer text does to the older, or None if their wording doesn't show it."""
    if not (new.words and old.words):
        return None
    if _says_all_of(old, new):
        return Stance.REPEATS
    if _says_all_of(new, old) and not new.tells_of_change:
        return Stance.EXTENDS if similarity >= SAME_SUBJECT else None
    if max(len(new.words), len(old.words)) > _ONE_STATEMENT:
        return None
    added, dropped = set(new.words) - set(old.words), set(old.words) - set(new.words)
    kept = 1 - len(dropped) / len(set(old.words))
    if similarity < (SAME_SUBJECT if kept >= 0.6 else NEARLY_THE_SAME):
        return None
    if new.tells_of_change:
        return Stance.REPLACES
    one_word_differs = len(added) == len(dropped) == 1 and similarity >= NEARLY_THE_SAME
    only_qualifiers_differ = not added and not dropped and new.qualifiers != old.qualifiers
    if _turns_around(new, old) or one_word_differs or only_qualifiers_differ:
        return Stance.CONTRADICTS
    return None


def _says_all_of(whole: Claim, part: Claim) -> bool:
    unbroken = f" {' '.join(part.words)} " in f" {' '.join(whole.words)} "
    same_sense = part.affirmed <= whole.affirmed and part.denied <= whole.denied
    return unbroken and same_sense and part.qualifiers == whole.qualifiers


def _turns_around(new: Claim, old: Claim) -> bool:
    """Tell whether one text affirms a word that the other denies."""
    newly_affirmed = (new.affirmed - new.denied) & (old.denied - old.affirmed)
    newly_denied = (new.denied - new.affirmed) & (old.affirmed - old.denied)
    return bool(newly_affirmed or newly_denied)
