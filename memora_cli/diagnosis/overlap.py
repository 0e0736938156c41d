"""Finding memories that hold several topics, and memories that say the same.

Both weigh words first, and meaning where there is an embedder.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, combinations

from memora_cli.errors import ModelError
from memora_cli.memories.similarity import Similarity, by_meaning
from memora_cli.memory import Memory
from memora_cli.recall.calibration import similarity
from memora_cli.store import vectors
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse
from memora_cli.workspace import Workspace

_SENTENCES_READ = 12
_FEWEST_WORDS = 2
_RELATED = 0.14
_RELATED_AFTER_ASIDE = 0.35
_ASIDE = re.compile(
    r"(?:also|btw|by the way|separately|unrelated|on another note|besides)\b|另外|此外|顺便|还有|对了", re.I
)
_CONTINUES = re.compile(
    r"(?:it|its|they|their|this|that|these|those|he|she|so|but|then|otherwise|because|after that|if|only)\b"
    r"|它|他|她|这|那|该|其|否则|因为|所以|因此|但|然后|之后|如果|只",
    re.I,
)
_ALIKE = 0.85
_SAME = 0.95
_SHARED_WORDS = 0.4
"""Long texts on one subject come close in meaning too, so a duplicate must also share words."""
_ROWS_AT_ONCE = 256
_NEAREST = 10


def unrelated_sentences(workspace: Workspace, checked: Sequence[Memory]) -> Iterator[tuple[Memory, str, str]]:
    """Yield each memory with its first sentence and another, where no chain of sentences ties the two."""
    has_embedder = True
    try:
        workspace.embedder()
    except ModelError as error:
        workspace.notify(f"Topics and duplicates are judged by words alone: {error}")
        has_embedder = False
    for done, memory in enumerate(checked):
        workspace.progress("Reading memories", done, len(checked))
        texts = _statements(memory.content)
        apart = _apart(texts, lambda first, second: bool(_words(first) & _words(second)))
        if apart and has_embedder:
            apart = _apart(texts, partial(_are_related, by_meaning(workspace, texts)))
        elif apart:  # only a sentence that announces a change of subject counts as one
            apart = list(filter(_ASIDE.match, apart))
        if apart:
            yield memory, texts[0], apart[0]


def near_duplicates(
    workspace: Workspace, checked: Sequence[Memory], active: Sequence[Memory]
) -> Iterator[tuple[Memory, Memory]]:
    """Yield the older and the newer of two memories that say nearly the same to one caller."""
    ids, reported = {memory.id for memory in checked}, set()
    for first, second, alike in chain(_same_words(ids, active), _close_in_meaning(workspace, ids, active)):
        older, newer = sorted((first, second), key=lambda memory: (memory.updated_at, memory.uri, memory.id))
        if older.id in reported or not (first.scope.sees(second.scope) or second.scope.sees(first.scope)):
            continue
        mine, theirs = _words(first.content), _words(second.content)
        if alike >= _SAME or len(mine & theirs) > _SHARED_WORDS * len(mine | theirs):
            reported.add(older.id)
            yield older, newer


def _statements(content: str) -> list[str]:
    """Return a text's sentences that say something, each with those that only continue it."""
    texts: list[str] = []
    for sentence in sentences(content)[:_SENTENCES_READ]:
        if texts and (_CONTINUES.match(sentence) or texts[-1].rstrip().endswith((":", "：", "；"))):
            texts[-1] += sentence
        else:
            texts.append(sentence)
    return [text.strip() for text in texts if len(_words(text)) >= _FEWEST_WORDS]


def _apart(texts: Sequence[str], are_tied: Callable[[str, str], bool]) -> list[str]:
    """Return the texts that cannot be reached from the first, going from each to those tied to it."""
    reached = list(texts[:1])
    for known in reached:
        reached += [text for text in texts if text not in reached and are_tied(known, text)]
    return [text for text in texts if text not in reached]


def _are_related(alike: Similarity, first: str, second: str) -> bool:
    enough = _RELATED_AFTER_ASIDE if _ASIDE.match(first) or _ASIDE.match(second) else _RELATED
    return bool(_words(first) & _words(second)) or alike(first, second) >= enough


@lru_cache(maxsize=_SENTENCES_READ)
def _words(text: str) -> frozenset[str]:
    return frozenset(analyse(text).words)


def _same_words(checked: set[str], active: Sequence[Memory]) -> Iterator[tuple[Memory, Memory, float]]:
    by_text = defaultdict(list)
    for memory in active:
        by_text[" ".join(re.findall(r"\w+", memory.content.casefold())) or memory.content].append(memory)
    for twins in by_text.values():
        yield from (
            (first, second, 1.0)
            for first, second in combinations(twins, 2)
            if {first.id, second.id} & checked
        )


def _close_in_meaning(
    workspace: Workspace, checked: set[str], active: Sequence[Memory]
) -> Iterator[tuple[Memory, Memory, float]]:
    import numpy as np

    gists = vectors.gists(workspace.db, (memory.id for memory in active))
    if not (embedded := [memory for memory in active if memory.id in gists]):
        return
    matrix = np.frombuffer(b"".join(gists[memory.id] for memory in embedded), "<f4").reshape(
        len(embedded), -1
    )
    wanted = [at for at, memory in enumerate(embedded) if memory.id in checked]
    at_zero, at_one = similarity(workspace, 0), similarity(workspace, 1)
    for start in range(0, len(wanted), _ROWS_AT_ONCE):
        workspace.progress("Comparing memories", start, len(wanted))
        rows = wanted[start : start + _ROWS_AT_ONCE]
        alike = at_zero + (at_one - at_zero) * (matrix[rows] @ matrix.T)  # similarity is linear in the cosine
        for at, row in zip(rows, alike, strict=True):
            close = np.flatnonzero(row >= _ALIKE)
            nearest = close[np.argsort(-row[close])][:_NEAREST]
            yield from (
                (embedded[at], embedded[other], float(row[other])) for other in nearest if other != at
            )
