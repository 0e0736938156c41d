"""Finding out how well recall works and what to change: analytics, feedback, why, lint and eval."""
