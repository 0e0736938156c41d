-- The memories that an agent's session has in its context. The digest is of the
-- content as it was given, so that a memory that has changed since is given again.
CREATE TABLE given (
    session TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    digest BLOB NOT NULL,
    at TEXT NOT NULL,
    PRIMARY KEY (session, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX given_by_memory ON given (memory);
