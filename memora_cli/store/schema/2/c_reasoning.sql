-- The `reasoning_content` of an assistant's message, which some models want back in later requests.
CREATE TABLE reasoning (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    model TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
