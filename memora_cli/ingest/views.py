"""What a memory is indexed by."""

from collections.abc import Mapping, Sequence

from memora_cli.memory import Memory
from memora_cli.store.index import Entry, Node, View
from memora_cli.text.sentences import chunks
from memora_cli.text.tokens import Analysis

CHUNK_CHARS = 600


def views_of(memory: Memory) -> list[View]:
    """The gist, further chunks of a long content, the question that the trigger implies, and each term."""
    first, *rest = chunks("\n".join([memory.content, *_new_facts(memory)]), CHUNK_CHARS)
    heading = f"{memory.title}\n" if memory.title and memory.title not in first else ""
    views = [View("gist", heading + first), *(View("chunk", heading + chunk) for chunk in rest)]
    if memory.trigger:
        views.append(View("question", memory.trigger))
    return views + [View("term", term) for term in memory.terms]


def texts_to_analyse(memory: Memory) -> list[str]:
    return [_searchable(memory), *memory.terms, *memory.topics, *memory.participants]


def entry_of(memory: Memory, analysed: Mapping[str, Analysis], generated: Sequence[View] = ()) -> Entry:
    """`analysed` holds the analysis of each of `texts_to_analyse`."""
    whole = analysed[_searchable(memory)]
    labels = {"term": memory.terms, "topic": memory.topics, "participant": memory.participants}
    nodes = [Node(kind, analysed[label].phrase, label) for kind in labels for label in labels[kind]]
    return Entry(
        [*views_of(memory), *generated], whole.words, whole.grams, [node for node in nodes if node.name]
    )


def _searchable(memory: Memory) -> str:
    path = memory.uri.partition("://")[2]
    parts = [memory.title, memory.content, *_new_facts(memory), memory.trigger, path]
    return "\n".join(
        filter(None, [*parts, *memory.terms, *memory.topics, *memory.tags, *memory.participants])
    )


def _new_facts(memory: Memory) -> list[str]:
    return [fact for fact in memory.facts if fact not in memory.content]
