"""Which of the memories that a model was given its reply names."""

import re
from collections.abc import Sequence

from memora_cli.recall.block import without_blocks


def cited(reply: str, uris: Sequence[str]) -> set[str]:
    """Those URIs that stand in a reply whole, not as the start or end of a longer one."""
    if not uris:
        return set()
    longest_first = "|".join(map(re.escape, sorted(uris, key=len, reverse=True)))
    # Only ASCII continues a URI, since Chinese prose runs on without a space.
    return set(re.findall(rf"(?a)(?<![^\W_])({longest_first})(?![-_./]*[^\W_])", without_blocks(reply)))
