"""Building index entries and vectors. All the slow work happens here, outside any transaction."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from memora_cli.errors import ModelError, StoreError
from memora_cli.memories.views import entry_of, texts_to_analyse
from memora_cli.memory import Memory
from memora_cli.recall.calibration import calibration
from memora_cli.recall.query import windows
from memora_cli.store import feedback, index, memories, sketches, vectors
from memora_cli.store.database import Database
from memora_cli.store.feedback import QueryKey
from memora_cli.workspace import Workspace

BATCH = 256
"""Enough texts to group by length, and few enough that the transaction after them is short."""

_CATCH_UP_WAIT_MS = 400


class IndexBatch(NamedTuple):
    entries: dict[str, index.IndexEntry]
    vectors: dict[str, bytes]
    embedder: vectors.Embedder | None

    def store(self, db: Database, memory_ids: Iterable[str]) -> None:
        """Inside a transaction. If the model changed meanwhile, the views wait for new vectors."""
        usable = self.vectors if self.embedder and vectors.claim(db, self.embedder) else {}
        for memory_id in memory_ids:
            index.put(db, memory_id, self.entries[memory_id], usable)
        sketches.complete(db)


def prepare(workspace: Workspace, batch: Sequence[Memory]) -> IndexBatch:
    """Without an embedder the entries are complete but for their vectors, and a notice says so."""
    if not batch:
        return IndexBatch({}, {}, None)
    texts = list({text: None for memory in batch for text in texts_to_analyse(memory)})
    analysed = dict(zip(texts, workspace.models.analyse(texts), strict=True))
    entries = {memory.id: entry_of(memory, analysed) for memory in batch}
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
    total = vectors.count_pending(workspace.db)
    while waiting := vectors.count_pending(workspace.db):
        workspace.progress("Embedding", max(0, total - waiting), total)
        _fill_batch(workspace)
    return total


def reindex(workspace: Workspace) -> int:
    """Derive everything again, and return the number of memories.

    Vectors that the configured model made are kept, so a second run resumes an interrupted one.
    """
    db = workspace.db
    has_embedder = workspace.settings.embedding.provider != "none"
    if (
        has_embedder
        and (stored := vectors.embedder(db))
        and stored.fingerprint != workspace.models.fingerprint()
    ):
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
    keys = [QueryKey(tuple(dict.fromkeys(analysis.words))) for analysis in workspace.models.analyse(texts)]
    if embedder:
        with suppress(ModelError):
            embedded = zip(keys, workspace.models.embed(texts, query=True), strict=True)
            keys = [key._replace(embedder=embedder, vector=vector) for key, vector in embedded]
    with db.write():
        for prompt, key in zip(prompts, keys, strict=True):
            feedback.fill_key(db, prompt, key)


def index_again(workspace: Workspace, ids: Sequence[str], *, needs_vectors: bool) -> None:
    """Index memories in batches. If the embedder fails, stop, or else leave their vectors for later."""
    for start in range(0, len(ids), BATCH):
        workspace.progress("Indexing", start, len(ids))
        _index_batch(workspace, ids[start : start + BATCH], needs_vectors)


def _index_batch(workspace: Workspace, ids: Sequence[str], needs_vectors: bool) -> None:
    db = workspace.db
    if needs_vectors:
        workspace.embedder()
    batch = memories.by_ids(db, ids)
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
