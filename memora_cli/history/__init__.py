"""Reading transcripts and commits into conversations and episodes, and keeping those current."""
