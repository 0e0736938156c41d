"""Moved to search.py."""

from memora_cli.recall.search import similar

__all__ = ["similar"]
