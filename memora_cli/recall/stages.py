"""The four stages. Each finds its own best few dozen among the memories that may be recalled."""

import math
import re
from collections.abc import Callable

from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.store import nearest, words
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.text.tokens import is_identifier

Stage = Callable[[Database, Query, Filter, int], Hits]

LIMIT = 40

_URI = re.compile(r"[\w-]+://\S+")
_CLOSING = ".,;:!?)]}>\"'`，。；：！？）」』”"


def exact(db: Database, query: Query, only: Filter, limit: int = LIMIT) -> Hits:
    """The prompt holds a memory's URI, one of its terms, or an identifier from its text."""
    found: list[tuple[str, Hit]] = []
    for memory_id, uri in words.with_uris(db, _possible_uris(db, query), only):
        found.append((memory_id, Hit(1.0, "uri", (uri,))))
    for window in query.windows:
        phrase = window.analysis.phrase
        for memory_id, name, label in words.terms_within(db, phrase, only, limit):
            found.append((memory_id, Hit(0.98 if name == phrase else 0.84, "term", (label,))))
    identifiers = {token: spelling for token, spelling in query.words.items() if is_identifier(token)}
    for match in words.search(db, identifiers, only, limit):
        cues = tuple(identifiers[token] for token in identifiers if token in match.words)
        found.append((match.memory_id, Hit(0.78, "identifier", cues)))
    return _best(found, limit)


def glossary(db: Database, query: Query, only: Filter, limit: int = LIMIT) -> Hits:
    """A memory's term means what the prompt means."""
    near = [one for vector in query.vectors for one in nearest.nearest(db, vector, only, limit, terms=True)]
    return _best([(one.memory_id, Hit(one.cosine, "term", passage=one.text)) for one in near], limit)


def semantic(db: Database, query: Query, only: Filter, limit: int = LIMIT) -> Hits:
    """A memory's gist, question or chunk means what the prompt means."""
    near = [one for vector in query.vectors for one in nearest.nearest(db, vector, only, limit)]
    return _best([(one.memory_id, Hit(one.cosine, one.kind, passage=one.text)) for one in near], limit)


def lexical(db: Database, query: Query, only: Filter, limit: int = LIMIT) -> Hits:
    """The share of the prompt's words that a memory holds, rare words counting for more."""
    asked = query.words
    total, held_by = words.total(db), words.frequencies(db, asked)
    rarity = {token: math.log(1 + (total + 1) / (held_by.get(token, 0) + 1)) for token in asked}
    pairs = [gram for window in query.windows for gram in window.analysis.grams if len(gram) == 2]
    found = []
    for match in words.search(db, [*asked, *pairs], only, limit):
        held = {*match.words, *match.grams}
        shared = sorted((token for token in asked if token in held), key=lambda token: -rarity[token])
        share = sum(rarity[token] for token in shared) / (sum(rarity.values()) or 1)
        found.append((match.memory_id, Hit(share, "text", tuple(asked[token] for token in shared))))
    return _best(found, limit)


def _possible_uris(db: Database, query: Query) -> set[str]:
    """URIs in the prompt, and those whose path the whole prompt could be."""
    uris = {uri for window in query.windows for uri in _URI.findall(window.text)}
    uris |= {uri.rstrip(_CLOSING) for uri in uris}
    if len(path := query.prompt.split()) == 1:
        uris |= {f"{domain}://{path[0]}" for domain in words.domains(db)}
    return uris


def _best(found: list[tuple[str, Hit]], limit: int) -> Hits:
    """One hit a memory: its best, with the cues of all."""
    best: Hits = {}
    for memory_id, hit in sorted(found, key=lambda pair: -pair[1].score):
        kept = best.setdefault(memory_id, hit)
        best[memory_id] = kept._replace(cues=tuple(dict.fromkeys(kept.cues + hit.cues)))
    return dict(list(best.items())[:limit])
