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
