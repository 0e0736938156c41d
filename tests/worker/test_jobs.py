"""Background jobs."""

import os
import sys

import pytest
from filelock import FileLock
from helpers.model_fixtures import eventually

from memora_cli import Memora
from memora_cli.worker import jobs


def test_a_job_waits_only_for_its_own_kind_and_has_the_callers_settings(no_embedder):
    with Memora(settings={"scope.user": "mei"}) as memora:
        memora.add("Use tabs.", uri="note://tabs", user="mei")
        with FileLock(jobs.lock_file(memora.paths.db, ["add"])):
            jobs.start(memora.workspace, ["add", "-"], stdin="用空格。")
            jobs.start(memora.workspace, ["archive", "note://tabs"])
            eventually(lambda: memora.get("note://tabs").status == "archived")
            assert memora.memories.count() == 1
        eventually(lambda: memora.memories.count() == 2)


@pytest.mark.skipif(sys.platform == "win32", reason="it has priority classes")
def test_a_job_runs_at_low_priority(no_embedder, tmp_path):
    (tmp_path / "llm.py").write_text("import os, sys; open(sys.argv[1], 'w').write(str(os.nice(0)))")
    settings = {
        "llm.provider": "command",
        "llm.command": f"{sys.executable} {tmp_path}/llm.py {tmp_path}/nice",
    }
    with Memora(settings=settings) as memora:
        memora.add("Use tabs.")
        jobs.start(memora.workspace, ["enrich", "--yes"])
        niceness = eventually(lambda: (tmp_path / "nice").exists() and (tmp_path / "nice").read_text())
        with FileLock(jobs.lock_file(memora.paths.db, ["enrich"])):
            assert int(niceness) == min(19, os.nice(0) + 10)
