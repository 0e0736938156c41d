-- A project's answer to whether a model may go on learning there. Without a provider the answer was no.
-- Only what was said or written from `since` on may be sent. `untold` counts the lessons that no hook has announced.
CREATE TABLE learning_consents (
    project TEXT PRIMARY KEY,
    provider TEXT,
    since TEXT NOT NULL,
    untold INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
