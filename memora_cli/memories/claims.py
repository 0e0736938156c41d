"""Telling a repetition from a contradiction.

An embedder cannot: to ours, "pnpm, not npm" and "npm, not pnpm" are the same text. So similarity only
says that two texts have one subject, and their wording says what the newer does to the older.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from memora_cli.workspace import Workspace

SAME_SUBJECT = 0.6
NEARLY_THE_SAME = 0.8

_ONE_STATEMENT = 20
"""In more words than this, a "not" or a "now" is as likely to be about something else."""

_CLAUSE_END = r"[,;!?，；。！？\n]|\.(?!\w)|\bbut\b|而是|但是"
_DENIAL = (
    r"\b(?:no longer|not|no|never|cannot|without|avoid|stop(?:ped)?|instead of|rather than|\w+n['’]t)\b"
    r"|而不是|不再|不要|不能|不许|不准|不得|禁止|避免|没有|(?<![分特区识级类个告性])别|不(?![过同错少仅断])"
)
_QUALIFIER = r"\b(?:before|after|off|only|until|over|under|up|down|all|some|most|more)\b"
"""Stop words to a search, which still turn a statement into another."""
_CHANGE = (
    r"\b(?:no longer|any ?more|now|instead|(?:switch|mov|migrat|chang)(?:ed|ing)|replac(?:ed|es))\b"
    r"|改[为成用到]|换[成用为到]|迁移?[到至]|不再|现在|以后|今后"
)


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
    halves = [half for text in texts for half in _affirmed_and_denied(text)]
    words = [analysis.words for analysis in workspace.models.analyse(halves)]
    return [
        Claim(
            affirmed + denied,
            set(affirmed),
            set(denied),
            set(re.findall(_QUALIFIER, text.lower())),
            bool(re.search(_CHANGE, text.lower())),
        )
        for text, affirmed, denied in zip(texts, words[::2], words[1::2], strict=True)
    ]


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
    if (
        turns_around(new, old)
        or one_word_differs
        or (not added | dropped and new.qualifiers != old.qualifiers)
    ):
        return Stance.CONTRADICTS
    return None


def _affirmed_and_denied(text: str) -> tuple[str, str]:
    """Split a text into what it affirms and what it denies. A denial reaches to the end of its clause."""
    clauses = [re.split(_DENIAL, clause, flags=re.IGNORECASE) for clause in re.split(_CLAUSE_END, text)]
    return " ".join(parts[0] for parts in clauses), " ".join(part for parts in clauses for part in parts[1:])


def _says_all_of(whole: Claim, part: Claim) -> bool:
    unbroken = f" {' '.join(part.words)} " in f" {' '.join(whole.words)} "
    same_sense = part.affirmed <= whole.affirmed and part.denied <= whole.denied
    return unbroken and same_sense and part.qualifiers == whole.qualifiers


def turns_around(new: Claim, old: Claim) -> bool:
    """Tell whether one text affirms a word that the other denies."""
    return any(
        (one.affirmed - one.denied) & (other.denied - other.affirmed)
        for one, other in ((new, old), (old, new))
    )
