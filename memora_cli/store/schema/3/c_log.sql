-- The tokens of a recall's whole block, and of each entry in it. A recall of an earlier release has none.
-- A session's opening and a guard's reason are logged too, with `opening` or `guard` as their action.
ALTER TABLE recalls ADD COLUMN tokens INTEGER;
ALTER TABLE shown ADD COLUMN tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE shown ADD COLUMN is_episode INTEGER NOT NULL DEFAULT 0;
CREATE INDEX shown_episodes ON shown (recall) WHERE is_episode;

-- A text that would have been given, had the agent not loaded it by itself. It counts once in a session,
-- and a recall outside any session stands for one of its own.
CREATE TABLE spared (
    session TEXT NOT NULL,
    digest BLOB NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    tokens INTEGER NOT NULL,
    at TEXT NOT NULL,
    channel TEXT NOT NULL,
    agent TEXT,
    project TEXT,
    UNIQUE (session, digest)
) STRICT;
CREATE INDEX spared_by_memory ON spared (memory);
CREATE INDEX spared_by_time ON spared (at);
