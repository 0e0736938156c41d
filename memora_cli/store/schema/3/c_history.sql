-- A forked or resumed session's copy of a message is found by its time.
CREATE INDEX messages_by_time ON messages (at);

-- Release 0.2 took the records of background tasks and other agents' words for the user's. They stay stored,
-- but nothing is to be learned from them. `Message.spoken` tells them apart.
UPDATE messages SET pending = 0 WHERE role = 'user'
    AND (content GLOB '{*"task_id"*"task_type"*}' OR content GLOB '<teammate-message[ >]*');
