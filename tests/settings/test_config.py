"""Settings: where they come from, and changing them safely."""

import sys

import pytest

from memora_cli import Memora, SettingsError

KEY = "recall.display.min_display_score"


@pytest.fixture
def file(home):
    home.mkdir()
    return home / "config.toml"


def test_flag_beats_variable_beats_file_beats_default(cli, monkeypatch):
    assert cli("config", "get", KEY).out == "0.6\n"
    cli("config", "set", KEY, "0.7")
    assert cli("config", "get", KEY).out == "0.7\n"
    monkeypatch.setenv("MEMORA_RECALL__DISPLAY__MIN_DISPLAY_SCORE", "0.8")
    assert cli("config", "get", KEY).out == "0.8\n"
    assert "overrides the file" in cli("config", "set", KEY, "0.5").err
    assert cli("--set", f"{KEY}=0.9", "config", "get", KEY).out == "0.9\n"
    [setting] = cli.json("config", "list", "--changed", KEY, "--set", f"{KEY}=0.9")
    assert (setting["source"], setting["default"]) == ("--set", 0.6)


def test_set_and_unset_keep_comments_and_other_keys(cli, file):
    file.write_text("# ours\n[recall.display]\nmin_display_score = 0.7 # tuned\n\n[future]\nthing = 1\n")
    cli("config", "set", KEY, "0.65")
    cli("config", "set", "recall.recency.priority_exempt", "-1")
    assert "# ours\n[recall.display]\nmin_display_score = 0.65 # tuned" in file.read_text()
    assert "thing = 1" in file.read_text()
    cli("config", "unset", KEY)
    assert cli.json("config", "get", KEY) == 0.6
    assert cli.json("config", "get", "recall.recency.priority_exempt") == -1


@pytest.mark.parametrize(
    "text",
    [
        'recall.display.style = "pointers"\nllm.model = "x"\n',
        'recall = { display = { style = "pointers" } }\n[llm]\nmodel = "x"\n',
        '[recall]\ndisplay.style = "pointers"\n[llm]\nmodel = "x"\n[recall.recency]\n',
    ],
)
def test_any_layout_of_the_file_keeps_its_meaning(cli, file, text):
    file.write_text(text)
    changes = {"recall.safety.timeout_ms": 900, KEY: 0.7, "llm.max_retries": 1}
    for key, value in changes.items():
        cli("config", "set", key, value)
    in_file = {one["key"]: one["value"] for one in cli.json("config", "list") if one["source"] == "file"}
    assert in_file == changes | {"recall.display.style": "pointers", "llm.model": "x"}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (KEY, "1.5", "from 0 to 1"),
        (KEY, "nan", "from 0 to 1"),
        ("reranker.enabled", "maybe", "true or false"),
        ("reranker.strategy", "best", "one of mmr"),
        ("recall.display.min_score", "0.5", f"Did you mean {KEY}?"),
        ("top_k", "3", "Did you mean recall_engine.top_k?"),
        ("recall_engine.injection_hybrid_min_preset", "quality", "min ≤ base ≤ max"),
    ],
)
def test_a_bad_setting_is_refused_and_nothing_is_written(cli, file, key, value, message):
    assert message in cli("config", "set", key, value, code=2).err
    assert not file.exists()


def test_a_key_given_for_its_variable_is_not_repeated(cli):
    assert "sk-abc" not in cli("config", "set", "llm.api_key_env", "sk-abc-123", code=2).err


def test_a_bad_value_in_the_file_names_its_key_and_resets_nothing_else(cli, file):
    file.write_text('[recall.display]\nmin_display_score = "high"\n[recall_engine]\ntop_k = 9\n')
    assert KEY in cli("recall", "anything", code=2).err
    assert KEY in cli("config", "get", KEY, code=2).err
    assert KEY in cli.json("status")["problems"][0]
    assert cli("config", "get", "recall_engine.top_k").out == "9\n"
    assert cli("config", "set", KEY, "0.7").err == ""
    assert cli("config", "get", "recall_engine.top_k").out == "9\n"


def test_a_file_that_is_not_toml_is_never_overwritten(cli, file):
    file.write_text("[recall\n")
    assert "line 1" in cli("config", "set", KEY, "0.7", code=2).err
    assert "not valid TOML" in cli("config", "get", KEY, code=2).err
    assert file.read_text() == "[recall\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_file_saved_on_windows_loads(cli, file, encoding):
    file.write_bytes('# 设置\r\n[scope]\r\nuser = "小组"\r\n'.encode(encoding))
    cli("config", "set", KEY, "0.7")
    assert cli("config", "get", "scope.user").out == "小组\n"


def test_edit_starts_from_the_example_and_checks_the_result(cli, home, tmp_path, monkeypatch):
    editor = tmp_path / "editor.py"
    editor.write_text(
        "import pathlib, sys\nfile = pathlib.Path(sys.argv[2])\n"
        "file.write_text(file.read_text().replace('# top_k = 5', 'top_k = ' + sys.argv[1]))"
    )
    monkeypatch.setenv("VISUAL", f"{sys.executable} {editor} 500")
    assert "recall_engine.top_k" in cli("config", "edit", code=2).err
    assert cli("config", "path").out == f"{home / 'config.toml'}\n"
    assert "top_k = 500" in (home / "config.toml").read_text()


def test_db_and_config_work_before_or_after_the_command(cli, tmp_path, no_embedder):
    assert "no store at other.db yet" in cli("--db", "other.db", "add", "Only in the other store.").err
    assert len(cli.json("list", "--db", "other.db")) == 1
    assert cli.json("list") == []
    assert "no settings at other.toml yet" in cli("config", "set", KEY, "0.9", "--config", "other.toml").err
    assert cli("--config", "other.toml", "config", "get", KEY).out == "0.9\n"


def test_the_api_takes_overrides_and_sees_its_own_changes():
    with Memora(settings={KEY: 0.7}) as memora:
        memora.config.set("recall_engine.top_k", 7)
        assert (memora.config.get(KEY), memora.config.get("recall_engine.top_k")) == (0.7, 7)
    with pytest.raises(SettingsError, match="Did you mean"):
        Memora(settings={"recall.display.min_scor": 1})


def test_a_group_of_settings_points_to_its_list(cli):
    assert "memora config list recall.display" in cli("config", "get", "recall.display", code=2).err
