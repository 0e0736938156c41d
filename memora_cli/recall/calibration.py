"""What an embedder's cosines mean, measured on a small built-in probe and kept beside the models."""

import marshal
import math
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from memora_cli.files import draft_of
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.floating[Any]]

Cosines = TypeVar("Cosines", float, "Floats")

_PROBE = Path(__file__).with_name("probe.toml")
_VERSION = 3
"""Raise it with any change to the probe or to what is measured on it."""
_SHARED_BY_PROMPTS = 0.5
"""How much of the average prompt is taken out of a prompt. All of it would take some meaning too."""
_SHARED_SUBJECT = 0.7
"""How much of what sets a store's memories apart from any notes is expected in its queries too."""
_SHARED_BY_EXAMPLES = 0.9

_known: dict[Path, "Calibration"] = {}


class Language(NamedTuple):
    """The probe's figures in one language."""

    mean_prompt: bytes
    unrelated: float
    related: float
    """The usual cosine of a centred prompt and a note that helps with it."""


class Centres(NamedTuple):
    """What texts of each kind have in common in one store. Taking it out leaves what each is about."""

    notes: bytes
    queries: bytes
    examples: bytes
    example_queries: bytes


class Calibration(NamedTuple):
    english: Language
    chinese: Language
    language_axis: bytes
    """The direction in which a Chinese text differs from its translation."""
    unrelated_notes: float
    """The usual cosine of two notes on different subjects."""
    small_talk: list[bytes]
    mean_note: bytes
    mean_action: bytes

    def centred(self, vector: bytes, han: float) -> bytes:
        """Return a prompt's vector without its language and what all prompts share.

        That discounts the memories that are close to every prompt, and needs no change to stored vectors.
        """
        english, chinese = self.english.mean_prompt, self.chinese.mean_prompt
        own = _combined(
            [vector, english, chinese], [1, -_SHARED_BY_PROMPTS * (1 - han), -_SHARED_BY_PROMPTS * han]
        )
        return _unit(_combined([own, self.language_axis], [1, -cosine(own, self.language_axis)]))

    def centres(self, sample: Sequence[tuple[str, bytes]], *, of_action: bool) -> Centres:
        """Work out a store's centres from a sample of its views. The probe makes up for a small one."""
        prompt = _mean([self.english.mean_prompt, self.chinese.mean_prompt])
        notes = _mean([vector for kind, vector in sample if kind == "gist"] + [self.mean_note] * 8)
        examples = _mean([vector for kind, vector in sample if kind == "example"] + [prompt] * 24)
        usual_query = self.mean_action if of_action else prompt
        queries = _combined([usual_query, notes, self.mean_note], [1, _SHARED_SUBJECT, -_SHARED_SUBJECT])
        examples = _combined([examples], [_SHARED_BY_EXAMPLES])
        return Centres(notes, queries, examples, queries if of_action else examples)

    def closeness(self, cosine: Cosines, han: float) -> Cosines:
        """Rescale a centred prompt's cosine, so that an unrelated note gets 0 and one that helps 1."""
        spans = [language.related - language.unrelated for language in (self.english, self.chinese)]
        # In a language that the model can't read the span is next to nothing, which would magnify noise.
        span = max((1 - han) * spans[0] + han * spans[1], max(spans) / 2, 0.05)
        return (cosine - (1 - han) * self.english.unrelated - han * self.chinese.unrelated) / span

    def similarity(self, cosine: float) -> float:
        """Rescale the cosine of two stored texts, so that unrelated notes get 0 and the same text 1."""
        return (cosine - self.unrelated_notes) / max(0.05, 1 - self.unrelated_notes)


def cosine(vector: bytes, other: bytes) -> float:
    """Return the cosine of two unit vectors."""
    return cosines(vector, [other])[0]


def cosines(vector: bytes, others: Sequence[bytes]) -> list[float]:
    """Return the cosine of a unit vector to each of some others."""
    found: list[float] = (matrix(others) @ matrix([vector])[0]).tolist()
    return found


def matrix(vectors: Sequence[bytes]) -> "Floats":
    import numpy as np  # a recall by words alone never loads it

    return np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1)


def calibration(workspace: Workspace, timeout: float | None = None) -> Calibration:
    """Return the configured embedder's calibration. The first time, that takes a second or two."""
    fingerprint = workspace.models.fingerprint()
    file = workspace.paths.cache / "calibrations" / f"{_VERSION}-{zlib.crc32(fingerprint.encode()):08x}"
    if file not in _known:
        _known[file] = _read(file) or _kept(file, _measure(workspace, timeout))
    return _known[file]


def _measure(workspace: Workspace, timeout: float | None) -> Calibration:
    import tomllib

    probe, embed = tomllib.loads(_PROBE.read_text(encoding="utf-8")), workspace.models.embed
    columns = zip(*probe["subjects"], strict=True)
    asked_en, notes_en, asked_zh, notes_zh = (
        embed(texts, query=at % 2 == 0, timeout=timeout) for at, texts in enumerate(columns)
    )
    axis = _unit(_combined([_mean(asked_zh + notes_zh), _mean(asked_en + notes_en)], [1, -1]))
    apart = [_levels(notes, notes)[0] for notes in (notes_en, notes_zh)]
    small_talk = embed(probe["small_talk"], query=True, timeout=timeout)
    english, chinese = Language(_mean(asked_en), 0, 1), Language(_mean(asked_zh), 0, 1)
    draft = Calibration(
        english=english,
        chinese=chinese,
        language_axis=axis,
        unrelated_notes=min(apart),
        small_talk=small_talk,
        mean_note=_mean(notes_en + notes_zh),
        mean_action=_mean(embed(probe["actions"], query=True, timeout=timeout)),
    )
    # The levels are those of centred prompts, and centring takes all the rest.
    centred_en = [draft.centred(prompt, han=0) for prompt in asked_en]
    centred_zh = [draft.centred(prompt, han=1) for prompt in asked_zh]
    return draft._replace(
        english=Language(english.mean_prompt, *_levels(centred_en, notes_en)),
        chinese=Language(chinese.mean_prompt, *_levels(centred_zh, notes_zh)),
    )


def _levels(prompts: Sequence[bytes], notes: Sequence[bytes]) -> tuple[float, float]:
    """Return the mean cosine of a prompt to the other rows' notes, and to its own row's."""
    rows = [cosines(prompt, notes) for prompt in prompts]
    own = sum(row[at] for at, row in enumerate(rows))
    return (sum(map(sum, rows)) - own) / (len(rows) * (len(rows) - 1)), own / len(rows)


def _combined(vectors: Sequence[bytes], weights: Sequence[float]) -> bytes:
    return bytes((list(weights) @ matrix(vectors)).astype("float32").tobytes())


def _mean(vectors: Sequence[bytes]) -> bytes:
    return _combined(vectors, [1 / len(vectors)] * len(vectors))


def _unit(vector: bytes) -> bytes:
    return _combined([vector], [1 / (math.sqrt(cosine(vector, vector)) or 1)])


def mean_direction(vectors: Sequence[bytes]) -> bytes:
    """Return the unit vector in the middle of some others."""
    return _unit(_mean(vectors))


def across(vector: bytes, centre: bytes) -> bytes:
    """Return the direction in which a vector lies from a centre."""
    return _unit(_combined([vector, centre], [1, -1]))


def _read(file: Path) -> Calibration | None:
    with suppress(OSError, ValueError, EOFError, TypeError):
        data = file.read_bytes()
        if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
            english, chinese, *rest = marshal.loads(data[4:])
            return Calibration(Language(*english), Language(*chinese), *rest)
    return None


def _kept(file: Path, measured: Calibration) -> Calibration:
    data = marshal.dumps((tuple(measured.english), tuple(measured.chinese), *measured[2:]), 4)
    with suppress(OSError):  # a read-only cache only means measuring again
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft_of(file) as draft:
            draft.write_bytes(zlib.crc32(data).to_bytes(4) + data)
    return measured


def similarity(workspace: Workspace, cosine: float) -> float:
    """Rescale a cosine so that unrelated texts get 0 from any embedder, and the same text 1."""
    return calibration(workspace).similarity(cosine)
