"""What a memory is indexed by."""

import re
from collections.abc import Iterator, Mapping, Sequence

from memora_cli.memory import Memory
from memora_cli.recall.action import anchors_of
from memora_cli.store.index import IndexEntry, Node, View
from memora_cli.text.passages import Passage, find, split
from memora_cli.text.sentences import chunks
from memora_cli.text.tokens import Analysis, han_share
from memora_cli.text.uris import slug

_CHUNK_CHARS = 300
"""Of English. As much is said in a third as many Chinese characters."""
_PASSAGE_CHARS = 450
_LEAD_CHARS = 120
_QUOTED_SHARE = 0.7
_MOST_PASSAGES = 1000
"""A memory with more is a log or a data table. Its passages are indexed in groups."""
_LEAD = re.compile(r"[^\n:：]{1,100}(?=[\n:：])")


def views_of(memory: Memory) -> list[View]:
    """Return the gist, the passages or further chunks, the question that it answers, terms and examples."""
    passages = split(memory.content)
    first, *rest = _chunks("\n".join([memory.content, *_new_facts(memory)]), _CHUNK_CHARS)
    heading = f"{memory.title}\n" if memory.title and memory.title not in first else ""
    views = [View("gist", heading + first)]
    if 1 < len(passages) <= _MOST_PASSAGES:
        views += (view for passage in passages for view in _passage_views(memory, passage))
        rest = _chunks("\n".join(_new_facts(memory)), _CHUNK_CHARS)
    views += (View("chunk", heading + chunk) for chunk in rest)
    if memory.trigger or _path_words(memory):
        question = [_path_words(memory), memory.trigger, ", ".join(memory.terms)]
        views.append(View("question", "\n".join(filter(None, question))))
    views += (View("term", term) for term in memory.terms)
    for example in memory.examples:
        passage = _named(passages, example.passage) if example.passage else None
        if passage or not example.passage:  # else its rule has left the text, and may return with a branch
            key = passage.key if passage and len(passages) > 1 else None
            views.append(View("example", example.text[:_PASSAGE_CHARS], key))
    return list(dict.fromkeys(views))


def texts_to_analyse(memory: Memory) -> list[str]:
    own = [view.text for view in views_of(memory) if view.kind in ("passage", "example")]
    return [_searchable(memory), _heading(memory), *memory.terms, *memory.topics, *memory.participants, *own]


def entry_of(memory: Memory, analysed: Mapping[str, Analysis]) -> IndexEntry:
    """Build a memory's index entry. `analysed` holds the analysis of each of `texts_to_analyse`."""
    whole = analysed[_searchable(memory)]
    labels = {"term": memory.terms, "topic": memory.topics, "participant": memory.participants}
    nodes = [Node(kind, analysed[label].phrase, label) for kind in labels for label in labels[kind]]
    views = []
    for view in views_of(memory):
        if view.kind in ("passage", "example"):
            view = view.worded(analysed[view.text].words, analysed[view.text].grams)
        views.append(view)
    heading, named = analysed[_heading(memory)].words, [node for node in nodes if node.name]
    return IndexEntry(views, whole.words, whole.grams, heading, named, anchors_of(memory))


def _named(passages: Sequence[Passage], words: str) -> Passage | None:
    """Return the passage that an example calls for. A model that quotes one often gets a word wrong."""
    if found := find(passages, words):
        return found
    runs = {words[at : at + 3].casefold() for at in range(len(words) - 2)}

    def runs_held(passage: Passage) -> int:
        text = passage.text.casefold()
        return sum(run in text for run in runs)

    nearest = max(passages, key=lambda passage: (runs_held(passage), passage))
    return nearest if runs_held(nearest) > _QUOTED_SHARE * len(runs) else None


def _passage_views(memory: Memory, passage: Passage) -> Iterator[View]:
    """Yield a passage's views, each after the nearest heading and the lead-in. A long one takes several."""
    heading = (passage.heading or memory.title or "").rpartition(" > ")[2][:_LEAD_CHARS]
    context = [heading, *(line[-_LEAD_CHARS:] for line in passage.lead)]
    for chunk in _chunks(passage.text, _PASSAGE_CHARS):
        yield View("passage", "\n".join(filter(None, [*context, chunk])), passage.key)


def _chunks(text: str, size: int) -> list[str]:
    return chunks(text, int(size / (1 + 2 * han_share(text))))


def _searchable(memory: Memory) -> str:
    parts = [memory.title, memory.content, *_new_facts(memory), memory.trigger, _chosen_path(memory)]
    return "\n".join(
        filter(None, [*parts, *memory.terms, *memory.topics, *memory.tags, *memory.participants])
    )


def _heading(memory: Memory) -> str:
    """Return the title, or else a short first line or the name before a colon, and who took part."""
    lead = _LEAD.match(memory.content)
    return "\n".join([memory.title or (lead[0] if lead else ""), *memory.participants])


def _chosen_path(memory: Memory) -> str:
    """Return the URI's path, unless it was made from the text and so only repeats it."""
    path = memory.uri.partition("://")[2]
    return "" if path[:-5] == slug(memory.title or memory.content) else path


def _path_words(memory: Memory) -> str:
    """Return the words of the URI's path, if it has several. A serial number says nothing."""
    words = re.findall(r"[^\W\d_]{2,}", _chosen_path(memory))
    return " ".join(words) if len(words) > 1 else ""


def _new_facts(memory: Memory) -> list[str]:
    return [fact for fact in memory.facts if fact not in memory.content]
