"""Comparing texts that are not stored: by meaning, or by their words where there is no embedder."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain

from memora_cli.errors import ModelError
from memora_cli.recall.calibration import cosine, similarity
from memora_cli.text.sentences import sentences
from memora_cli.workspace import Workspace

Similarity = Callable[[str, str], float]
"""Compares two of the texts that it was made for: 0 if they are unrelated, and 1 if they are the same."""

SUPPORTED = 0.35
"""From this similarity on, a sentence of the evidence bears a statement out."""

_MOST_SENTENCES, _SENTENCE_CHARS = 12, 300
_DATE = r"\d{4}(?:-\d\d){1,2}|(?:\d{4} ?年 ?)?\d\d? ?月(?: ?\d\d? ?[日号])?|(?<!\d)(?:19|20)\d\d(?!\d)"


def by_meaning(workspace: Workspace, texts: Iterable[str]) -> Similarity:
    """Embed the texts, and return a function that compares two of them. Without an embedder, use words."""
    unique = list(dict.fromkeys(texts))
    try:
        vectors = dict(zip(unique, workspace.models.embed(unique), strict=True))
    except ModelError:
        return by_words(workspace, unique)
    return lambda one, other: similarity(workspace, cosine(vectors[one], vectors[other]))


def by_words(workspace: Workspace, texts: Iterable[str]) -> Similarity:
    """Return a function that gives the share of words which two of the texts have in common."""
    unique = list(dict.fromkeys(texts))
    words = {text: set(one.words) for text, one in zip(unique, workspace.models.analyse(unique), strict=True)}
    return lambda one, other: (
        len(words[one] & words[other]) / (math.sqrt(len(words[one]) * len(words[other])) or 1)
    )


def unsupported(workspace: Workspace, texts: Sequence[str], evidence: Sequence[str]) -> str | None:
    """Return the first number or sentence that the evidence lacks. Dates are worked out, so they pass."""
    given = set(_numbers(" ".join(evidence)))
    invented = (number for number in _numbers(re.sub(_DATE, " ", " ".join(texts))) if number not in given)
    return next(invented, None) or _first_unlike(workspace, short_sentences(texts), short_sentences(evidence))


def short_sentences(texts: Iterable[str]) -> list[str]:
    """Split texts into sentences, cutting those that are too long to compare."""
    return [one.strip() for text in texts for one in sentences(text, _SENTENCE_CHARS) if one.strip()]


def _numbers(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)*", re.sub(r"(?<=\d),(?=\d{3})", "", text))


def _first_unlike(workspace: Workspace, statements: Sequence[str], evidence: Sequence[str]) -> str | None:
    shared_words = by_words(workspace, [*statements, *evidence])
    closest = {}
    for statement in statements:
        near = sorted(evidence, key=partial(shared_words, statement), reverse=True)[:_MOST_SENTENCES]
        closest[statement] = [*near, " ".join(near)]
    alike = by_meaning(workspace, chain(closest, *closest.values()))
    lacking = (one for one, near in closest.items() if all(alike(one, text) < SUPPORTED for text in near))
    return next(lacking, None)
