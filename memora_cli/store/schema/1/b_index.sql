-- Everything here is derived from memories, and `memora reindex` rebuilds it.

-- A vector is unit-length float32 for sqlite-vec, or NULL until an embedder is at hand.
-- In a large store it also has a sketch: one bit a dimension, scanned through an index of its own.
CREATE TABLE views (
    key INTEGER PRIMARY KEY,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    kind TEXT NOT NULL,
    digest BLOB NOT NULL,
    sketch BLOB,
    vector BLOB,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX views_by_memory ON views (memory);
CREATE INDEX views_by_digest ON views (digest);
CREATE INDEX views_pending ON views (key) WHERE vector IS NULL;
CREATE INDEX views_unsketched ON views (key) WHERE sketch IS NULL;
CREATE INDEX views_sketches ON views (memory, sketch) WHERE kind != 'term' AND sketch IS NOT NULL;
CREATE INDEX term_sketches ON views (memory, sketch) WHERE kind = 'term' AND sketch IS NOT NULL;

-- Tokens of memora's own tokeniser with spaces between. The rowid is the memory's key.
CREATE VIRTUAL TABLE words USING fts5 (
    tokens, grams, heading UNINDEXED, tokenize = "ascii tokenchars '_-./@+#'"
);
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
CREATE VIRTUAL TABLE vocabulary USING fts5vocab (words, row);
CREATE TRIGGER forget_words AFTER DELETE ON memories BEGIN
    DELETE FROM words WHERE rowid = old.key;
END;

-- A memory's terms, topics and participants. `name` is the tokeniser's phrase for `label`.
CREATE TABLE nodes (
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    label TEXT NOT NULL,
    PRIMARY KEY (name, kind, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX nodes_by_memory ON nodes (memory);
