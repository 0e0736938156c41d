"""Moved."""

from memora_cli.learning.conversations import Learned

__all__ = ["Learned"]
