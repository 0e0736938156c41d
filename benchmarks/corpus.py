"""Stores to time: a small one that is really embedded, and large ones grown from it."""

import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from memora_cli import Memora
from memora_cli.memories.indexing import views_of
from memora_cli.memory import Memory
from memora_cli.store import sketches
from memora_cli.text.tokens import has_han

SCHOOL = Path(__file__).with_name("school")
NOISE = 0.005
IMPORTED_AT_ONCE = 20_000


def records(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]


def column(file: Path, name: str) -> list[Any]:
    return [record[name] for record in records(file)]


PROMPTS = column(SCHOOL / "cases.jsonl", "prompt")


def write(file: Path, texts: Sequence[str], first: int = 0) -> Path:
    numbered = enumerate(texts, first)
    file.write_text(
        "".join(json.dumps({"uri": f"note://{n}", "content": text}) + "\n" for n, text in numbered)
    )
    return file


def spliced(sources: Sequence[str], count: int) -> dict[str, tuple[str, str]]:
    """Return distinct texts, each the start of one source and the end of another, with those two."""
    chance = random.Random(0)
    alike = {han: [text for text in sources if has_han(text) == han] for han in (False, True)}
    made: dict[str, tuple[str, str]] = {}
    while len(made) < count:
        first = chance.choice(sources)
        second = chance.choice(alike[has_han(first)])
        start = first[: chance.randint(len(first) // 3, len(first))]
        end = second[chance.randint(len(second) // 3, 2 * len(second) // 3) :]
        made[(start + end)[: 80 if has_han(first + second) else 200].strip()] = first, second
    return made


def view_texts(texts: Sequence[str]) -> list[str]:
    """Return what importing these contents embeds."""
    return list({view.text: None for text in texts for view in views_of(Memory(content=text))})


def grow(home: Path, sources: Sequence[str], count: int) -> None:
    """Import spliced texts. Each view's vector is a mix of its sources' real ones, with a little noise."""
    made, chance = spliced(sources, count), np.random.default_rng(0)
    texts, origins = list(made), {}
    with Memora(home) as memora:
        models = memora.workspace.models
        memora.upkeep.pull_model()
        real = dict(zip(sources, _embedded(memora, sources, home.parent), strict=True))

        def mixed(text: str) -> bytes:
            (first, second), share = (real[source] for source in origins[text]), chance.uniform(0.4, 0.8)
            vector = share * first + (1 - share) * second + chance.normal(0, NOISE, len(first))
            return (vector / np.linalg.norm(vector)).astype("<f4").tobytes()

        models.embed = lambda texts: list(map(mixed, texts))
        for start in range(0, count, IMPORTED_AT_ONCE):
            part = texts[start : start + IMPORTED_AT_ONCE]
            origins = {view: made[text] for text in part for view in view_texts([text])}
            memora.files.import_file(file := write(home.with_suffix(".jsonl"), part, start))
            memora.sources.forget(file)


def multiply(source: Path, home: Path, times: int) -> None:
    """Make a store that holds each memory of another several times, which is quicker than importing.

    A copy has the same words, and vectors that are moved towards those of some other memory.
    """
    shutil.copytree(source, home)
    with Memora(home) as memora:
        db = memora.workspace.db
        memories, views = (db.value(f"SELECT max(key) FROM {table}") for table in ("memories", "views"))
        stored = db.stream("SELECT vector FROM views ORDER BY key")
        vectors, chance = np.array([np.frombuffer(one, "<f4") for (one,) in stored]), np.random.default_rng(0)

        def moved(key: int) -> bytes:
            vector = 2 * vectors[key - 1] + vectors[chance.integers(views)]
            return (vector / np.linalg.norm(vector)).astype("<f4").tobytes()

        def copy(table: str, key: str, last: int, **changed: str) -> None:
            names = {name: name for (name,) in db.rows("SELECT name FROM pragma_table_info(?)", (table,))}
            columns = names | {key: f"{key} + {last * number}"} | changed
            rows = f"SELECT {', '.join(columns.values())} FROM {table} WHERE {key} <= {last}"
            db.run(f"INSERT INTO {table} ({', '.join(columns)}) {rows}")

        db.connection.create_scalar_function("moved", moved)
        db.run("PRAGMA cache_size = -1000000")
        for number in range(1, times):
            with db.write(durable=False):
                renamed = {"id": f"id || '{number}'", "uri": f"uri || '-{number}'", "digest": "randomblob(8)"}
                copy("memories", "key", memories, **renamed)
                copy("words", "rowid", memories)
                copy("views", "key", views, memory=f"memory + {memories * number}", vector="moved(key)")
                sketches.complete(db)


def _embedded(memora: Memora, sources: Sequence[str], folder: Path) -> np.ndarray:
    """Return the sources' real vectors, which are kept in the folder for the next store."""
    file = folder / "sources.npy"
    if not file.exists():
        np.save(file, [np.frombuffer(one, "<f4") for one in memora.workspace.models.embed(sources)])
    return np.load(file)
