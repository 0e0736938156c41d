-- The sketches of each 4,096 consecutive view keys, packed so that a scan reads few rows.
-- `slots` has two big-endian bytes for each view, its key within the block, and `bits` has its sketch.
-- Both are NULL from a change to one of those views until the block is packed again.
CREATE TABLE sketches (
    block INTEGER NOT NULL,
    of_terms INTEGER NOT NULL,
    slots BLOB,
    bits BLOB,
    PRIMARY KEY (of_terms, block)
) STRICT;
CREATE INDEX sketches_unpacked ON sketches (of_terms, block) WHERE slots IS NULL;

CREATE TRIGGER view_added AFTER INSERT ON views BEGIN
    INSERT INTO sketches (block, of_terms) VALUES (new.key >> 12, new.kind = 'term')
    ON CONFLICT DO UPDATE SET slots = NULL, bits = NULL WHERE slots IS NOT NULL;
END;
CREATE TRIGGER view_embedded AFTER UPDATE OF vector ON views BEGIN
    UPDATE sketches SET slots = NULL, bits = NULL
    WHERE of_terms = (old.kind = 'term') AND block = old.key >> 12 AND slots IS NOT NULL;
END;
CREATE TRIGGER view_removed AFTER DELETE ON views BEGIN
    UPDATE sketches SET slots = NULL, bits = NULL
    WHERE of_terms = (old.kind = 'term') AND block = old.key >> 12 AND slots IS NOT NULL;
END;

-- Format 1 kept a sketch in each view's row.
INSERT INTO sketches
SELECT key >> 12, kind = 'term',
    unhex(group_concat(format('%04x', key & 4095), '') FILTER (WHERE sketch IS NOT NULL)),
    unhex(group_concat(hex(sketch), ''))
FROM views GROUP BY 1, 2;
UPDATE sketches SET bits = NULL WHERE slots IS NULL;
DROP INDEX views_unsketched;
DROP INDEX views_sketches;
DROP INDEX term_sketches;
ALTER TABLE views DROP COLUMN sketch;
