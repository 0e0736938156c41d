-- An empty agent or scene means any. A version number is never used twice, since manifests name it.
CREATE TABLE frameworks (
    version INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    scene TEXT NOT NULL,
    at TEXT NOT NULL,
    source TEXT NOT NULL
) STRICT;

CREATE TABLE framework_drafts (
    agent TEXT NOT NULL,
    scene TEXT NOT NULL,
    at TEXT NOT NULL,
    source TEXT NOT NULL,
    PRIMARY KEY (agent, scene)
) STRICT;

-- With an empty user it is an agent's own persona. The name * stands for any.
CREATE TABLE personas (
    agent TEXT NOT NULL,
    user TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (agent, user)
) STRICT;

-- A manifest is JSON that names memories by id and holds no text of theirs, or of the conversation.
CREATE TABLE manifests (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    at TEXT NOT NULL,
    manifest TEXT NOT NULL
) STRICT;
CREATE INDEX manifests_by_time ON manifests (at);

CREATE INDEX memories_by_event ON memories (event_at) WHERE event_at IS NOT NULL;
