import os
from pathlib import Path

import pytest
from hypothesis import settings

MODEL_CACHE = Path(os.environ.get("MEMORA_TEST_CACHE") or Path(__file__).parents[1] / ".cache" / "models")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets its own home and working folder, and shares the prepared models."""
    for name in [name for name in os.environ if name.startswith("MEMORA_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("MEMORA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MEMORA_CACHE", str(MODEL_CACHE))
    monkeypatch.setenv("MEMORA_WORKER__ENABLED", "false")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"
