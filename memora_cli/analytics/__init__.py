"""Reports on what was recalled and used."""
