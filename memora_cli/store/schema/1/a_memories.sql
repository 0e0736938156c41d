CREATE TABLE meta (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT, WITHOUT ROWID;

-- Times are ISO 8601 in UTC and lists are JSON arrays. The columns that filters
-- read come first, so that testing them never reads a long content.
CREATE TABLE memories (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    collection TEXT NOT NULL,
    status TEXT NOT NULL,
    type TEXT NOT NULL,
    agent TEXT,
    user TEXT,
    project TEXT,
    conversation TEXT,
    event_at TEXT,
    expires_at TEXT,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    priority INTEGER NOT NULL,
    digest BLOB NOT NULL,
    uri TEXT NOT NULL,
    title TEXT,
    trigger TEXT,
    tags TEXT NOT NULL,
    terms TEXT NOT NULL,
    topics TEXT NOT NULL,
    participants TEXT NOT NULL,
    facts TEXT NOT NULL,
    content TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX memories_by_uri
    ON memories (uri, collection, ifnull(agent, ''), ifnull(user, ''), ifnull(project, ''));
CREATE INDEX memories_by_digest ON memories (digest);
CREATE INDEX memories_by_conversation ON memories (conversation) WHERE conversation IS NOT NULL;

-- Every state that a memory has had, the current one included, as JSON.
CREATE TABLE versions (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    number INTEGER NOT NULL,
    at TEXT NOT NULL,
    channel TEXT NOT NULL,
    action TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (memory, number)
) STRICT;

-- What each channel created, updated and deleted. It holds no text, so it outlives a delete.
CREATE TABLE changes (
    at TEXT NOT NULL,
    channel TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('created', 'updated', 'deleted')),
    agent TEXT,
    project TEXT
) STRICT;
CREATE INDEX changes_by_time ON changes (at);

CREATE TABLE links (
    source INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    target INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    kind TEXT NOT NULL,
    PRIMARY KEY (source, target, kind)
) STRICT, WITHOUT ROWID;
CREATE INDEX links_by_target ON links (target);

-- A digest of each state that a memory has had, here or in a store that it was imported from.
-- Exports carry them, so that an import can tell which side changed.
CREATE TABLE revisions (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    revision TEXT NOT NULL,
    PRIMARY KEY (memory, revision)
) STRICT, WITHOUT ROWID;

-- The files that a memory was imported from, and into which scope. `name` stands for the file in URIs.
CREATE TABLE origins (
    scope TEXT NOT NULL,
    path TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    name TEXT NOT NULL,
    PRIMARY KEY (scope, path, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX origins_by_memory ON origins (memory);
CREATE INDEX origins_by_name ON origins (name, scope);
