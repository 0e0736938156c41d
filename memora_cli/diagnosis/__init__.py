"""Finding out why recall is off: why, lint, eval and status."""
