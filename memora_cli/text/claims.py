"""Comparing statements by what an embedder overlooks: their denials, qualifiers, numbers and names."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import accumulate

from memora_cli.text.passages import Passage, unmarked
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import STOPWORDS, analyse, normalised

_CLAUSE_END = r"[,;!?，；。！？\n]|\.(?!\w)| - |—|\bbut\b|而是|但是"
_DENIAL = (
    r"\b(?:no longer|not|no|never|cannot|without|avoid|stop(?:ped)?|instead of|rather than|\w+n['’]t)\b"
    r"|而不是|不再|不要|不能|不许|不准|不得|禁止|避免|没有|(?<![分特区识级类个告性])别|不(?![过同错少仅断])"
)
_QUALIFIER = r"\b(?:before|after|off|only|until|over|under|up|down|all|some|most|more)\b"
"""Stop words to a search, which still turn a statement into another."""

_BANS = r"\b(?:forbidden|prohibited|banned|deprecated|disabled|off)\b|禁用|废弃"
_DENIED_AFTERWARDS = (
    rf"(?i)(?:^|(?<=[,;，；]))([^,;，；]*)(?:{_BANS}|\b(?:is|are)(?: not|n['’]t)|不要|不能|不得|不许)"
)
_FORBIDS = rf"(?i)[\W_]*(?:{_DENIAL}|{_BANS}|do not|don['’]?ts)[\w ]{{0,16}}[\W_]*"
"""A heading or lead-in that turns the list under it around."""
_RELATION = r"(\b(?:before|after|over|than|from|to|into)\b|[先再从到比])(?=(.{1,30}))"
_NAME = (
    r"`[^`]+`|(?<![\w-])--?[A-Za-z][\w-]*|(?<= )[<>]=?(?= )|(?<![\w.])\d+(?:\.\d+)*\b"
    r"|(?<=[a-z,] )[A-Z][A-Za-z]*|\b(?:except|unless)\b"
)
"""Code, an option, a comparison, a number, a proper name, or the start of an exception."""
_NEEDLESS = (
    r"(?i)\b(?:always|never|make sure|be sure|ensure|remember|every|each|needs?|avoid|instead|rather|"
    r"don['’]t|see|requires?|directly|[a-z]|"
    + "|".join(sorted(filter(str.isascii, STOPWORDS)))
    + r")\b(?![-_/]|\.\w)"
    r"|必须|务必|一定|一律|总是|始终|记得|需要|应该|应当|禁止|严禁|不得|不能|不许|而是|[的了在都要请之使不把]"
)
"""Words that a rewording adds and drops freely. Denials and qualifiers are compared apart from the words."""
_WRAP = r"(?<=[\w,`])[ \t]*\n[ \t]*(?=[a-z]+[ ,.])|(?<=[，、])\n"
_EXAMPLE = r"(?ms)^ *```(?:go|py\w*|[jt]sx?|\w+script|java|kotlin|swift|rust|ruby|php|c|cpp)\n.*?```"
"""Source code under a rule only illustrates it, unlike a command or a piece of configuration."""
_FEWEST_SHARED = 2
_SAME_FRAME = 0.7
_COVERED = 0.75
_NEARBY = 8
"""A sentence may sum up so many on either side of the one that is most like it."""


def affirmed_and_denied(text: str) -> tuple[str, str]:
    """Split a text into what it affirms and what it denies. A denial reaches to the end of its clause."""
    clauses = [re.split(_DENIAL, clause, flags=re.IGNORECASE) for clause in re.split(_CLAUSE_END, text)]
    return " ".join(parts[0] for parts in clauses), " ".join(part for parts in clauses for part in parts[1:])


def qualifiers(text: str) -> set[str]:
    return set(re.findall(_QUALIFIER, text.lower()))


def numbers(text: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)*", re.sub(r"(?<=\d),(?=\d{3})", "", text))


class _Statement:
    def __init__(self, text: str) -> None:
        self.text = text
        self.in_order = _words(text)
        self.words = set(self.in_order)

    def affirmed_and_denied(self) -> tuple[set[str], set[str]]:
        affirmed, denied = affirmed_and_denied(re.sub(_DENIED_AFTERWARDS, r" not \1", self.text))
        return set(_words(affirmed)), set(_words(denied))


class Document:
    """A text in which to look for what a passage says.

    It goes by words alone, since a rule and its opposite have nearly the same vector.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._sentences = _sentences(text)
        bare = list(map(_bare, self._sentences))
        self._bare = "".join(bare)
        self._boundaries = {0, *accumulate(map(len, bare))}

    def quotes(self, passage: Passage) -> bool:
        """Tell whether the text has a passage word for word, whatever its markup and line breaks."""
        sentences = _sentences(passage.text, _lead_of(passage))
        return self._has_sentences(sentences) and _has_names(self._text, " ".join(passage.lead))

    def says(self, passage: Passage) -> bool:
        """Tell whether the text says all that a passage does, in any order of words. In doubt, it doesn't."""
        words = set(_words(passage.text))
        found = [word for word in words if word.rstrip("i") in self._bare]  # "retri" stands for "retry" too
        if len(found) < _COVERED * len(words):
            return False
        prose = re.sub(_EXAMPLE, "", passage.text).strip() or passage.text
        for sentence in _sentences(prose, _lead_of(passage)):
            if not (self._has_sentences([sentence]) or self._restates(_Statement(sentence))):
                return False
        has_numbers = set(numbers(unmarked(passage.text))) <= set(numbers(self._text))
        return has_numbers and _has_names(self._text, " ".join(passage.lead))

    @cached_property
    def _statements(self) -> list[_Statement]:
        return list(map(_Statement, self._sentences))

    def _has_sentences(self, sentences: Iterable[str]) -> bool:
        bare = "".join(map(_bare, sentences))
        start = self._bare.find(bare)
        while start >= 0 and not {start, start + len(bare)} <= self._boundaries:
            start = self._bare.find(bare, start + 1)
        return start >= 0

    def _restates(self, new: _Statement) -> bool:
        """Tell whether one sentence of the text, or a few together, say what another does."""
        statements = self._statements
        overlaps = [(len(new.words & old.words), -len(old.words)) for old in statements]
        if not overlaps or max(overlaps)[0] < _FEWEST_SHARED:
            return False
        at = overlaps.index(max(overlaps))
        closest, nearby = statements[at], statements[max(0, at - _NEARBY) : at + _NEARBY + 1]
        shared = new.words & set().union(*(old.words for old in nearby))
        # In a sentence that is much like the closest, any other word may be the point.
        covered = 1 if len(new.words & closest.words) >= _SAME_FRAME * len(new.words) else _COVERED
        alike = [closest]
        if new.affirmed_and_denied()[1]:  # the closest may only explain a ban that stands beside it
            alike += [old for old in nearby if 2 * len(new.words & old.words) >= len(new.words)]
        text = " ".join(old.text for old in nearby)
        return (
            len(shared) >= covered * len(new.words)
            and qualifiers(new.text) <= qualifiers(text) | {"all"}
            and _has_names(text, new.text)
            and not _exchanges(new, closest)
            and not all(_turns_around(new, old) for old in alike)
        )


@lru_cache(maxsize=64)
def document(text: str) -> Document:
    return Document(text)


def _sentences(text: str, lead: str = "") -> list[str]:
    """Return a text's sentences. Those of a list under a lead-in such as `Never:` start with that."""
    found: list[str] = []
    for line in re.sub(_WRAP, " ", text).split("\n"):
        own = unmarked(line)
        is_item = own != normalised(line)
        if is_item and re.fullmatch(_FORBIDS, lead):
            own = f"never {own}"
        elif own.strip() and not is_item:
            lead = line
        found += sentences(own)
    return found


def _lead_of(passage: Passage) -> str:
    return passage.lead[-1] if passage.lead else passage.heading.rpartition(" > ")[2]


def _bare(sentence: str) -> str:
    return re.sub(r"[\s`*]+", "", sentence).casefold().rstrip(".。")


def _words(text: str) -> list[str]:
    """Return the stems and Han characters that carry a text's meaning, in order."""
    return analyse(re.sub(_NEEDLESS, " ", text), segment=False).phrase.split()


def _turns_around(new: _Statement, old: _Statement) -> bool:
    """Tell whether one sentence denies what the other affirms, beyond a stray word of a shared denial."""
    affirmed, denied = new.affirmed_and_denied()
    old_affirmed, old_denied = old.affirmed_and_denied()
    if denied and denied < old_denied and new.words < old.words:
        return True  # it forbids everywhere what the other forbids in one case
    newly_denied = (denied - affirmed) & (old_affirmed - old_denied)
    newly_affirmed = (affirmed - denied) & (old_denied - old_affirmed)
    if 2 * len(denied & old_denied) > min(len(denied), len(old_denied)):
        return bool(newly_denied and newly_affirmed)
    return bool(newly_denied or newly_affirmed)


def _exchanges(new: _Statement, old: _Statement) -> bool:
    """Tell whether a sentence puts a word in the place of another, or has two words change places."""
    added, dropped = new.words - old.words, old.words - new.words
    if any(map(str.isdigit, added)) and any(map(str.isdigit, dropped)):
        return True
    if _places(new, added) & _places(old, dropped):
        return True
    if len(new.in_order) == len(old.in_order):
        moved = [at for at, word in enumerate(new.in_order) if word != old.in_order[at]]
        if len(moved) == 2 and moved[1] - moved[0] > 1:  # tabs in Go and spaces in Python, or the reverse
            return True
    ours, theirs = _objects(new.text), _objects(old.text)
    return any(
        ours[relation] != theirs[relation] and {ours[relation], theirs[relation]} <= new.words & old.words
        for relation in ours.keys() & theirs.keys()
    )


def _places(statement: _Statement, words: set[str]) -> set[tuple[str, str]]:
    """Return what stands before and after each of some words of a sentence."""
    padded = ["", *statement.in_order, ""]
    return {(padded[at], padded[at + 2]) for at, word in enumerate(statement.in_order) if word in words}


def _objects(sentence: str) -> dict[str, str]:
    """Return the word that each word such as "before" or "from" governs."""
    found = re.findall(_RELATION, sentence.lower())
    return {relation: word for relation, rest in found for word in _words(rest)[:1]}


def _has_names(text: str, sentence: str) -> bool:
    """Tell whether a text has each name, number and piece of code of a sentence, and not within another."""
    for name in re.findall(_NAME, sentence):
        whole = rf"(?ai)(?<![\w.-]){re.escape(name.strip('`'))}(?![-:.]?\w)"
        if re.search(whole, sentence) and not re.search(whole, text):
            return False
    return True
