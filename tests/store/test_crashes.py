"""Real processes, many at once or killed part-way."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from memora_cli import Memora
from memora_cli.store.check import faults

pytestmark = [pytest.mark.usefixtures("no_embedder"), pytest.mark.skipif(os.name != "posix", reason="forks")]

CROWD = """
import os, sys
from memora_cli import Memora
import memora_cli.memories.memories, memora_cli.recall.pipeline
gate, release = os.pipe()
for worker in range(20):
    if os.fork() == 0:
        os.close(release)
        os.read(gate, 1)
        for turn in range(3):
            with Memora(settings={"recall.safety.timeout_ms": 30000}) as memora:
                memora.add("Everyone says this.", tags=[f"w{worker}"])
                memory = memora.add(f"Worker {worker} wrote in turn {turn}.")
                assert memora.recall(memory.uri).candidates[0].id == memory.id
        sys.exit()
os.close(release)
sys.exit(any([os.wait()[1] for _ in range(20)]))
"""

# Counting SQLite's own steps, not time, puts the kill inside a statement and makes a failure repeatable.
VICTIM = """
import os, signal, sys, apsw
from memora_cli import Memora
steps, fatal = 0, int(sys.argv[2])
def step():
    global steps
    steps += 1
    if steps == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    return False
apsw.connection_hooks.append(lambda connection: connection.set_progress_handler(step, 20, id="victim"))
with Memora() as memora:
    exec(sys.argv[1])
print(steps, file=sys.stderr)
"""
WORK = {
    "add": "for n in range(20): print(memora.add(f'Note {os.getpid()} {n}').uri, flush=True)",
    "import": "memora.files.import_file('notes.jsonl', project=str(os.getpid()))",
    "reindex": "memora.upkeep.reindex()",
}


def python(script, *arguments):
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


def write_notes(total):
    Path("notes.jsonl").write_text(
        "".join(json.dumps({"content": f"Imported note {n}"}) + "\n" for n in range(total))
    )


def whole_store():
    with Memora() as memora:
        assert faults(memora.workspace.db) == []
        return {memory.uri for memory in memora.memories.list()}


def test_twenty_processes_share_a_store_that_does_not_exist_yet(memora):
    done = python(CROWD)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(whole_store()) == 61
    assert len(memora.add("Everyone says this.").tags) == 20


def test_recall_answers_throughout_a_long_import(memora):
    memora.add("We use pnpm.", uri="team://pm", terms=["pnpm"])
    write_notes(3000)
    seen = set()
    with subprocess.Popen([sys.executable, "-m", "memora_cli", "import", "notes.jsonl"]) as importing:
        while importing.poll() is None:
            assert [one.uri for one in memora.recall("pnpm").shown] == ["team://pm"]
            seen.add(memora.memories.count())
    assert importing.returncode == 0
    assert len(seen) > 2


@pytest.mark.parametrize("work", WORK)
def test_a_killed_writer_leaves_a_whole_store_with_every_acknowledged_write(work):
    write_notes(300)
    with Memora() as memora:
        memora.files.import_file("notes.jsonl")
    steps = int(python(VICTIM, WORK[work], 0).stderr)
    acknowledged = whole_store()
    for fatal in random.Random(work).sample(range(1, steps * 9 // 10), 4):
        killed = python(VICTIM, WORK[work], fatal)
        assert killed.returncode == -signal.SIGKILL
        acknowledged |= set(killed.stdout.split())
        assert whole_store() >= acknowledged


def test_a_killed_restore_leaves_the_old_store_or_the_new():
    restore = "memora.backups.restore('saved.db')"
    with Memora() as memora:
        restored = {memora.add("In the backup.").uri}
        memora.backups.create("saved.db")

    def kill_at(fatal, script=restore):
        with Memora() as memora:
            later = memora.add("Later.").uri
        done = python(VICTIM, script, fatal)
        assert whole_store() in (restored, restored | {later})
        return done

    steps = int(kill_at(0).stderr)
    assert [kill_at(fatal).returncode for fatal in random.Random(1).sample(range(1, steps * 9 // 10), 4)] == [
        -signal.SIGKILL
    ] * 4
    # Copying pages takes no steps, so here the limit on file sizes kills it in the middle of them.
    midway = """
import resource
from memora_cli.store import snapshots
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
snapshots.take = lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
"""
    assert kill_at(0, midway + restore).returncode == -signal.SIGXFSZ
