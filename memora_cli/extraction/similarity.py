"""How alike texts are that are not stored: by meaning, or by their words where there is no embedder."""

import math
from collections.abc import Callable, Iterable

from memora_cli.errors import ModelError
from memora_cli.recall.calibration import cosine
from memora_cli.recall.similarity import similarity
from memora_cli.workspace import Workspace

Gauge = Callable[[str, str], float]
"""For two of the texts that it was made for: 0 if they are unrelated, and 1 if they are the same."""


def gauge(workspace: Workspace, texts: Iterable[str]) -> Gauge:
    unique = list(dict.fromkeys(texts))
    try:
        vectors = dict(zip(unique, workspace.models.embed(unique), strict=True))
    except ModelError:
        return word_gauge(workspace, unique)
    return lambda one, other: similarity(workspace, cosine(vectors[one], vectors[other]))


def word_gauge(workspace: Workspace, texts: Iterable[str]) -> Gauge:
    unique = list(dict.fromkeys(texts))
    words = {text: set(one.words) for text, one in zip(unique, workspace.models.analyse(unique), strict=True)}
    return lambda one, other: (
        len(words[one] & words[other]) / (math.sqrt(len(words[one]) * len(words[other])) or 1)
    )
