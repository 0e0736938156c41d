"""Turning conversations into lessons: one pipeline, review and evolution."""
