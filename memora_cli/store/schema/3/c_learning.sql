-- One read mark. `pending` of a message or a fix holds a `finds.Mark`: 0 read, 1 unread, 2 seen only by rules.
ALTER TABLE incidents ADD COLUMN pending INTEGER NOT NULL DEFAULT 1;
UPDATE incidents SET pending = 0 WHERE fix = '' OR (conversation, number, fix) IN studied;
UPDATE messages SET pending = 0 WHERE (conversation, number, '') IN studied;
DROP TABLE studied;

-- What a memory or a waiting find rests on: a message or, where `fix` is set, the incident with that fix.
-- `quote` holds the words that a model cited, if they do stand there.
ALTER TABLE evidence RENAME TO old_evidence;
DROP INDEX evidence_by_conversation;
CREATE TABLE evidence (
    memory INTEGER REFERENCES memories ON DELETE CASCADE,
    find INTEGER REFERENCES finds ON DELETE CASCADE,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    fix TEXT NOT NULL,
    quote TEXT NOT NULL,
    CHECK ((memory IS NULL) != (find IS NULL)),
    UNIQUE (memory, conversation, number, fix),
    UNIQUE (find, conversation, number, fix)
) STRICT;
CREATE INDEX evidence_by_conversation ON evidence (conversation);

INSERT INTO evidence SELECT NULL, find, conversation, number, fix, '' FROM old_evidence;
INSERT OR IGNORE INTO evidence
SELECT NULL, finds.key, conversation, value, '', '' FROM finds, json_each(finds.messages);
INSERT INTO evidence
SELECT memory, NULL, conversation, number, '', '' FROM grounds JOIN messages ON messages.key = grounds.message;
DROP TABLE old_evidence;
DROP TABLE grounds;
ALTER TABLE finds DROP COLUMN messages;

-- What keeps a deleted conversation from coming back: the digest of its id, with that digest again and with
-- those of its messages, which a resumed session repeats under another id.
CREATE TABLE deleted_conversations (
    conversation BLOB NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (digest, conversation)
) STRICT, WITHOUT ROWID;

-- A verdict of the model that read the session. It is `inferred` too, so it yields to a stated one.
ALTER TABLE feedback ADD COLUMN by_model INTEGER NOT NULL DEFAULT 0;
