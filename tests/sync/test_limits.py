"""Each input has a limit that is named, and below it the work grows linearly."""

from pathlib import Path

import pytest

from memora_cli.sync import matching

pytestmark = pytest.mark.usefixtures("no_embedder")


@pytest.mark.parametrize(
    ("name", "start", "filler", "times", "limit"),
    [
        ("a.md", "# A\n", "word ", 1_000_001, "5 MB"),
        ("a.md", "# A\n", "- a\n", 100_001, "100,000 lines"),
        ("a.md", "---\nnote: ", "word ", 200_001, "has front matter over the limit of 1 MB"),
        ("a.csv", "content\n", "word ", 3_000_000, "has a row over the limit of 1 MB"),
        ("a.json", '[{"content": "', " " * 1000, 33_000, "32 MB"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_over_its_limit_is_refused_by_name(cli, name, start, filler, times, limit):
    Path(name).write_text(start + filler * times + "\n---\nText.\n")
    error = cli("import", name, "--encoding", "utf-8", code=2).err
    assert name in error
    assert limit in " ".join(error.split())
    Path(name).unlink()


def test_a_followed_file_that_outgrows_its_limit_keeps_its_memories(cli, memora):
    Path("a.md").write_text("# A\nKeep this.\n")
    cli("import", "a.md")
    Path("a.md").write_text("# A\n" + "word " * 1_000_001)
    assert not memora.sources.refresh()
    assert "5 MB" in cli.json("sync")["problems"][0]
    assert [(memory.content, memory.status) for memory in memora.memories.list()] == [
        ("Keep this.", "active")
    ]


def test_edited_sections_are_each_compared_with_a_few_others(memora, monkeypatch):
    def write(heading, verb):
        sections = (f"## {heading} {n}\n{verb} run job{n} before step{n} of part{n}.\n" for n in range(150))
        Path("a.md").write_text("".join(sections))

    write("Rule", "Always")
    memora.files.import_file("a.md")
    write("Topic", "Never")
    compared, similarity = [], matching.similarity
    monkeypatch.setattr(matching, "similarity", lambda *texts: compared.append(1) or similarity(*texts))
    synced = memora.sources.sync()
    assert (synced.updated, synced.created) == (150, 0)
    assert len(compared) <= 3 * 150
