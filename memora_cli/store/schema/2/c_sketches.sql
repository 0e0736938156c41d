-- The sketches of each 4,096 consecutive view keys, packed so that a scan reads few rows.
-- Terms, examples and all other views are three families, each searched on its own.
-- `slots` has two big-endian bytes for each view, its key within the block, and `bits` has its sketch.
-- Both are NULL from a change to one of those views until the block is packed again.
CREATE TABLE sketches (
    block INTEGER NOT NULL,
    family TEXT NOT NULL,
    slots BLOB,
    bits BLOB,
    PRIMARY KEY (family, block)
) STRICT;
CREATE INDEX sketches_unpacked ON sketches (family, block) WHERE slots IS NULL;

CREATE TRIGGER view_added AFTER INSERT ON views BEGIN
    INSERT INTO sketches (block, family)
    VALUES (new.key >> 12, iif(new.kind IN ('term', 'example'), new.kind, 'text'))
    ON CONFLICT DO UPDATE SET slots = NULL, bits = NULL WHERE slots IS NOT NULL;
END;
CREATE TRIGGER view_embedded AFTER UPDATE OF vector ON views BEGIN
    UPDATE sketches SET slots = NULL, bits = NULL
    WHERE family = iif(old.kind IN ('term', 'example'), old.kind, 'text')
    AND block = old.key >> 12 AND slots IS NOT NULL;
END;
CREATE TRIGGER view_removed AFTER DELETE ON views BEGIN
    UPDATE sketches SET slots = NULL, bits = NULL
    WHERE family = iif(old.kind IN ('term', 'example'), old.kind, 'text')
    AND block = old.key >> 12 AND slots IS NOT NULL;
END;

-- Format 1 kept a sketch in each view's row.
INSERT INTO sketches
SELECT key >> 12, iif(kind IN ('term', 'example'), kind, 'text'),
    unhex(group_concat(format('%04x', key & 4095), '') FILTER (WHERE sketch IS NOT NULL)),
    unhex(group_concat(hex(sketch), ''))
FROM views GROUP BY 1, 2;
UPDATE sketches SET bits = NULL WHERE slots IS NULL;
DROP INDEX views_unsketched;
DROP INDEX views_sketches;
DROP INDEX term_sketches;
ALTER TABLE views DROP COLUMN sketch;
