-- What an agent's session has had: the passages in its context, and the guards that have turned it back.
-- A passage is named by a digest of its words, so one that has changed is given again, and a copy in
-- another memory is not. A guard is named by its memory's id.
-- A file that the agent loaded by itself is named by its path, and has no memory. `lines` holds a checksum of
-- each line that was loaded.
CREATE TABLE session_record (
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    memory INTEGER REFERENCES memories ON DELETE CASCADE,
    at TEXT NOT NULL,
    lines BLOB,
    PRIMARY KEY (session, kind, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX session_record_by_memory ON session_record (memory);

INSERT INTO session_record SELECT session, 'passage', passage, memory, at, NULL FROM given_passages;
INSERT INTO session_record
    SELECT session, 'guard', m.id, memory, at, NULL FROM guards_met JOIN memories AS m ON m.key = memory;
DROP TABLE given_passages;
DROP TABLE guards_met;

-- It named whole memories. A session of format 1 that is resumed may get one of them again.
DROP TABLE given;
