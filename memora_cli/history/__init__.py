"""Reading transcripts into conversations."""
