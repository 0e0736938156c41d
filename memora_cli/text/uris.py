"""URIs for memories that were given none."""

import re
import unicodedata

from memora_cli.memory import Memory, MemoryType
from memora_cli.text.digests import digest

_SLUG_COLUMNS = 24
_DOMAINS = {kind: kind.lower() for kind in MemoryType} | {MemoryType.TASK_PROGRESS: "task"}


def slug(text: str, columns: int = _SLUG_COLUMNS) -> str:
    """Return the text's first words, in their own script, as a path segment about `columns` wide."""
    joined = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text[:400]).lower()))
    used = 0
    for position, char in enumerate(joined):
        used += 2 if unicodedata.east_asian_width(char) == "W" else 1
        if used > columns:
            whole_words = joined[: position + 1].rpartition("_")[0]
            return whole_words if char.isascii() and whole_words else joined[:position].rstrip("_")
    return joined


def made_uri(memory: Memory, digits: int = 4) -> str:
    """Return a URI for a text: the same in every store, and kept apart from similar texts by a digest."""
    path = "_".join(
        filter(None, [slug(memory.title or memory.content), digest(memory.content).hex()[:digits]])
    )
    return f"{_DOMAINS[memory.type]}://{path}"
