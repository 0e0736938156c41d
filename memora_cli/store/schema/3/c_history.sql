-- The projects in which `init` was run, and whose sessions and commits are therefore kept current.
CREATE TABLE followed_projects (project TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The size and time that each transcript had when it was last read, by a digest of its name.
CREATE TABLE read_transcripts (name BLOB PRIMARY KEY, state TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- A copy is stored only for its episodes. Those were last made when `indexed_message` was the last message.
ALTER TABLE conversations ADD COLUMN is_copy INTEGER NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN indexed_message INTEGER;

-- A forked or resumed session's copy of a message is found by its time.
CREATE INDEX messages_by_time ON messages (at);

-- Release 0.2 took the records of background tasks and other agents' words for the user's. They stay stored,
-- but nothing is to be learned from them. `Message.spoken` tells them apart.
UPDATE messages SET pending = 0 WHERE role = 'user'
    AND (content GLOB '{*"task_id"*"task_type"*}' OR content GLOB '<teammate-message[ >]*');
