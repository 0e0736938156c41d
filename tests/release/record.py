"""Record a release: a store with every table in use, its backup, and its exports.

Run it with the Python of an installation of that release, from outside this tree. It writes the folder
named for the version, which then never changes:

    python -P tests/release/record.py
"""

import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

HERE = Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parent))

from helpers.llm_server import LlmServer  # noqa: E402
from release import tour  # noqa: E402

import memora_cli  # noqa: E402
from memora_cli.__main__ import main  # noqa: E402

PASSING_ROWS = """
INSERT INTO readings SELECT key, 'dba', 'Plan the backups.' FROM memories WHERE uri = 'db://new';
INSERT INTO enrichment_queue (memory, folder) SELECT key, '/srv/shop' FROM memories WHERE uri = 'db://old';
INSERT INTO outdated SELECT key FROM memories WHERE uri = 'team://release';
INSERT INTO given SELECT 'first', key, digest, updated_at FROM memories WHERE uri = 'db://old';
INSERT INTO origins SELECT 'global', 'example.com/team/other/db.jsonl', key, 'db' FROM memories
    WHERE uri = 'db://old';
"""
"""Rows that a store holds only for a while: of work in the background, and of an unfinished upgrade."""


def memora(*arguments, stdin=""):
    """Run a command, and return what it printed."""
    sys.argv = ["memora", *arguments]
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as printed:
        assert main() == 0, arguments
    return printed.buffer.getvalue().decode()


def report(*arguments):
    return json.loads(memora(*arguments, "--json"))


def record(target):
    with LlmServer() as llm:
        tour.fill(memora, llm)
    recalls = [query["query_id"] for query in report("analytics", "queries")]
    held = {
        "memories": report("list"),
        "history": report("history", tour.REFUNDS),
        "recalls": {name: report("trace", "--query-id", name) for name in recalls},
        "review": report("review", "list"),
        "manifest": report("context", "manifest", "last"),
        "conversations": {name: report("conversation", "show", name) for name in ("talk", "s1", "asked")},
        "feedback": report("feedback", "--list"),
    }
    exports = [f"export.{suffix}" for suffix in ("jsonl", "json", "csv", "tsv", "md")]
    for name in exports:
        memora("export", name)
    held["rows"] = count_rows()
    memora("backup", "backup.db")
    Path("held.json").write_text(json.dumps(held, ensure_ascii=False), "utf-8")
    with tarfile.open(target / "store.tar.xz", "w:xz") as archive:
        for path in map(Path, ["../home/memora.db", "backup.db", "held.json", *exports]):
            entry = tarfile.TarInfo(path.name)  # with no owner and no date
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(entry, file)


def count_rows():
    with memora_cli.Memora() as opened:
        db = opened.workspace.db
        db.run(PASSING_ROWS)
        tables = [name for (name,) in db.rows("SELECT name FROM pragma_table_list WHERE type = 'table'")]
        rows = {name: db.value(f"SELECT count(*) FROM {name}") for name in tables if "sqlite_" not in name}
    assert all(rows.values()), [name for name in rows if not rows[name]]
    return rows


if __name__ == "__main__":
    release = ".".join(memora_cli.__version__.split(".")[:2])
    (HERE / release).mkdir(exist_ok=True)
    scratch = Path(tempfile.gettempdir(), f"memora-{release}")  # the store keeps this path
    (scratch / "shop").mkdir(parents=True)
    os.chdir(scratch / "shop")
    os.environ.setdefault("MEMORA_CACHE", str(HERE.parents[1] / ".cache" / "models"))
    os.environ.update(HOME=f"{scratch}/user", MEMORA_HOME=f"{scratch}/home", MEMORA_WORKER__ENABLED="false")
    try:
        record(HERE / release)
    finally:
        shutil.rmtree(scratch)
