import json
import tracemalloc
from pathlib import Path

import pytest

from memora_cli import Memora
from memora_cli.models.service import Models


def lines(*records, name="notes.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def numbered(total, words=20):
    return lines(*({"uri": f"n://{n}", "content": f"Note {n}. " + "word " * words} for n in range(total)))


def test_imported_memories_are_recalled(cli):
    file = lines({"uri": "pay://refund", "content": "退款回调必须先验签"}, {"content": "Lunch is at noon."})
    assert cli("import", file).out.endswith("2 created.\n")
    assert cli.shown("退款回调需要验签吗") == ["pay://refund"]


def test_an_unchanged_file_changes_nothing_and_loads_no_model(cli, monkeypatch):
    file = lines({"uri": "n://a", "content": "中文"}, {"content": "No URI.", "updated_at": "2024-01-01"})
    cli("import", file)
    before = cli("export").out
    monkeypatch.delattr(Models, "__init__")
    assert cli("import", file).out == "2 unchanged.\n"
    assert cli("export").out == before


@pytest.mark.usefixtures("no_embedder")
class TestWithoutEmbedder:
    def test_a_known_uri_takes_the_given_fields_as_a_new_version(self, cli):
        cli("add", "Old.", "--uri", "n://a", "--tag", "kept", "--title", "Dropped")
        cli("import", lines({"uri": "n://a", "content": "New.", "title": None}))
        cli("import", "-", stdin='{"uri": "n://a", "priority": 0}')
        now = cli.json("get", "n://a")
        assert (now["content"], now["tags"], now["title"], now["priority"]) == ("New.", ["kept"], None, 0)
        assert [version["channel"] for version in cli.json("history", "n://a")] == ["cli", "import", "import"]

    def test_a_bad_row_is_named_and_nothing_is_imported(self, cli):
        file = lines({"content": "Good."}, {"content": "Bad.", "priority": "high"}, ["a list"])
        error = cli("import", file, code=2).err
        assert 'notes.jsonl line 2: priority must be a whole number, not "high".' in error
        assert "line 3" in error
        assert cli.json("list") == []
        report = cli.json("import", file, "--skip-invalid")
        assert (report["created"], report["invalid"]) == (1, 2)

    def test_two_texts_under_one_uri_are_refused(self, cli):
        file = lines({"uri": "n://a", "content": "One."}, {"uri": "n://a", "content": "Two."})
        assert "line 2: n://a has another text in notes.jsonl line 1" in cli("import", file, code=2).err

    def test_the_same_text_twice_is_one_memory(self, cli):
        file = lines({"content": "Same.", "tags": ["a"]}, {"content": "Same.", "tags": "b, c"})
        assert cli.json("import", file)["created"] == cli.json("import", file)["unchanged"] == 1
        assert cli.json("list")[0]["tags"] == ["a", "b", "c"]

    def test_row_numbers_of_unrelated_files_never_overwrite(self, cli):
        cli("import", lines({"id": 1, "content": "From one file."}))
        cli("import", lines({"id": 1, "content": "From another."}, name="other.jsonl"))
        assert len(cli.json("list")) == 2

    def test_an_unknown_key_is_left_out_with_a_notice(self, cli):
        assert 'Did you mean "priority"' in cli("import", lines({"content": "A.", "priorty": 1})).err

    def test_a_dry_run_reports_what_the_real_one_does(self, cli):
        cli("import", lines({"uri": "n://a", "content": "A."}, {"uri": "n://b", "content": "B."}))
        file, before = lines({"uri": "n://a", "content": "A2."}, {"content": "C."}), cli("export").out
        dry = cli.json("import", file, "--prune", "--dry-run")
        assert cli("export").out == before
        assert cli.json("import", file, "--prune") == dry | {"dry_run": False}
        assert [change["outcome"] for change in dry["changes"]] == ["updated", "created", "archived"]

    def test_a_skipped_row_is_never_pruned(self, cli):
        cli("import", lines({"uri": "n://a", "content": "A."}, {"uri": "n://b", "content": "B."}))
        file = lines({"uri": "n://a", "content": "A."}, {"uri": "n://b", "content": "B.", "type": "?"})
        assert cli.json("import", file, "--prune", "--skip-invalid")["archived"] == 0

    def test_a_suppressed_memory_is_never_revived(self, cli):
        cli("add", "Wrong.", "--uri", "n://a")
        cli("suppress", "n://a")
        for record in (
            {"uri": "n://a", "status": "active"},
            {"uri": "n://a", "content": "Still wrong."},
            {"uri": "n://b", "content": "Wrong."},
        ):
            assert cli.json("import", lines(record))["suppressed"] == 1
        assert [one["status"] for one in cli.json("list")] == ["suppressed"]

    def test_scope_flags_go_to_memories_that_name_none(self, cli):
        cli("import", lines({"content": "A."}, {"content": "B.", "project": "own"}), "--project", "given")
        assert {one["project"] for one in cli.json("list")} == {"given", "own"}

    def test_importing_again_completes_an_interrupted_run(self, cli):
        def interrupt(task, done, total):
            if done:
                raise KeyboardInterrupt

        with Memora(progress=interrupt) as memora, pytest.raises(KeyboardInterrupt):
            memora.files.import_file(numbered(300))
        assert cli("import", "notes.jsonl").out == "268 created, 32 unchanged.\n"

    def test_limits_are_refused_at_once(self, cli):
        with Path("huge.jsonl").open("wb") as sparse:
            sparse.truncate(1_000_000_001)
        assert "1 GB" in cli("import", "huge.jsonl", code=2).err
        assert "1 MB" in cli("import", lines({"content": "x" * 1_000_001}), code=2).err
        for deep in ('{"a":' * 65 + "1" + "}" * 65, "[" * 100_000):
            assert "more than 64 deep" in cli("import", "-", stdin=deep, code=2).err

    def test_memory_use_does_not_grow_with_the_file(self, memora):
        def peak(total):
            file = numbered(total, words=1000)
            tracemalloc.start()
            try:
                memora.files.import_file(file, dry_run=True, encoding="utf-8")
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        peak(1)
        assert peak(1100) < peak(100) + 2_000_000  # the file grows by 5 MB

    def test_a_missing_or_foreign_file_is_explained(self, cli):
        assert "No such file" in cli("import", "absent.jsonl", code=2).err
        assert "memora restore" in cli("import", cli.json("backup")["path"], code=2).err
