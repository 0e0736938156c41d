"""Finding memories that hold several topics, and memories that say the same.

Both weigh words first, and meaning where there is an embedder.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from memora_cli.errors import ModelError
from memora_cli.memory import Memory
from memora_cli.recall.calibration import cosine, similarity
from memora_cli.store import vectors
from memora_cli.text.sentences import sentences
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


class _Sentence(NamedTuple):
    text: str
    words: frozenset[str]


def unrelated_sentences(workspace: Workspace, checked: Sequence[Memory]) -> Iterator[tuple[Memory, str, str]]:
    """Yield each memory whose sentences fall into groups that nothing ties, with a sentence from two."""
    has_embedder = bool(checked) and _has_embedder(workspace)
    for done, memory in enumerate(checked):
        workspace.progress("Reading memories", done, len(checked))
        groups = _by_words(workspace, memory.content)
        if len(groups) > 1:
            groups = _by_meaning(workspace, groups) if has_embedder else _by_asides(groups)
        if len(groups) > 1:
            yield memory, groups[0][0].text, groups[1][0].text


def near_duplicates(
    workspace: Workspace, checked: Sequence[Memory], active: Sequence[Memory]
) -> Iterator[tuple[Memory, Memory]]:
    """Yield the older and the newer of two memories that say nearly the same to one caller."""
    ids, reported = {memory.id for memory in checked}, set()
    for first, second, alike in chain(_same_words(ids, active), _close_in_meaning(workspace, ids, active)):
        older, newer = sorted((first, second), key=lambda memory: (memory.updated_at, memory.uri, memory.id))
        if older.id in reported or not (first.scope.sees(second.scope) or second.scope.sees(first.scope)):
            continue
        if alike >= _SAME or _shared_words(workspace, first, second) >= _SHARED_WORDS:
            reported.add(older.id)
            yield older, newer


def _has_embedder(workspace: Workspace) -> bool:
    try:
        workspace.embedder()
    except ModelError as error:
        workspace.notify(f"Topics and duplicates are judged by words alone: {error}")
        return False
    return True


def _by_words(workspace: Workspace, content: str) -> list[list[_Sentence]]:
    texts: list[str] = []
    for sentence in sentences(content)[:_SENTENCES_READ]:
        if texts and (_CONTINUES.match(sentence) or texts[-1].rstrip().endswith((":", "：", "；"))):
            texts[-1] += sentence
        else:
            texts.append(sentence)
    if len(texts) < 2:
        return []
    analysed = zip(texts, workspace.models.analyse(texts), strict=True)
    read = [_Sentence(text.strip(), frozenset(analysis.words)) for text, analysis in analysed]
    groups = [[sentence] for sentence in read if len(sentence.words) >= _FEWEST_WORDS]
    return _joined(groups, lambda first, second: bool(first.words & second.words))


def _by_meaning(workspace: Workspace, groups: list[list[_Sentence]]) -> list[list[_Sentence]]:
    texts = [sentence.text for group in groups for sentence in group]
    embedded = dict(zip(texts, workspace.models.embed(texts), strict=True))

    def related(first: _Sentence, second: _Sentence) -> bool:
        aside = _ASIDE.match(first.text) or _ASIDE.match(second.text)
        alike = similarity(workspace, cosine(embedded[first.text], embedded[second.text]))
        return alike >= (_RELATED_AFTER_ASIDE if aside else _RELATED)

    return _joined(groups, related)


def _by_asides(groups: list[list[_Sentence]]) -> list[list[_Sentence]]:
    """Without an embedder, only a sentence that announces a change of subject counts as one."""
    return [groups[0], *(group for group in groups[1:] if _ASIDE.match(group[0].text))]


def _joined(
    groups: Sequence[list[_Sentence]], tied: Callable[[_Sentence, _Sentence], bool]
) -> list[list[_Sentence]]:
    """Merge every two groups that have a tied pair of sentences, keeping their order."""
    joined: list[list[_Sentence]] = []
    for group in groups:
        near = [known for known in joined if any(tied(first, second) for first in known for second in group)]
        if near:
            near[0] += [sentence for known in (*near[1:], group) for sentence in known]
            joined = [known for known in joined if known not in near[1:]]
        else:
            joined.append(list(group))
    return joined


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


def _shared_words(workspace: Workspace, first: Memory, second: Memory) -> float:
    mine, theirs = (set(found.words) for found in workspace.models.analyse([first.content, second.content]))
    return len(mine & theirs) / (len(mine | theirs) or 1)
