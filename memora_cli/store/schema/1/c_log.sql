CREATE TABLE recalls (
    key INTEGER PRIMARY KEY,
    query_id TEXT NOT NULL UNIQUE,
    at TEXT NOT NULL,
    channel TEXT NOT NULL,
    session TEXT,
    agent TEXT,
    user TEXT,
    project TEXT,
    preset TEXT NOT NULL,
    outcome TEXT NOT NULL CHECK (outcome IN ('complete', 'degraded', 'skipped')),
    elapsed_ms REAL NOT NULL,
    llm_calls INTEGER NOT NULL,
    merged INTEGER NOT NULL,
    shown INTEGER NOT NULL,
    prompt TEXT
) STRICT;
CREATE INDEX recalls_by_time ON recalls (at);
CREATE INDEX recalls_by_session ON recalls (session) WHERE session IS NOT NULL;

-- The rest of a recall as zlib-compressed JSON, apart so that counting recalls doesn't read it.
-- It names memories and their cues, and holds none of their content.
CREATE TABLE traces (
    recall INTEGER PRIMARY KEY REFERENCES recalls ON DELETE CASCADE,
    trace BLOB NOT NULL
) STRICT;

CREATE TABLE shown (
    recall INTEGER NOT NULL REFERENCES recalls ON DELETE CASCADE,
    memory_id TEXT NOT NULL,
    uri TEXT NOT NULL,
    score REAL NOT NULL,
    used_at TEXT,
    PRIMARY KEY (recall, memory_id)
) STRICT, WITHOUT ROWID;
