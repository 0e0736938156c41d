"""Telling which earlier memory each part of a Markdown file is. It goes by text, never by position."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, pairwise

from memora_cli.memories.writer import Fields
from memora_cli.memory import Memory, Status
from memora_cli.store.origins import Base, Holding, Kind
from memora_cli.store.sources import Location
from memora_cli.sync.merging import misreadings
from memora_cli.text import passages
from memora_cli.text.passages import Passage

SAME_TEXT = 0.6
"""The similarity from which a text counts as an edit of another."""
_SAME_POINT = 0.25
"""And what it must still have without the phrases that many rules repeat."""
_SAME_HEADING = 0.3
"""What a shared heading adds to a similarity."""
_MOST_COMPARED = 25
"""A new text is compared with this many old ones at most, so that the time grows linearly."""
_SECTIONS = ("note://", "lesson://")
"""The memories that a retired rule can be cut out of."""
_PART = re.compile(r"#\d+$")
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+")


@dataclass(eq=False)
class Entry:
    """One memory as a file gives it."""

    place: Location
    name: str
    kind: Kind
    fields: Fields
    cue_file: str | None = None
    where: str = ""
    """Its file and line, as a message names them."""
    links: Sequence[tuple[str, str]] = ()
    """The kind and URI of each."""
    revisions: Sequence[str] = ()
    """Those that an export gives."""
    moves: bool = False
    """Whether a row gives a stored memory another URI or scope."""

    def holding(self, memory_id: str) -> Holding:
        return Holding(self.place, memory_id, self.name, self.cue_file)

    @property
    def uri(self) -> str:
        return str(self.fields["uri"])

    @property
    def text(self) -> str:
        return str(self.fields["content"])

    @property
    def path(self) -> str:
        return self.place.path


@dataclass(eq=False)
class Known:
    """A stored memory that an entry may turn out to be. Its URI and text are those that its file gave."""

    memory: Memory
    base: Base
    holding: Holding | None = None
    """Where the working tree in question holds it."""
    retired_texts: Sequence[str] = ()
    """The other texts that it has had since it was retired, as on other branches."""
    doubles: list["Known"] = field(default_factory=list)
    """Younger memories of the same text, which release 0.2 made when it took the file in a second time."""

    @property
    def uri(self) -> str:
        return str(self.base.fields.get("uri", self.memory.uri))

    @property
    def text(self) -> str:
        return str(self.base.fields.get("content", self.memory.content))

    @property
    def path(self) -> str | None:
        return self.holding and self.holding.place.path

    @property
    def is_retired(self) -> bool:
        """Whether a person took it out of recall, as opposed to its file."""
        by_file = self.base.pruned or self.base.fields.get("status") is Status.ARCHIVED
        return self.memory.status is Status.SUPPRESSED or (
            self.memory.status is Status.ARCHIVED and not by_file
        )


Pairs = dict[Entry, Known]
_Key = Callable[[Entry | Known], Hashable]


def pair_shared(entries: Sequence[Entry], known: Sequence[Known]) -> Pairs:
    """Pair the team's files with memories. A hand edit may change the URI, the text or the file's name."""
    pairs: Pairs = {}
    _pair_equal(pairs, entries, known, lambda part: (part.uri, part.text))
    _pair_equal(pairs, entries, known, lambda part: (part.uri, part.path))
    _pair_equal(pairs, entries, known, lambda part: (part.text, part.path))
    _pair_equal(pairs, entries, known, lambda part: part.uri)
    _pair_equal(pairs, entries, known, lambda part: part.text)
    _pair_equal(pairs, entries, known, lambda part: part.path)
    return pairs


def pair_rules(entries: list[Entry], known: Sequence[Known]) -> Pairs:
    """Pair the parts of rule files with memories. Of two equal candidates, the one listed first wins.

    The rules of a retired memory are cut out of whichever entries have them, which changes `entries`.
    """
    pairs: Pairs = {}
    held = [old for old in known if old.holding]
    _pair_equal(pairs, entries, held, lambda part: (part.uri, part.text))
    _pair_equal(pairs, entries, held, lambda part: (part.path, part.text))
    _pair_equal(pairs, entries, held, lambda part: part.text)
    _pair_misread(pairs, entries, known)
    for retired in [old for old in known if old.is_retired and old.uri.startswith(_SECTIONS)]:
        _gather(retired, entries, known, pairs)
    _pair_equal(pairs, entries, known, lambda part: (part.uri, part.text))
    _pair_equal(pairs, entries, known, lambda part: part.text)
    _pair_similar(pairs, entries, known)
    # A new text under the same heading is a rewrite, unless it replaces a retired one or is a numbered part.
    uris = [entry.uri for entry in entries] + [old.uri for old in known]
    parted = {stem(uri) for uri in uris if _PART.search(uri)}
    rewritable = [old for old in known if stem(old.uri) not in parted and not old.is_retired]
    _pair_equal(pairs, entries, rewritable, lambda part: part.uri)
    return pairs


def is_piece_of(old: Known, entry: Entry) -> bool:
    """Tell whether a memory is one of the sections that a lesson used to be cut into, as by release 0.2."""
    section = entry.uri.replace("lesson://", "note://", 1)
    return section != entry.uri and f"{stem(old.uri)}/".startswith(f"{section}/")


def similarity(text: str, other: str, ignored: frozenset[Hashable] = frozenset()) -> float:
    """Return the share of words and pairs of words that two texts have in common, from 0 to 1."""
    first, second = _shingles(text) - ignored, _shingles(other) - ignored
    if not (first or second):
        return 1.0 if ignored else 0.0
    return 2 * len(first & second) / (len(first) + len(second))


def counterpart(text: str, candidates: Iterable[Passage], neighbours: Iterable[str]) -> Passage | None:
    """Return the passage that is most likely an edit of a text, if any is.

    `neighbours` are the wordings of the rules that the text stood among.
    """
    alike = [passage for passage in candidates if similarity(text, passage.text) >= SAME_TEXT]
    stock = _stock_phrases({wording(text), *neighbours, *(wording(passage.text) for passage in alike)})
    scores = {passage: similarity(text, passage.text, stock) for passage in alike}
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= _SAME_POINT else None


@lru_cache(maxsize=4096)
def wording(text: str) -> str:
    """Return a passage's words alone, which stay as they are when it moves under another lead-in."""
    return " ".join(_WORD.findall(re.sub(r"^\s*\d+[.)、]", "", text).casefold()))


def wordings(text: str) -> set[str]:
    return {wording(passage.text) for passage in passages.split(text)}


def stem(uri: str) -> str:
    """Return the URI of the section that a part belongs to."""
    return _PART.sub("", uri)


@lru_cache(maxsize=1024)
def _shingles(text: str) -> frozenset[Hashable]:
    words = _WORD.findall(text.casefold())
    return frozenset([*words, *pairwise(words)])


def _stock_phrases(rules: set[str]) -> frozenset[Hashable]:
    """Return the words and pairs that more rules have than one rule's old and new wording explain."""
    counts = Counter(shingle for rule in rules for shingle in _shingles(rule))
    return frozenset(shingle for shingle, number in counts.items() if number > 2)


def _unpaired(known: Iterable[Known], pairs: Pairs) -> list[Known]:
    taken = set(pairs.values())
    return [old for old in known if old not in taken]


def _pair_equal(pairs: Pairs, entries: Iterable[Entry], known: Iterable[Known], key: _Key) -> None:
    waiting = defaultdict(list)
    for old in _unpaired(known, pairs):
        waiting[key(old)].append(old)
    for entry in entries:
        if entry not in pairs and waiting[key(entry)]:
            pairs[entry] = waiting[key(entry)].pop(0)


def _pair_misread(pairs: Pairs, entries: Iterable[Entry], known: Iterable[Known]) -> None:
    by_text = {old.text: old for old in reversed(_unpaired(known, pairs))}
    for entry in entries:
        for garbled in misreadings(entry.text):
            if entry not in pairs and garbled.strip() in by_text:
                pairs[entry] = by_text.pop(garbled.strip())


def _pair_similar(pairs: Pairs, entries: Iterable[Entry], known: Iterable[Known]) -> None:
    """Pair the entries that are edits of a memory's text, the most alike first."""
    new, unpaired = [entry for entry in entries if entry not in pairs], _unpaired(known, pairs)
    if not (new and unpaired):
        return
    parts: list[Entry | Known] = [*new, *unpaired]
    rules = {part: wordings(part.text) for part in parts}
    stock = _stock_phrases(set().union(*rules.values()))

    def marks(part: Entry | Known) -> set[Hashable]:
        return {part.uri, stem(part.uri), *rules[part], *_shingles(part.text)}

    def score(entry: Entry, old: Known) -> float:
        if is_piece_of(old, entry) and (old.is_retired or old.memory.content != old.text):
            return 0  # what a person did to one piece must neither retire the lesson nor conflict with it
        common = sum(map(len, rules[entry] & rules[old]))
        if old.is_retired and not common and similarity(entry.text, old.text, stock) < _SAME_POINT:
            return 0  # a new rule must not be retired for what it shares with all the others
        kept = 2 * common / (sum(map(len, rules[entry])) + sum(map(len, rules[old])) or 1)
        return similarity(entry.text, old.text) + kept + _SAME_HEADING * (stem(entry.uri) == stem(old.uri))

    by_mark: dict[Hashable, list[int]] = defaultdict(list)
    for index, old in enumerate(unpaired):
        for mark in marks(old):
            by_mark[mark].append(index)
    scored = []
    for entry in new:
        # A mark that many have tells nothing, so the candidates are those that share most of the rare ones.
        shared = Counter(
            index for mark in marks(entry) if len(by_mark[mark]) <= _MOST_COMPARED for index in by_mark[mark]
        )
        likely = sorted(shared, key=lambda index: (-shared[index], index))[:_MOST_COMPARED]
        scored += [(score(entry, unpaired[index]), entry, unpaired[index]) for index in sorted(likely)]
    taken: set[Known] = set()
    for value, entry, old in sorted(scored, key=lambda triple: -triple[0]):
        if value >= SAME_TEXT and entry not in pairs and old not in taken:
            pairs[entry] = old
            taken.add(old)


def _gather(retired: Known, entries: list[Entry], known: Sequence[Known], pairs: Pairs) -> None:
    """Keep a retired memory's rules together, and apart from the rules that they now stand among."""
    # An unchanged section can regain a rule that moved away earlier, so check it too.
    if retired in pairs.values():
        if not retired.retired_texts:
            return
        del pairs[next(entry for entry, old in pairs.items() if old is retired)]
    in_use = {
        words
        for old in _unpaired(known, pairs)
        if old.holding and not old.is_retired
        for words in wordings(old.text)
    }
    sections = [entry for entry in entries if entry not in pairs and entry.uri.startswith(_SECTIONS)]
    found = _rules_of(retired, sections, in_use)
    if not found:
        return
    home = max(found, key=lambda entry: sum(len(passage.text) for passage in found[entry]))
    stems = Counter(stem(entry.uri) for entry in entries)
    was_whole = sum(stem(old.uri) == stem(retired.uri) for old in known) == 1
    is_whole = len(found) == 1 and was_whole and stems[stem(home.uri)] == 1
    is_most = 2 * sum(passage.end - passage.start for passage in found[home]) >= len(home.text)
    if is_whole and not wordings(home.text) & in_use and (home.uri == retired.uri or is_most):
        pairs[home] = retired  # a section that was retired by its name takes in what is added to it
        return
    text = "".join(_lines_of(entry.text, found[entry]) for entry in found).strip()
    gathered = Entry(home.place, home.name, home.kind, home.fields | {"content": text})
    entries.insert(entries.index(home), gathered)
    for entry, taken in found.items():
        if len(taken) < len(passages.split(entry.text)):
            entry.fields = entry.fields | {"content": _without(entry.text, taken)}
        else:
            entries.remove(entry)
    pairs[gathered] = retired
    if stem(retired.uri) == stem(home.uri):
        gathered.fields["uri"] = retired.uri
    for twin in [entry for entry in entries if entry.uri == gathered.uri and entry is not gathered]:
        renumbered = twin if gathered.uri == retired.uri else gathered
        uris = {entry.uri for entry in entries}
        parts = (f"{stem(twin.uri)}#{number}" for number in count(2))
        renumbered.fields = renumbered.fields | {"uri": next(uri for uri in parts if uri not in uris)}


def _rules_of(retired: Known, entries: Sequence[Entry], in_use: set[str]) -> dict[Entry, list[Passage]]:
    """Return the passages of each entry that are a retired memory's, as they were or edited."""
    own = wordings(retired.text) - in_use
    wanted = own.union(*map(wordings, retired.retired_texts)) - in_use
    parts = {entry: passages.split(entry.text) for entry in entries}
    taken = {
        (entry, passage) for entry in entries for passage in parts[entry] if wording(passage.text) in wanted
    }
    near = {entry for entry, _ in taken} | {entry for entry in entries if entry.path == retired.path}
    for words in sorted(own - {wording(passage.text) for _, passage in taken}):
        new = {
            passage: entry
            for entry in entries
            if entry in near
            for passage in parts[entry]
            if (entry, passage) not in taken and wording(passage.text) not in in_use
        }
        if edited := counterpart(words, new, wanted | in_use):
            taken.add((new[edited], edited))
    found = {entry: [passage for passage in parts[entry] if (entry, passage) in taken] for entry in entries}
    return {entry: own for entry, own in found.items() if own}


def _lines_of(text: str, chosen: Sequence[Passage]) -> str:
    """Return the text with only these passages, and the lead-ins and headers that stand before them."""
    rest = [
        passage
        for passage in passages.split(text)
        if passage not in chosen and passage.start < chosen[-1].start
    ]
    return _without(text[: chosen[-1].end], rest) + "\n"


def _without(text: str, chosen: Sequence[Passage]) -> str:
    for passage in reversed(chosen):
        before, after = text[: passage.start], text[passage.end :]
        if passage.heading and re.match(r"\s*(?:#+ |$)", after):  # a heading that is left empty would show
            before = re.sub(r"(?m)^#+ .*\s*\Z", "", before)
        text = before + after
    return text.strip()
