"""Fixtures for tests that need a model cache of their own, and ways to watch other processes."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from memora_cli import Memora
from memora_cli.models.client import Client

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


def warm_worker():
    """The status of a worker that has the embedder loaded and runs commands, started now if need be."""
    models_of().load()
    subprocess.run([*MEMORA, "hook", "stop"], input=b"{}", check=True, capture_output=True)
    return models_of().worker_status()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


@pytest.fixture
def hub(home, tmp_path, monkeypatch):
    """An empty cache, and a hub with the tiny embedder that memora is set to use."""
    from helpers.model_hub import Hub, bert_files

    with Hub() as server:
        server.models[TINY] = bert_files()
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("MEMORA_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("MEMORA_EMBEDDING__MODEL", TINY)
        yield server


@contextmanager
def worker_cache():
    """A folder for a cache, short enough to hold the socket. Its worker is gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="memora-") as cache:
        yield Path(cache)
        Client(Path(cache), 1).stop_all()


def turn_worker_on(cache, monkeypatch):
    """Use the worker of this cache, which links to the prepared models."""
    models_of().fingerprint()
    for part in ("embedders", "calibrations"):
        (shared := Memora().paths.cache / part).mkdir(exist_ok=True)
        if not (cache / part).exists():
            (cache / part).symlink_to(shared)
    monkeypatch.setenv("MEMORA_CACHE", str(cache))
    monkeypatch.setenv("MEMORA_WORKER__ENABLED", "true")


@pytest.fixture
def own_worker(home, monkeypatch):
    """The worker is on, and not yet running. It is gone after the test."""
    with worker_cache() as cache:
        turn_worker_on(cache, monkeypatch)
        yield cache
