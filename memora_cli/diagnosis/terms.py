"""Choosing the words of a prompt that would make good terms for a memory."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from memora_cli.errors import ModelError
from memora_cli.memory import Memory
from memora_cli.recall.calibration import cosine
from memora_cli.recall.similarity import similarity
from memora_cli.store import vectors, words
from memora_cli.text.secrets import MARK
from memora_cli.text.tokens import Analysis, has_han, is_identifier
from memora_cli.workspace import Workspace

_WEIGHED = 40
_NARROW_BONUS = 0.1


def terms_from(workspace: Workspace, texts: Sequence[str], memory: Memory, most: int) -> list[str]:
    """Close to the memory's meaning and rare in the store, best first. No two share a word.

    A term brings its memory to every prompt that holds it, so pairs of words and identifiers come first.
    """
    texts = [part for text in texts for part in text.split(MARK)]
    had = {term.casefold() for term in memory.terms}
    found: dict[str, tuple[str, ...]] = {}
    for text, analysis in zip(texts, workspace.models.analyse(texts), strict=True):
        found |= {term: tokens for term, tokens in _phrases(text, analysis) if term.casefold() not in had}
    total = words.total(workspace.db)
    held_by = words.frequencies(workspace.db, (token for tokens in found.values() for token in tokens))
    merit = {
        term: _NARROW_BONUS * (len(tokens) > 1 or is_identifier(tokens[0]))
        - max(0, min(held_by.get(token, 0) for token in tokens) - 1) / total
        for term, tokens in found.items()
    }
    weighed = sorted(merit, key=lambda term: (-merit[term], -len(term)))[:_WEIGHED]
    closeness = _closeness(workspace, weighed, memory)
    chosen: list[str] = []
    for term in sorted(weighed, key=lambda term: -merit[term] - closeness.get(term, 0)):
        if all(set(found[term]).isdisjoint(found[other]) for other in chosen):
            chosen.append(term)
    return chosen[:most]


def _phrases(text: str, analysis: Analysis) -> list[tuple[str, tuple[str, ...]]]:
    """Each word and each pair of neighbours as the text spells it, with its tokens."""
    spelled = [(analysis.spelled.get(token, token), token) for token in analysis.words]
    # The tokeniser also gives the parts of identifiers and of long Chinese words.
    compounds = [word for word, token in spelled if has_han(word) or is_identifier(token)]
    whole = [
        (word, token)
        for word, token in spelled
        if not any(word != compound and word in compound for compound in compounds)
    ]
    phrases: list[tuple[str, tuple[str, ...]]] = [
        (word, (token,)) for word, token in whole if len(word) >= (2 if has_han(word) else 3)
    ]
    for (word, token), (following, its_token) in pairwise(whole):
        match = re.search(f"{re.escape(word)}[ -]?{re.escape(following)}", text)
        if match and min(len(word), len(following)) > 1:  # a lone character is mostly a particle
            phrases.append((match.group(), (token, its_token)))
    return [(term, tokens) for term, tokens in phrases if any(map(str.isalpha, term))]


def _closeness(workspace: Workspace, terms: Sequence[str], memory: Memory) -> dict[str, float]:
    """Empty without an embedder, which leaves the choice to rarity."""
    with suppress(ModelError):
        workspace.embedder()
        if gist := vectors.gists(workspace.db, [memory.id]).get(memory.id):
            embedded = zip(terms, workspace.models.embed(terms, query=True), strict=True)
            return {term: similarity(workspace, cosine(vector, gist)) for term, vector in embedded}
    return {}
