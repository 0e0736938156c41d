"""The four stages. Each finds its own best few dozen among the memories that may be recalled."""

import re
from collections.abc import Callable

from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.recall.scoring.comparing import Comparer
from memora_cli.recall.scoring.wording import overlaps
from memora_cli.store import nearest, words
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.text.tokens import is_identifier

Stage = Callable[[Comparer, Filter, int], Hits]

LIMIT = 30

_URI = re.compile(r"[\w-]+://\S+")
_CLOSING = ".,;:!?)]}>\"'`，。；：！？）」』”"


def exact(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """The prompt holds a memory's URI, one of its terms, or an identifier from its text."""
    db, query = comparer.db, comparer.query
    found: list[tuple[str, Hit]] = []
    for memory_id, uri in words.with_uris(db, _possible_uris(db, query), filter):
        found.append((memory_id, Hit(1.0, "uri", (uri,))))
    for window in query.windows:
        phrase = window.analysis.phrase
        for memory_id, name, label in words.terms_within(db, phrase, filter, limit):
            found.append((memory_id, Hit(0.98 if name == phrase else 0.84, "term", (label,))))
    identifiers = {token: spelling for token, spelling in query.words.items() if is_identifier(token)}
    holders = words.search(db, words.frequencies(db, identifiers), filter, limit)
    indexed = comparer.words(holders)
    for memory_id in (holder for holder in holders if holder in indexed):
        cues = tuple(identifiers[token] for token in identifiers if token in indexed[memory_id].words)
        found.append((memory_id, Hit(0.78, "name", cues)))
    return _best(found, limit)


def glossary(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """A memory's term means what the prompt means."""
    db, query = comparer.db, comparer.query
    near = [one.memory_id for one in nearest.nearest(db, query.centred, filter, limit, terms=True)]
    terms = {key: meaning.term for key, meaning in comparer.meanings(near).items() if meaning.term}
    return {key: Hit(terms[key].cosine, "term", passage=terms[key].text) for key in near if key in terms}


def semantic(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """A memory's gist, question or chunk means what the prompt means."""
    db, query = comparer.db, comparer.query
    filters = (
        [filter._replace(happened=(query.period.start, query.period.end)), filter]
        if query.period
        else [filter]
    )
    near = {one.memory_id for within in filters for one in nearest.nearest(db, query.centred, within, limit)}
    best = sorted(((meaning.best, key) for key, meaning in comparer.meanings(near).items()), reverse=True)
    return {key: Hit(view.cosine, view.kind, passage=view.text) for view, key in best}


def lexical(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """A memory shares words with the prompt. Its score here is the share of the prompt that it holds."""
    db, query = comparer.db, comparer.query
    found = words.search(db, words.frequencies(db, [*query.words, *query.grams]), filter, limit)
    shared = overlaps(query, comparer.words(found), found)
    return {key: Hit(shared[key].coverage, "text", shared[key].cues) for key in found if key in shared}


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
