"""The four stages. Each finds its own best few dozen among the memories that may be recalled."""

import re
from collections.abc import Callable, Mapping

from memora_cli.recall.action import anchors_in, matches
from memora_cli.recall.query import Query
from memora_cli.recall.result import Hit, Hits
from memora_cli.recall.scoring.comparing import Comparer
from memora_cli.recall.scoring.wording import Wording
from memora_cli.store import feedback, vectors, words
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.text.tokens import is_identifier

Stage = Callable[[Comparer, Filter, int], Hits]

LIMIT, EPISODE_LIMIT, ACTION_LIMIT = 30, 14, 10
_MOST_ANCHORED = 200
_MOST_JUDGED = 5

_URI = re.compile(r"[\w-]+://\S+")
_CLOSING = ".,;:!?)]}>\"'`，。；：！？）」』”"


def exact(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """Find the memories whose URI, term or identifier is in the prompt, or whose cues the action meets."""
    db, query = comparer.db, comparer.query
    found: list[tuple[str, Hit]] = []
    for memory_id, uri in words.with_uris(db, _possible_uris(db, query), filter):
        found.append((memory_id, Hit(1.0, "uri", (uri,))))
    for window in query.windows:
        phrase = window.analysis.phrase
        for memory_id, name, label in words.terms_within(db, phrase, filter, limit):
            found.append((memory_id, Hit(0.98 if name == phrase else 0.84, "term", (label,))))
    if action := query.action:
        anchored = comparer.memories(words.anchored(db, anchors_in(action), filter, _MOST_ANCHORED))
        for memory_id, memory in anchored.items():
            if cues := tuple(matches(memory, action)):
                found.append((memory_id, Hit(0.9, "cue", cues)))
        limit += len(found)
    identifiers = {token: spelling for token, spelling in query.words.items() if is_identifier(token)}
    holders = words.search(db, identifiers, filter, limit)
    indexed = comparer.words(holders)
    for memory_id in (holder for holder in holders if holder in indexed):
        cues = tuple(identifiers[token] for token in identifiers if token in indexed[memory_id].words)
        found.append((memory_id, Hit(0.78, "name", cues)))
    return _best(found, limit)


def glossary(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """Find the memories with a term that means what the prompt means."""
    db, query = comparer.db, comparer.query
    near = [key for key, _ in vectors.nearest(db, query.centred, filter, limit, terms=True)]
    terms = {key: meaning.term for key, meaning in comparer.meanings(near).items() if meaning.term}
    return {key: Hit(terms[key].cosine, "term", passage=terms[key].text) for key in near if key in terms}


def semantic(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """Find the memories with a gist, passage, question or example that means what the prompt means."""
    db, query = comparer.db, comparer.query
    found = vectors.nearest(db, query.centred, filter, limit)
    found += vectors.nearest(db, query.centred, filter, limit // 2, examples=True)
    if query.period:
        in_period = filter._replace(happened=(query.period.start, query.period.end))
        found += vectors.nearest(db, query.centred, in_period, limit)
    near = {memory_id for memory_id, _ in found}
    best = sorted(((meaning.best, key) for key, meaning in comparer.meanings(near).items()), reverse=True)
    return {key: Hit(view.cosine, view.kind, passage=view.text) for view, key in best}


def lexical(comparer: Comparer, filter: Filter, limit: int) -> Hits:
    """Find the memories that share words with the prompt, scored by how much of it they hold."""
    db, query = comparer.db, comparer.query
    tokens = [*query.words, *query.grams]
    by_views = words.search(db, tokens, filter, limit // 3, views=True)
    indexed = comparer.words([*words.search(db, tokens, filter, limit), *by_views])
    wording = Wording(query, list(indexed.values()))
    hits = {}
    for memory_id, text in indexed.items():
        shared = wording.overlap(text)
        view = "text" if shared.tokens or shared.coverage else "example"
        hits[memory_id] = Hit(shared.coverage, view, wording.cues(shared))
    return hits


def judged(comparer: Comparer, filter: Filter, found: Mapping[str, Hits]) -> dict[str, Hits]:
    """Add to the semantic stage's findings the memories that feedback asked for on the nearest queries."""
    wanted = feedback.wanted_near(comparer.db, comparer.query.key, filter, _MOST_JUDGED)
    stage = "semantic" if "semantic" in found else "lexical"
    hits = found.get(stage, {})
    new = {key: Hit(similarity, "feedback") for key, similarity in wanted.items() if key not in hits}
    return {stage: hits | new} if new else {}


def _possible_uris(db: Database, query: Query) -> set[str]:
    """Return the URIs in the prompt, and those whose path the whole prompt could be."""
    uris = {uri for window in query.windows for uri in _URI.findall(window.text)}
    uris |= {uri.rstrip(_CLOSING) for uri in uris}
    if len(path := query.prompt.split()) == 1:
        uris |= {f"{domain}://{path[0]}" for domain in words.domains(db)}
    return uris


def _best(found: list[tuple[str, Hit]], limit: int) -> Hits:
    """Keep each memory's best hit, with the cues of all."""
    best: Hits = {}
    for memory_id, hit in sorted(found, key=lambda pair: -pair[1].score):
        kept = best.setdefault(memory_id, hit)
        best[memory_id] = kept._replace(cues=tuple(dict.fromkeys(kept.cues + hit.cues)))
    return dict(list(best.items())[:limit])
