"""A tokenizer that loads in milliseconds.

Building a multilingual vocabulary takes the tokenizers library most of a second and up to 300 MB,
and it holds the interpreter lock throughout. But only entries that occur in a text can affect how
that text is split. So the vocabulary is kept as a sorted list, and for each call the library is
given just the entries that occur in its texts. The tokens are the same.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer as LibraryTokenizer
from tokenizers import models

TOKENIZER_FILE = "tokenizer.json"
_ENTRIES_FILE = "vocabulary.txt"
_TOKEN_END, _ENTRY_END = "\0", "\1"  # they sort before anything that a token holds
_BPE_EXTRAS = ("unk_token", "dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")
_MAX_CHARS_PER_TOKEN = 16


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]


def write_tokenizer(source: Path, folder: Path) -> None:
    """Put a tokenizer into `folder`, with its vocabulary set apart where that is safe."""
    spec = json.loads(source.read_bytes())
    entries = _entries(spec)
    if entries and not any(_TOKEN_END in token or _ENTRY_END in token for token in entries):
        lines = sorted(token + _TOKEN_END + json.dumps(entry) for token, entry in entries.items())
        (folder / _ENTRIES_FILE).write_bytes(_ENTRY_END.join(lines).encode())
        spec["model"] = _emptied(spec["model"])
        spec["added_tokens"] = []
    (folder / TOKENIZER_FILE).write_bytes(json.dumps(spec).encode())


def _entries(spec: dict[str, Any]) -> dict[str, list[Any]]:
    """Return each token's id with its score (Unigram) or the merges that make it (BPE)."""
    model = spec["model"]
    added_words = [t for t in spec["added_tokens"] if not (t["special"] or t["content"].startswith("<|"))]
    if added_words or not spec.get("pre_tokenizer"):
        return {}
    if model.get("type") == "Unigram" and model["unk_id"] is not None and not model.get("byte_fallback"):
        return {token: [number, score] for number, (token, score) in enumerate(model["vocab"])}
    if model.get("type") == "BPE" and not any(model.get(extra) for extra in _BPE_EXTRAS):
        merges = defaultdict(list)
        for rank, merge in enumerate(model["merges"]):
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            merges[left + right].append((rank, len(left)))
        return {token: [number, merges[token]] for token, number in model["vocab"].items()}
    return {}


def _emptied(model: dict[str, Any]) -> dict[str, Any]:
    if model["type"] == "BPE":
        return model | {"vocab": {}, "merges": []}
    # Unigram scores an unknown character from the lowest score there is, so that must stay.
    unknown = model["vocab"][model["unk_id"]]
    return model | {"vocab": [unknown, min(model["vocab"], key=lambda entry: entry[1])], "unk_id": 0}


class Tokenizer:
    """Turns texts into token ids, for any number of threads. A special token in a text stays text."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        self._spec = (folder / TOKENIZER_FILE).read_bytes().decode()
        self._max_tokens = max_tokens
        self._max_chars = max_tokens * _MAX_CHARS_PER_TOKEN
        self._idle = [self._new_library()]
        self._lines: list[str] = []
        if (folder / _ENTRIES_FILE).exists():
            self._lines = (folder / _ENTRIES_FILE).read_bytes().decode().split(_ENTRY_END)
            self._model = json.loads(self._spec)["model"]
            self._longest = max(line.find(_TOKEN_END) for line in self._lines)

    def encode(self, texts: Sequence[str], *, after: str | None = None) -> list[Tokens]:
        """Return the tokens of each text, alone or as the second of a pair."""
        texts = [text[: self._max_chars] for text in texts]
        first = [] if after is None else [after[: self._max_chars]]
        # No other thread narrows this one meanwhile, so a query never waits for an import.
        try:
            library = self._idle.pop()
        except IndexError:
            library = self._new_library()
        true_ids = self._narrow(library, [*first, *texts]) if self._lines else None
        encodings = [library.encode(*first, text) for text in texts]
        self._idle.append(library)
        if true_ids is None:
            return [Tokens(encoding.ids, encoding.type_ids) for encoding in encodings]
        return [Tokens(_renumbered(encoding, true_ids), encoding.type_ids) for encoding in encodings]

    def _new_library(self) -> Any:
        library = LibraryTokenizer.from_str(self._spec)
        library.no_padding()
        library.enable_truncation(self._max_tokens)
        library.encode_special_tokens = True
        return library

    def _narrow(self, library: Any, texts: Sequence[str]) -> list[int] | None:
        """Give the library the entries that these texts need. Return their true ids if it renumbers them."""
        normalise = library.normalizer.normalize_str if library.normalizer else str
        split = library.pre_tokenizer.pre_tokenize_str
        # A word is at least one token, so those beyond the limit are cut off whatever they are.
        words = {word for text in texts for word, _ in split(normalise(text))[: self._max_tokens]}
        if self._model["type"] == "BPE":
            entries = self._look_up(words)
            ranked = sorted(
                (rank, token[:cut], token[cut:]) for token, (_, ways) in entries.items() for rank, cut in ways
            )
            library.model = models.BPE(
                {token: number for token, (number, _) in entries.items()},
                [(left, right) for _, left, right in ranked],
                ignore_merges=self._model.get("ignore_merges", False),
            )
            return None
        kept = [token for token, _ in self._model["vocab"]]
        entries = self._look_up(words | set(kept))
        tokens = list(dict.fromkeys([*kept, *entries]))
        library.model = models.Unigram([(token, entries[token][1]) for token in tokens], 0, False)
        return [entries[token][0] for token in tokens]

    def _look_up(self, words: set[str]) -> dict[str, Any]:
        # Tokens are short, so in a long run of one character nearly every start is like another.
        starts = {word[at : at + self._longest] for word in words for at in range(len(word))}
        found = dict(entry for start in starts for entry in self._prefixes(start))
        return dict(zip(found, json.loads(f"[{','.join(found.values())}]"), strict=True))

    def _prefixes(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield each token that the text starts with, and its entry."""
        lines, place, last = self._lines, 0, len(self._lines) - 1
        for end in range(1, len(text) + 1):
            piece = text[:end]
            place = bisect_left(lines, piece, place, last)
            token, _, entry = lines[place].partition(_TOKEN_END)
            if token == piece:
                yield token, entry
            elif not token.startswith(piece):
                break


def _renumbered(encoding: Any, true_ids: list[int]) -> list[int]:
    """Return an encoding's true ids. The tokens that frame a text have theirs already."""
    numbered = zip(encoding.ids, encoding.special_tokens_mask, strict=True)
    return [number if framing else true_ids[number] for number, framing in numbered]
