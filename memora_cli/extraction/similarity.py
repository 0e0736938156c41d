"""The name under which benchmarks/likeness.py imports `by_meaning`."""

from memora_cli.write.similarity import by_meaning as gauge

__all__ = ["gauge"]
