CREATE TABLE conversations (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT,
    user TEXT,
    project TEXT,
    scene TEXT NOT NULL CHECK (scene IN ('direct', 'group')),
    token_limit INTEGER
) STRICT;

-- `number` counts from 1 within a conversation. A message is pending until extraction has read it.
CREATE TABLE messages (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('user', 'assistant', 'tool')),
    at TEXT NOT NULL,
    speaker TEXT,
    tool_call_id TEXT,
    tool_calls TEXT,
    content TEXT NOT NULL,
    UNIQUE (conversation, number)
) STRICT;
