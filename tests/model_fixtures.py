"""Fixtures for tests that need a model cache of their own, and ways to watch other processes."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from memora_cli import Memora

MEMORA = (sys.executable, "-m", "memora_cli")
TINY = "team/tiny-bert"


def models_of(*, patient=True, **settings):
    """The models under these settings, with `__` for the dots in their keys."""
    dotted = {key.replace("__", "."): value for key, value in settings.items()}
    return Memora(settings=dotted, patient=patient).workspace.models


def eventually(condition, seconds=60):
    """The condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


@pytest.fixture
def hub(home, tmp_path, monkeypatch):
    """An empty cache, and a hub with the tiny embedder that memora is set to use."""
    from model_hub import Hub, bert_files

    with Hub() as server:
        server.models[TINY] = bert_files()
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("MEMORA_EMBEDDING__MODEL", TINY)
        yield server


@pytest.fixture
def own_worker(home, monkeypatch):
    """The worker is on, in a cache that links to the prepared models. It is gone after the test."""
    models_of().fingerprint()
    cache = Path(tempfile.mkdtemp(prefix="memora-"))  # short enough to hold the socket
    for part in ("embedders", "calibrations"):
        (shared := Memora().paths.cache / part).mkdir(exist_ok=True)
        (cache / part).symlink_to(shared)
    monkeypatch.setenv("MEMORA_CACHE", str(cache))
    monkeypatch.setenv("MEMORA_WORKER__ENABLED", "true")
    models = models_of()
    yield cache
    models.unload()
    shutil.rmtree(cache)
