"""What a memory is indexed by, and building its entry and vectors outside any transaction."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from memora_cli.errors import ModelError, StoreError
from memora_cli.memory import Collection, Memory
from memora_cli.recall import outcome
from memora_cli.recall.action import anchors_of
from memora_cli.recall.calibration import calibration
from memora_cli.recall.query import windows
from memora_cli.store import feedback, index, memories, sketches, vectors
from memora_cli.store.database import Database
from memora_cli.store.feedback import QueryKey
from memora_cli.store.index import IndexEntry, Node, View
from memora_cli.text.passages import Passage, find, split
from memora_cli.text.sentences import chunks
from memora_cli.text.tokens import analyse, han_share
from memora_cli.text.uris import slug
from memora_cli.workspace import Workspace

BATCH = 256
"""Enough texts to group by length, and few enough that the transaction after them is short."""

_CATCH_UP_WAIT_MS = 400
_CHUNK_CHARS = 300
"""Of English. As much is said in a third as many Chinese characters."""
_PASSAGE_CHARS = 450
_LEAD_CHARS = 120
_QUOTED_SHARE = 0.7
_MOST_PASSAGES = 1000
"""A memory with more is a log or a data table. Its passages are indexed in groups."""
_EPISODE_CHARS = 350
_OUTCOME_CHARS = 2000
_FILE_NAME = re.compile(r"(?a)(?<![\w.-])[\w.-]{1,80}\.[a-z]{1,5}\b(?!/)")
_LEAD = re.compile(r"[^\n:：]{1,100}(?=[\n:：])")


class IndexBatch(NamedTuple):
    entries: dict[str, IndexEntry]
    vectors: dict[str, bytes]
    embedder: vectors.Embedder | None

    def store(self, db: Database, memory_ids: Iterable[str]) -> None:
        """Store the entries, inside a transaction. If the model changed meanwhile, they wait for vectors."""
        usable = self.vectors if self.embedder and vectors.claim(db, self.embedder) else {}
        for memory_id in memory_ids:
            index.put(db, memory_id, self.entries[memory_id], usable)
        sketches.complete(db)


def prepare(workspace: Workspace, batch: Sequence[Memory]) -> IndexBatch:
    """Build the entries of some memories. Without an embedder they lack vectors, and a notice says so."""
    if not batch:
        return IndexBatch({}, {}, None)
    entries = {memory.id: _entry_of(memory) for memory in batch}
    try:
        embedder = workspace.embedder()
        calibration(workspace)  # now, since a hook has no time for it
        found = _embed(workspace, [view.text for entry in entries.values() for view in entry.views])
    except ModelError as error:
        if workspace.settings.embedding.provider != "none":
            workspace.notify(f"Stored for word search only; vectors will be filled in later: {error}")
        return IndexBatch(entries, {}, None)
    return IndexBatch(entries, found, embedder)


def catch_up(workspace: Workspace) -> None:
    """Fill in one batch of vectors, where any are missing."""
    db = workspace.db
    with suppress(ModelError, StoreError):  # recall says what is still missing
        if vectors.count_pending(db):
            _fill_batch(workspace, _CATCH_UP_WAIT_MS)


def fill_vectors(workspace: Workspace) -> int:
    """Embed the views that lack a vector, and return how many did. Each batch lands by itself."""
    workspace.embedder()
    calibration(workspace)
    total = vectors.count_pending(workspace.db, with_episodes=True)
    while waiting := vectors.count_pending(workspace.db, with_episodes=True):
        workspace.progress("Embedding", max(0, total - waiting), total)
        _fill_batch(workspace)
    return total


def reindex(workspace: Workspace) -> int:
    """Derive everything again, and return the number of memories.

    Vectors that the configured model made are kept, so a second run resumes an interrupted one.
    """
    db = workspace.db
    has_embedder = workspace.settings.embedding.provider != "none"
    stored = vectors.embedder(db)
    if has_embedder and stored and stored.fingerprint != workspace.models.fingerprint():
        workspace.models.embed(["ready"])  # the old vectors go only once the new model is known to work
        with db.write():
            vectors.clear(db)
    ids = memories.ids(db)
    index_again(workspace, ids, needs_vectors=has_embedder)
    with db.write():
        sketches.clear(db)  # their centre has moved as the store grew
        sketches.complete(db)
    index_feedback(workspace)
    workspace.progress("Indexing", len(ids), len(ids))
    return len(ids)


def index_feedback(workspace: Workspace) -> None:
    """Fill in the keys that judged prompts lack. Without an embedder they get their words alone."""
    db, safety = workspace.db, workspace.settings.recall.safety
    embedder = None
    with suppress(ModelError):
        embedder = workspace.embedder().fingerprint
    if not (prompts := feedback.prompts_without_key(db, embedder)):
        return
    texts = ["".join(windows(prompt, safety.max_query_chars, 1)) for prompt in prompts]
    keys = [QueryKey(tuple(dict.fromkeys(analyse(text).words))) for text in texts]
    if embedder:
        with suppress(ModelError):
            embedded = zip(keys, workspace.models.embed(texts, query=True), strict=True)
            keys = [key._replace(embedder=embedder, vector=vector) for key, vector in embedded]
    with db.write():
        for prompt, key in zip(prompts, keys, strict=True):
            feedback.fill_key(db, prompt, key)


def index_again(workspace: Workspace, ids: Sequence[str], *, needs_vectors: bool) -> None:
    """Index memories in batches. If the embedder fails, stop, or else leave their vectors for later."""
    db = workspace.db
    for start in range(0, len(ids), BATCH):
        workspace.progress("Indexing", start, len(ids))
        if needs_vectors:
            workspace.embedder()
        batch = memories.by_ids(db, ids[start : start + BATCH])
        prepared = prepare(workspace, list(batch.values()))
        if needs_vectors and not prepared.embedder:
            raise ModelError("reindexing stopped without an embedder. Run `memora reindex` again to resume.")
        with db.write():
            # Whoever changed a memory in the meantime has indexed it too.
            now = memories.by_ids(db, batch)
            prepared.store(db, [memory_id for memory_id in now if now[memory_id] == batch[memory_id]])


def _fill_batch(workspace: Workspace, wait_ms: int | None = None) -> None:
    db, embedder = workspace.db, workspace.embedder()
    found = _embed(workspace, vectors.pending(db, BATCH))
    with db.write(wait_ms=wait_ms):
        if vectors.claim(db, embedder):
            vectors.fill(db, found)


def _embed(workspace: Workspace, texts: Sequence[str]) -> dict[str, bytes]:
    found = vectors.known(workspace.db, texts)
    if new := [text for text in dict.fromkeys(texts) if text not in found]:
        found.update(zip(new, workspace.models.embed(new), strict=True))
    return found


def views_of(memory: Memory) -> list[View]:
    """Return the gist, the passages or further chunks, the question that it answers, terms and examples."""
    if memory.collection is Collection.EPISODES:
        return _episode_views(memory)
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


def _episode_views(episode: Memory) -> list[View]:
    """Return the start of each exchange that has a subject of its own, after that of what they came to."""

    def start_of(text: str) -> str:
        return "".join(_chunks(text, _EPISODE_CHARS)[:1]) or episode.content[:_EPISODE_CHARS]

    exchanges = outcome.exchanges_of(episode)
    views = []
    for at, (request, reply) in enumerate(exchanges):
        if not outcome.is_routine(request):
            text = " ".join([*outcome.points(request), *outcome.statement(reply)])
            views.append(View("passage", start_of(text), str(at)))
    if len(views) == 1:
        return [View("gist", views[0].text)]
    return [View("gist", start_of(" ".join(outcome.points(outcome.last_word(episode))))), *views]


def _entry_of(memory: Memory) -> IndexEntry:
    whole, heading = analyse(_searchable(memory)), analyse(_heading(memory))
    labels = {"term": memory.terms, "topic": memory.topics, "participant": memory.participants}
    nodes = [Node(kind, analyse(label).phrase, label) for kind in labels for label in labels[kind]]
    views = []
    for view in views_of(memory):
        if view.kind in ("passage", "example"):
            analysed = analyse(view.text)
            view = view.worded(analysed.words, analysed.grams)
        views.append(view)
    named = [node for node in nodes if node.name]
    return IndexEntry(views, whole.words, whole.grams, heading.words, named, anchors_of(memory))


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
    if memory.collection is Collection.EPISODES:
        # Only what can be quoted counts, or a long thread would match anything. A file goes by its name.
        exchanges = outcome.exchanges_of(memory)
        quoted = outcome.quote(exchanges, 0, _OUTCOME_CHARS) if exchanges else memory.content[:_OUTCOME_CHARS]
        files = _FILE_NAME.findall(" ".join([memory.content, *memory.tags]))
        return "\n".join([quoted, *dict.fromkeys(files)])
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
