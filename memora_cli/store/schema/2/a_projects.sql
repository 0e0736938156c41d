-- A project needs a row here only once something is known of it beyond its memories.
-- Until `upgraded_ns`, namesake folders without a remote were one project, and those stay so.
CREATE TABLE projects (
    name TEXT PRIMARY KEY,
    off INTEGER NOT NULL DEFAULT 0,
    upgraded_ns INTEGER
) STRICT, WITHOUT ROWID;
INSERT INTO projects (name, upgraded_ns)
    SELECT DISTINCT project, CAST(unixepoch('subsec') * 1e9 AS INTEGER) FROM memories WHERE project IS NOT NULL;

-- A project's other names: its remotes, and what it was called before.
CREATE TABLE project_aliases (alias TEXT PRIMARY KEY, project TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- Each repository that memora has worked in, as it was last seen.
CREATE TABLE checkouts (
    folder TEXT PRIMARY KEY,
    created_ns INTEGER,
    origin TEXT,
    upstream TEXT,
    project TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX memories_by_project ON memories (project) WHERE project IS NOT NULL;
