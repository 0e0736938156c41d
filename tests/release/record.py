"""Record a release: its public surface, and a store with its backup and exports.

Run it with the Python of an installation of that release, from outside this tree. It writes the folder
named for the version, which then never changes:

    python -P tests/release/record.py
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parent))

from conftest import MODEL_CACHE, CommandLine  # noqa: E402
from helpers.llm_server import LlmServer  # noqa: E402
from release import surface, tour  # noqa: E402

import memora_cli  # noqa: E402
from memora_cli.store import evolution  # noqa: E402


def record(target):
    cli = CommandLine()
    printed = tour.fill(cli)
    with memora_cli.Memora() as memora:
        db = memora.workspace.db
        evolution.put_reading(db, memora.get("db://new"), "dba", "Plan the backups.")
        tables = [name for (name,) in db.rows("SELECT name FROM pragma_table_list WHERE type = 'table'")]
        rows = {name: db.value(f"SELECT count(*) FROM {name}") for name in tables if "sqlite_" not in name}
    assert all(rows.values()), rows
    save_store(cli, target, rows)
    with LlmServer() as llm:
        printed |= tour.run(cli, tour.REPORT, llm.url) | tour.run(cli, tour.EMPTY)
    described = {
        "exports": dict.fromkeys(memora_cli.__all__),
        "commands": surface.commands(),
        "settings": surface.settings(),
        "mcp": surface.mcp_tools(),
        "python": surface.python(),
        "json": {step: surface.shape(value) for step, value in printed.items()},
    }
    parts = (f'"{part}": {{\n{one_a_line(entries)}\n}}' for part, entries in described.items())
    (target / "surface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n", "utf-8")


def save_store(cli, target, rows):
    recalls = [one["query_id"] for one in cli.json("analytics", "queries")]
    held = {
        "rows": rows,
        "memories": cli.json("list"),
        "history": cli.json("history", tour.REFUNDS),
        "recalls": {name: cli.json("trace", "--query-id", name) for name in recalls},
        "review": cli.json("review", "list"),
        "manifest": cli.json("context", "manifest", "last"),
    }
    Path("held.json").write_text(json.dumps(held, ensure_ascii=False), "utf-8")
    exports = [f"export.{suffix}" for suffix in ("jsonl", "json", "csv", "tsv", "md")]
    for name in exports:
        cli("export", name)
    cli("backup", "backup.db")
    with tarfile.open(target / "store.tar.xz", "w:xz") as archive:
        for path in map(Path, ["../home/memora.db", "backup.db", "held.json", *exports]):
            entry = tarfile.TarInfo(path.name)  # with no owner and no date
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)


def one_a_line(entries):
    return ",\n".join(json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items())


if __name__ == "__main__":
    folder = HERE / ".".join(memora_cli.__version__.split(".")[:2])
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            HOME=f"{scratch}/user", MEMORA_HOME=f"{scratch}/home", MEMORA_CACHE=str(MODEL_CACHE)
        )
        os.environ.update(MEMORA_WORKER__ENABLED="false")
        Path(scratch, "shop").mkdir()
        os.chdir(Path(scratch, "shop"))
        record(folder)
