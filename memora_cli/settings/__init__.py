"""The settings: their schema, their file and the tiers."""
