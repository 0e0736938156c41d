-- Where the last import of a transcript stopped. The columns are those of `conversations.Bookmark`.
CREATE TABLE bookmarks (
    path TEXT NOT NULL,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    skipped INTEGER NOT NULL,
    session TEXT,
    digest BLOB NOT NULL,
    PRIMARY KEY (path, conversation)
) STRICT, WITHOUT ROWID;
CREATE INDEX bookmarks_by_conversation ON bookmarks (conversation);

-- What happened at an agent's tools. A refusal or an interruption has the number of the user's message that
-- explains it, and a fix that of the message before it.
CREATE TABLE incidents (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('refusal', 'interruption', 'fix')),
    command TEXT NOT NULL,
    file TEXT NOT NULL,
    error TEXT NOT NULL,
    fix TEXT NOT NULL,
    at TEXT,
    number INTEGER NOT NULL,
    UNIQUE (conversation, number, kind, fix)
) STRICT;

-- What a waiting find rests on, in any conversation: a message or, where `fix` is set, that incident.
CREATE TABLE evidence (
    find INTEGER NOT NULL REFERENCES finds ON DELETE CASCADE,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    fix TEXT NOT NULL,
    PRIMARY KEY (find, conversation, number, fix)
) STRICT, WITHOUT ROWID;
CREATE INDEX evidence_by_conversation ON evidence (conversation);
INSERT OR IGNORE INTO evidence SELECT finds.key, conversation, value, '' FROM finds, json_each(finds.messages);

-- The messages and fixes that learning has sent to an LLM, or whose find a person has judged.
CREATE TABLE studied (
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    fix TEXT NOT NULL,
    PRIMARY KEY (conversation, number, fix)
) STRICT, WITHOUT ROWID;

-- The words of messages, without their text. The rowid is the message's key. A search adds what is missing.
CREATE VIRTUAL TABLE message_words USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER forget_message_words AFTER DELETE ON messages BEGIN
    DELETE FROM message_words WHERE rowid = old.key;
END;
