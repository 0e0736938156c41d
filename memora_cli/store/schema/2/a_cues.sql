-- When a memory is needed. An example is a text, or an object with `text` and `for`.
ALTER TABLE memories ADD COLUMN examples TEXT NOT NULL DEFAULT '[]';
ALTER TABLE memories ADD COLUMN paths TEXT NOT NULL DEFAULT '[]';
ALTER TABLE memories ADD COLUMN commands TEXT NOT NULL DEFAULT '[]';
ALTER TABLE memories ADD COLUMN guard INTEGER NOT NULL DEFAULT 0;
