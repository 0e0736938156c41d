-- What a model wrote for a memory, as JSON, so that it can be told from what a person wrote.
CREATE TABLE enrichments (
    memory INTEGER PRIMARY KEY REFERENCES memories ON DELETE CASCADE,
    written TEXT NOT NULL
) STRICT;

-- The memories that wait to be enriched in the background, with the folder that each was written in.
CREATE TABLE enrichment_queue (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    memory INTEGER NOT NULL UNIQUE REFERENCES memories ON DELETE CASCADE,
    folder TEXT NOT NULL
) STRICT;
