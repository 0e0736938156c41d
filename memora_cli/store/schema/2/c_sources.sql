-- A `tree` is the top of a git working tree whose Markdown belongs to its project. Paths are relative to it.
-- Every other file has the empty tree and an absolute path. The `origins` of format 1 move here as they are met.

-- A file or folder that was imported, and is followed. `scope` names what it was imported into.
-- `options`, `stamps` (what `stat` said of its files when they were last read) and `problems` are JSON.
CREATE TABLE sources (
    tree TEXT NOT NULL,
    path TEXT NOT NULL,
    scope TEXT NOT NULL,
    project TEXT,
    options TEXT NOT NULL,
    stamps TEXT NOT NULL,
    problems TEXT NOT NULL,
    UNIQUE (tree, path, scope)
) STRICT;

-- The memories that each file holds. `name` stands for the file in URIs, and `cue_file` has a rule's shared cues.
CREATE TABLE holdings (
    tree TEXT NOT NULL,
    path TEXT NOT NULL,
    scope TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    name TEXT NOT NULL,
    cue_file TEXT,
    PRIMARY KEY (tree, path, scope, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX holdings_by_memory ON holdings (memory);
CREATE INDEX holdings_by_name ON holdings (name, scope, path);

-- The fields that a memory's file last gave it, as JSON: the base of a three-way merge.
-- `original` is set for the copy that a second working tree gets where its file says something else.
-- It has `departed` when no file holds it any more, and is `pruned` if it was archived for that reason.
CREATE TABLE bases (
    memory INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('rule', 'shared', 'record')),
    original INTEGER REFERENCES memories ON DELETE SET NULL,
    departed INTEGER NOT NULL,
    pruned INTEGER NOT NULL,
    conflicts TEXT NOT NULL,
    corrections TEXT NOT NULL,
    fields TEXT NOT NULL
) STRICT;
CREATE INDEX bases_by_original ON bases (original) WHERE original IS NOT NULL;
CREATE INDEX bases_departed ON bases (kind) WHERE departed;

-- The state that an export gave when it was last merged into a version: the base of the next such merge.
CREATE TABLE merged_states (
    memory INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    number INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;

-- What a working tree must not see, since only other trees' files hold it. The empty tree is any other caller.
CREATE TABLE elsewhere (
    tree TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    PRIMARY KEY (tree, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX elsewhere_by_memory ON elsewhere (memory);

-- The URIs that a memory had before its heading or its file was renamed.
CREATE TABLE former_uris (
    uri TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    PRIMARY KEY (uri, memory)
) STRICT, WITHOUT ROWID;
CREATE INDEX former_uris_by_memory ON former_uris (memory);

-- Passages that are kept out of recall while the rest of their memory stays in it.
CREATE TABLE hidden_passages (
    memory INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE,
    passage TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('archived', 'suppressed')),
    text TEXT NOT NULL,
    successor INTEGER REFERENCES memories ON DELETE SET NULL,
    PRIMARY KEY (memory, passage)
) STRICT, WITHOUT ROWID;
CREATE INDEX hidden_passages_by_successor ON hidden_passages (successor) WHERE successor IS NOT NULL;

-- Digests of the examples that were a user's own prompts, which never go into a repository.
CREATE TABLE private_examples (digest BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;
