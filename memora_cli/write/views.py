"""What a memory is indexed by."""

import re
from collections.abc import Mapping, Sequence

from memora_cli.memory import Memory
from memora_cli.store.index import IndexEntry, Node, View
from memora_cli.text.sentences import chunks
from memora_cli.text.tokens import Analysis, han_share
from memora_cli.text.uris import slug

_CHUNK_CHARS = 300
"""Of English. As much is said in a third as many Chinese characters."""
_LEAD = re.compile(r"[^\n:：]{1,100}(?=[\n:：])")


def views_of(memory: Memory) -> list[View]:
    """The gist, further chunks of a long content, the question that it answers, and each term."""
    text = "\n".join([memory.content, *_new_facts(memory)])
    first, *rest = chunks(text, int(_CHUNK_CHARS / (1 + 2 * han_share(text))))
    heading = f"{memory.title}\n" if memory.title and memory.title not in first else ""
    views = [View("gist", heading + first), *(View("chunk", heading + chunk) for chunk in rest)]
    if memory.trigger or _path_words(memory):
        question = [_path_words(memory), memory.trigger, ", ".join(memory.terms)]
        views.append(View("question", "\n".join(filter(None, question))))
    return views + [View("term", term) for term in memory.terms]


def texts_to_analyse(memory: Memory) -> list[str]:
    return [_searchable(memory), _heading(memory), *memory.terms, *memory.topics, *memory.participants]


def entry_of(memory: Memory, analysed: Mapping[str, Analysis], generated: Sequence[View] = ()) -> IndexEntry:
    """`analysed` holds the analysis of each of `texts_to_analyse`."""
    whole = analysed[_searchable(memory)]
    labels = {"term": memory.terms, "topic": memory.topics, "participant": memory.participants}
    nodes = [Node(kind, analysed[label].phrase, label) for kind in labels for label in labels[kind]]
    views, heading = [*views_of(memory), *generated], analysed[_heading(memory)].words
    return IndexEntry(views, whole.words, whole.grams, heading, [node for node in nodes if node.name])


def _searchable(memory: Memory) -> str:
    parts = [memory.title, memory.content, *_new_facts(memory), memory.trigger, _chosen_path(memory)]
    return "\n".join(
        filter(None, [*parts, *memory.terms, *memory.topics, *memory.tags, *memory.participants])
    )


def _heading(memory: Memory) -> str:
    """Its title, or else a short first line or the name before a colon, and who took part."""
    lead = _LEAD.match(memory.content)
    return "\n".join([memory.title or (lead[0] if lead else ""), *memory.participants])


def _chosen_path(memory: Memory) -> str:
    """The URI's path, unless it was made from the text and so only repeats it."""
    path = memory.uri.partition("://")[2]
    return "" if path[:-5] == slug(memory.title or memory.content) else path


def _path_words(memory: Memory) -> str:
    """A path of several words says what the memory is about. A serial number doesn't."""
    words = re.findall(r"[^\W\d_]{2,}", _chosen_path(memory))
    return " ".join(words) if len(words) > 1 else ""


def _new_facts(memory: Memory) -> list[str]:
    return [fact for fact in memory.facts if fact not in memory.content]
