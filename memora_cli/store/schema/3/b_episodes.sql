-- Episodes are rows of `memories`, but have a word index and a family of views to themselves. So however
-- many there are, they change neither what a search for memories finds nor how long it takes.
CREATE INDEX memories_without_episodes ON memories (key) WHERE collection != 'episodes';

CREATE VIRTUAL TABLE episode_words USING fts5 (
    tokens, grams, heading UNINDEXED, tokenize = "ascii tokenchars '_-./@+#'"
);
INSERT INTO episode_words (episode_words, rank) VALUES ('secure-delete', 1);
CREATE VIRTUAL TABLE episode_vocabulary USING fts5vocab (episode_words, row);
CREATE TRIGGER forget_episode_words AFTER DELETE ON memories WHEN old.collection = 'episodes' BEGIN
    DELETE FROM episode_words WHERE rowid = old.key;
END;

ALTER TABLE views ADD COLUMN of_episode INTEGER NOT NULL DEFAULT 0;
ALTER TABLE views ADD COLUMN family TEXT
    AS (CASE WHEN of_episode THEN 'episode' WHEN kind IN ('term', 'example') THEN kind ELSE 'text' END);

DROP TRIGGER view_added;
DROP TRIGGER view_embedded;
DROP TRIGGER view_removed;
DROP TRIGGER add_view_words;
DROP TRIGGER forget_view_words;
CREATE TRIGGER view_added AFTER INSERT ON views BEGIN
    INSERT INTO sketches (block, family) VALUES (new.key >> 12, new.family)
    ON CONFLICT DO UPDATE SET slots = NULL, bits = NULL WHERE slots IS NOT NULL;
    INSERT INTO view_words (rowid, words)
    SELECT new.key, new.words WHERE new.words IS NOT NULL AND NOT new.of_episode;
END;
CREATE TRIGGER view_embedded AFTER UPDATE OF vector ON views BEGIN
    UPDATE sketches SET slots = NULL, bits = NULL
    WHERE family = old.family AND block = old.key >> 12 AND slots IS NOT NULL;
END;
CREATE TRIGGER view_removed AFTER DELETE ON views BEGIN
    UPDATE sketches SET slots = NULL, bits = NULL
    WHERE family = old.family AND block = old.key >> 12 AND slots IS NOT NULL;
    INSERT INTO view_words (view_words, rowid, words)
    SELECT 'delete', old.key, old.words WHERE old.words IS NOT NULL AND NOT old.of_episode;
END;
