-- The messages that a memory rests on.
CREATE TABLE grounds (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    PRIMARY KEY (memory, message)
) STRICT, WITHOUT ROWID;
CREATE INDEX grounds_by_message ON grounds (message);

-- What extraction found and a person has yet to judge. `record` is the memory that it would become.
CREATE TABLE finds (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    target INTEGER REFERENCES memories ON DELETE SET NULL,
    action TEXT NOT NULL,
    doubt TEXT NOT NULL,
    messages TEXT NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX finds_by_target ON finds (target);
-- An update carries the text of its target, which must not outlive a delete.
CREATE TRIGGER forget_updates BEFORE DELETE ON memories BEGIN
    DELETE FROM finds WHERE target = old.key AND action = 'update';
END;

-- Everything below is derived from what a memory says, and goes when that changes.

CREATE TABLE readings (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    agent TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (memory, agent)
) STRICT, WITHOUT ROWID;

-- The memories whose relations have been looked for.
CREATE TABLE examined (memory INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE) STRICT;

-- The source is the newer memory. A rejected relation stays, so that it is not proposed again.
CREATE TABLE relations (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    source INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    target INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    kind TEXT NOT NULL,
    confidence REAL NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'accepted', 'rejected')),
    UNIQUE (source, target, kind)
) STRICT;
CREATE INDEX relations_by_target ON relations (target);

-- A projection is a row of memories. It needs every source that it cites.
CREATE TABLE citations (
    projection INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    source INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    PRIMARY KEY (projection, source)
) STRICT, WITHOUT ROWID;
CREATE INDEX citations_by_source ON citations (source);
CREATE TRIGGER forget_projection AFTER DELETE ON citations BEGIN
    DELETE FROM memories WHERE key = old.projection;
END;

CREATE TRIGGER forget_citations AFTER UPDATE ON memories
WHEN (new.content, new.uri, new.type, new.status, new.expires_at, new.agent, new.user, new.project)
    IS NOT (old.content, old.uri, old.type, old.status, old.expires_at, old.agent, old.user, old.project)
BEGIN
    DELETE FROM citations WHERE source = old.key;
END;

CREATE TRIGGER forget_derived AFTER UPDATE ON memories
WHEN new.status = 'suppressed'
    OR (new.content, new.agent, new.user, new.project) IS NOT (old.content, old.agent, old.user, old.project)
BEGIN
    DELETE FROM relations WHERE source = old.key OR target = old.key;
    DELETE FROM readings WHERE memory = old.key;
    DELETE FROM examined WHERE memory = old.key;
END;
