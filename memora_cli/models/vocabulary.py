"""A tokenizer that loads in milliseconds.

Building a multilingual vocabulary takes the tokenizers library most of a second and up to 300 MB,
and it holds the interpreter lock throughout. But only entries that occur in a text can affect how
that text is split. So the vocabulary is kept as a sorted list, and for each call the library is
given just the entries that occur in its texts. The tokens are the same.
"""

import json
import threading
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
    """Each token's id with its score (Unigram) or the merges that make it (BPE)."""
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
    """Texts to token ids. A special token that a text spells out stays text."""

    def __init__(self, folder: Path, max_tokens: int) -> None:
        spec = (folder / TOKENIZER_FILE).read_bytes().decode()
        self._library: Any = LibraryTokenizer.from_str(spec)
        self._library.no_padding()
        self._library.enable_truncation(max_tokens)
        self._library.encode_special_tokens = True
        self._max_chars = max_tokens * _MAX_CHARS_PER_TOKEN
        self._lock = threading.Lock()
        self._lines: list[str] = []
        if (folder / _ENTRIES_FILE).exists():
            self._lines = (folder / _ENTRIES_FILE).read_bytes().decode().split(_ENTRY_END)
            self._model = json.loads(spec)["model"]

    def encode(self, texts: Sequence[str], *, after: str | None = None) -> list[Tokens]:
        """Each text alone, or as the second of a pair."""
        texts = [text[: self._max_chars] for text in texts]
        first = [] if after is None else [after[: self._max_chars]]
        with self._lock:
            true_ids = self._narrow([*first, *texts]) if self._lines else None
            encodings = [self._library.encode(*first, text) for text in texts]
        if true_ids is None:
            return [Tokens(each.ids, each.type_ids) for each in encodings]
        return [Tokens(_renumbered(each, true_ids), each.type_ids) for each in encodings]

    def _narrow(self, texts: Sequence[str]) -> list[int] | None:
        """Give the library the entries that these texts need. Unigram numbers them anew: say how."""
        normalise = self._library.normalizer.normalize_str if self._library.normalizer else str
        split = self._library.pre_tokenizer.pre_tokenize_str
        words = {word for text in texts for word, _ in split(normalise(text))}
        if self._model["type"] == "BPE":
            entries = self._look_up(words)
            ranked = sorted(
                (rank, token[:cut], token[cut:]) for token, (_, ways) in entries.items() for rank, cut in ways
            )
            self._library.model = models.BPE(
                {token: number for token, (number, _) in entries.items()},
                [(left, right) for _, left, right in ranked],
                ignore_merges=self._model.get("ignore_merges", False),
            )
            return None
        kept = [token for token, _ in self._model["vocab"]]
        entries = self._look_up(words | set(kept))
        tokens = list(dict.fromkeys([*kept, *entries]))
        self._library.model = models.Unigram([(token, entries[token][1]) for token in tokens], 0, False)
        return [entries[token][0] for token in tokens]

    def _look_up(self, words: set[str]) -> dict[str, Any]:
        found = dict(entry for word in words for entry in self._occurring(word))
        return dict(zip(found, json.loads(f"[{','.join(found.values())}]"), strict=True))

    def _occurring(self, word: str) -> Iterator[tuple[str, str]]:
        lines, last = self._lines, len(self._lines) - 1
        for start in range(len(word)):
            place = 0
            for end in range(start + 1, len(word) + 1):
                piece = word[start:end]
                place = bisect_left(lines, piece, place, last)
                token, _, entry = lines[place].partition(_TOKEN_END)
                if token == piece:
                    yield token, entry
                elif not token.startswith(piece):
                    break


def _renumbered(encoding: Any, true_ids: list[int]) -> list[int]:
    """The tokens that frame a text already have their true ids."""
    numbered = zip(encoding.ids, encoding.special_tokens_mask, strict=True)
    return [number if framing else true_ids[number] for number, framing in numbered]
