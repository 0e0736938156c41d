-- What one hook of a session leaves for a later one: the agent's last reply, a subagent's task,
-- or word that the context was compacted.
CREATE TABLE handovers (
    key INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    at TEXT NOT NULL
) STRICT;
CREATE INDEX handovers_by_session ON handovers (session, kind);

-- A reply or a task may quote any memory.
CREATE TRIGGER erase_handovers AFTER DELETE ON memories WHEN old.collection = 'memories' BEGIN
    DELETE FROM handovers WHERE text != '';
END;

-- The guards that have turned back an action of a session.
CREATE TABLE guards_met (
    session TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    at TEXT NOT NULL,
    PRIMARY KEY (session, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX guards_met_by_memory ON guards_met (memory);

CREATE INDEX memories_with_guard ON memories (guard) WHERE guard = 1;
