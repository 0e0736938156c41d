-- What it takes to recognise a prompt like that of a logged recall. A verdict copies it from here.
-- `words` is a JSON array of tokens, and is empty where log.keep_prompts is off.
CREATE TABLE query_keys (
    recall INTEGER PRIMARY KEY REFERENCES recalls ON DELETE CASCADE,
    kind TEXT NOT NULL,
    words TEXT NOT NULL,
    embedder TEXT,
    vector BLOB
) STRICT;

-- One verdict on one memory for one recall. It has no key into the log, since it outlives it.
-- An `inferred` verdict comes from a citation or from opening the memory, and yields to a stated one.
CREATE TABLE feedback (
    key INTEGER PRIMARY KEY,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    query_id TEXT NOT NULL,
    verdict TEXT NOT NULL CHECK (verdict IN ('helped', 'wrong', 'missed')),
    inferred INTEGER NOT NULL,
    at TEXT NOT NULL,
    channel TEXT NOT NULL,
    agent TEXT,
    user TEXT,
    project TEXT,
    kind TEXT NOT NULL,
    embedder TEXT,
    vector BLOB,
    words TEXT NOT NULL,
    prompt TEXT,
    UNIQUE (memory, query_id)
) STRICT;
CREATE INDEX feedback_by_query ON feedback (query_id);

-- Deleting a memory takes the prompts that asked for it out of the log, and so out of these copies.
CREATE TRIGGER forget_prompt AFTER UPDATE OF prompt ON recalls WHEN new.prompt IS NULL BEGIN
    DELETE FROM query_keys WHERE recall = new.key;
    UPDATE feedback SET prompt = NULL, words = '[]' WHERE query_id = new.query_id;
END;
