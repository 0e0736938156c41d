import io
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from demo import OUTSIDE
from helpers.llm_server import llm  # noqa: F401
from helpers.model_fixtures import hub, own_worker  # noqa: F401
from hypothesis import settings

from memora_cli import Memora
from memora_cli.__main__ import main

MODEL_CACHE = Path(os.environ.get("MEMORA_TEST_CACHE") or Path(__file__).parents[1] / ".cache" / "models")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets its own home and working folder, and shares the prepared models."""
    for name in [name for name in os.environ if name.startswith(OUTSIDE)]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("MEMORA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MEMORA_CACHE", str(MODEL_CACHE))
    monkeypatch.setenv("MEMORA_WORKER__ENABLED", "false")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


class Done(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def text(self):
        """The output with its wrapping undone."""
        return " ".join(self.out.split())


class CommandLine:
    """Runs `memora` in this process, which keeps the models loaded from test to test."""

    def __call__(self, *arguments, stdin="", code=0):
        """Fails unless the command exits with `code`. None accepts any."""
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        streams = [io.TextIOWrapper(io.BytesIO(content), "utf-8") for content in (data, b"", b"")]
        with pytest.MonkeyPatch.context() as patch:
            for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
                patch.setattr(sys, name, stream)
            patch.setattr(sys, "argv", ["memora", *map(str, arguments)])
            exit_code = main()
        done = Done(exit_code, *(stream.detach().getvalue().decode() for stream in streams[1:]))
        assert code in (None, done.code), done
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)

    def shown(self, prompt, *arguments):
        """The URIs that a recall shows."""
        return [memory["uri"] for memory in self.json("recall", prompt, *arguments)["shown"]]


@pytest.fixture
def cli():
    return CommandLine()


@pytest.fixture
def memora(home):
    """The Python API, on the same home as `cli`."""
    with Memora() as opened:
        yield opened


@pytest.fixture
def no_embedder(home, monkeypatch):
    """Words alone, for tests where meaning doesn't matter. They are much quicker."""
    monkeypatch.setenv("MEMORA_EMBEDDING__PROVIDER", "none")


@pytest.fixture
def example(memora):
    """The small bilingual store of `examples/`."""
    memora.files.import_file(Path(__file__).parents[1] / "examples" / "memories.jsonl")


@pytest.fixture
def pauses(monkeypatch):
    """The waits between tries, which are noted and not sat out."""
    noted = []
    monkeypatch.setattr("httpx_retries.retry.time", SimpleNamespace(sleep=noted.append))
    return noted
