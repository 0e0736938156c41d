"""Text, files and conversations become memories."""
