import pytest
from helpers.sessions import repository
from helpers.transcripts import write


@pytest.fixture
def shop(home, tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "VISUAL", "EDITOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(repository(tmp_path / "shop", "git@example.com:team/shop.git"))
    (tmp_path / "shop" / "package.json").touch()
    return tmp_path / "shop"


@pytest.fixture
def session(shop, tmp_path):
    def session(name, *entries, folder=shop):
        own = [entry | {"sessionId": name, "cwd": str(folder)} for entry in entries]
        return write(tmp_path / "user" / ".claude" / "projects" / "-shop" / f"{name}.jsonl", *own)

    return session


@pytest.fixture
def review_all(home, monkeypatch):
    monkeypatch.setenv("MEMORA_EXTRACTION__REVIEW_ALL", "true")
