"""Stores to time: a small one that is really embedded, and large ones grown from it."""

import json
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from memora_cli import Memora
from memora_cli.memory import Memory
from memora_cli.text.tokens import has_han
from memora_cli.write.views import views_of

SCHOOL = Path(__file__).with_name("school")
NOISE = 0.005


def column(file: Path, name: str) -> list[str]:
    return [json.loads(line)[name] for line in file.read_bytes().splitlines() if line.strip()]


def write(file: Path, texts: Sequence[str]) -> Path:
    lines = (json.dumps({"uri": f"note://{n}", "content": text}) + "\n" for n, text in enumerate(texts))
    file.write_text("".join(lines), encoding="utf-8")
    return file


def spliced(sources: Sequence[str], count: int) -> dict[str, tuple[str, str]]:
    """Distinct texts, each the start of one source and the end of another in its language, with those two."""
    chance = random.Random(0)
    alike = {han: [text for text in sources if has_han(text) == han] for han in (False, True)}
    made: dict[str, tuple[str, str]] = {}
    while len(made) < count:
        first = chance.choice(sources)
        second = chance.choice(alike[has_han(first)])
        start, end = first[: chance.randint(len(first) // 3, len(first))], second[len(second) // 2 :]
        made[(start + end)[: 80 if has_han(first + second) else 200].strip()] = first, second
    return made


def view_texts(texts: Sequence[str]) -> list[str]:
    """What importing these contents embeds."""
    return [view.text for text in texts for view in views_of(Memory(content=text))]


def grow(home: Path, sources: Sequence[str], count: int) -> None:
    """Import spliced texts. Each one's vector is a mix of its sources' real ones, with a little noise."""
    made, chance = spliced(sources, count), np.random.default_rng(0)
    with Memora(home) as memora:
        models = memora.workspace.models
        memora.upkeep.pull_model()
        real = dict(zip(sources, (np.frombuffer(one, "<f4") for one in models.embed(sources)), strict=True))
        embed = models.embed

        def mixed(text: str) -> bytes:
            if text not in made:
                return embed([text])[0]
            (first, second), share = (real[source] for source in made[text]), chance.uniform(0.4, 0.8)
            vector = share * first + (1 - share) * second + chance.normal(0, NOISE, len(first))
            return (vector / np.linalg.norm(vector)).astype("<f4").tobytes()

        models.embed = lambda texts: list(map(mixed, texts))
        memora.files.import_file(write(home.with_suffix(".jsonl"), list(made)))
