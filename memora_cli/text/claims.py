"""Comparing statements by what an embedder overlooks: their denials, qualifiers, numbers and names."""

import re
from functools import lru_cache
from itertools import accumulate

from memora_cli.text.passages import Passage, unmarked
from memora_cli.text.sentences import sentences

_CLAUSE_END = r"[,;!?，；。！？\n]|\.(?!\w)|\bbut\b|而是|但是"
_DENIAL = (
    r"\b(?:no longer|not|no|never|cannot|without|avoid|stop(?:ped)?|instead of|rather than|\w+n['’]t)\b"
    r"|而不是|不再|不要|不能|不许|不准|不得|禁止|避免|没有|(?<![分特区识级类个告性])别|不(?![过同错少仅断])"
)
_QUALIFIER = r"\b(?:before|after|off|only|until|over|under|up|down|all|some|most|more)\b"
"""Stop words to a search, which still turn a statement into another."""


def affirmed_and_denied(text: str) -> tuple[str, str]:
    """Split a text into what it affirms and what it denies. A denial reaches to the end of its clause."""
    clauses = [re.split(_DENIAL, clause, flags=re.IGNORECASE) for clause in re.split(_CLAUSE_END, text)]
    return " ".join(parts[0] for parts in clauses), " ".join(part for parts in clauses for part in parts[1:])


def qualifiers(text: str) -> set[str]:
    return set(re.findall(_QUALIFIER, text.lower()))


def numbers(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)*", re.sub(r"(?<=\d),(?=\d{3})", "", text))


class Document:
    """A text in which to look for what a passage says. It needs no Markdown parser and no model."""

    def __init__(self, text: str) -> None:
        bare = [_bare(sentence) for sentence in _statements(text)]
        self._bare = "".join(bare)
        self._boundaries = {0, *accumulate(map(len, bare))}

    def says(self, passage: Passage, *, word_for_word: bool = False) -> bool:
        return self._quotes("".join(map(_bare, _statements(passage.text))))

    def _quotes(self, bare: str) -> bool:
        """Tell whether the text has these words as whole sentences, however its lines are wrapped."""
        start = self._bare.find(bare)
        while start >= 0 and not {start, start + len(bare)} <= self._boundaries:
            start = self._bare.find(bare, start + 1)
        return start >= 0


@lru_cache(maxsize=64)
def document(text: str) -> Document:
    return Document(text)


def _statements(text: str) -> list[str]:
    return [sentence for line in text.split("\n") for sentence in sentences(unmarked(line))]


def _bare(sentence: str) -> str:
    return re.sub(r"[\s`*]+", "", sentence).casefold().rstrip(".。")
