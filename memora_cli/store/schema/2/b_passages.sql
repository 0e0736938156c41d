-- The passages that an agent's session has in its context. A passage is named by a digest
-- of its words, so one that has changed is given again, and a copy in another memory is not.
CREATE TABLE given_passages (
    session TEXT NOT NULL,
    passage TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    at TEXT NOT NULL,
    PRIMARY KEY (session, passage)
) STRICT, WITHOUT ROWID;
CREATE INDEX given_passages_by_memory ON given_passages (memory);

-- The kind of action that a recall was for. NULL for a prompt.
ALTER TABLE recalls ADD COLUMN action TEXT;

-- A view of one passage, or an example for one, has the passage's key. Those views and all examples
-- also have their own tokens, so that a passage is found by its words however long its memory is.
ALTER TABLE views ADD COLUMN passage TEXT;
ALTER TABLE views ADD COLUMN words TEXT;
CREATE VIRTUAL TABLE view_words USING fts5 (
    words, content = views, content_rowid = key, tokenize = "ascii tokenchars '_-./@+#'"
);
INSERT INTO view_words (view_words, rank) VALUES ('secure-delete', 1);
CREATE VIRTUAL TABLE view_vocabulary USING fts5vocab (view_words, row);
CREATE TRIGGER add_view_words AFTER INSERT ON views WHEN new.words IS NOT NULL BEGIN
    INSERT INTO view_words (rowid, words) VALUES (new.key, new.words);
END;
CREATE TRIGGER forget_view_words AFTER DELETE ON views WHEN old.words IS NOT NULL BEGIN
    INSERT INTO view_words (view_words, rowid, words) VALUES ('delete', old.key, old.words);
END;

-- One word of each of a memory's paths and commands, which every action that meets them has.
CREATE TABLE anchors (
    name TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    PRIMARY KEY (name, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX anchors_by_memory ON anchors (memory);

-- Memories whose passages have yet to be indexed. Until then they are found by their views of format 1.
CREATE TABLE outdated (memory INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE) STRICT;
INSERT INTO outdated SELECT key FROM memories WHERE instr(content, char(10));
