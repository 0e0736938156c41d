import json
import marshal
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers.model_fixtures import MEMORA, eventually, is_running, models_of

import memora_cli
from memora_cli import Memora, channel
from memora_cli.errors import ModelLate
from memora_cli.models import client

pytestmark = [
    pytest.mark.skipif(not channel.SUPPORTED, reason="this platform has no worker"),
    pytest.mark.usefixtures("own_worker"),
]

TEXTS = ["Refund callbacks are retried five times.", "数据库迁移要先在预发环境演练。"]


def in_process(texts=TEXTS):
    return models_of(worker__enabled=False).embed(texts)


def worker_pid():
    """Of a worker that has the embedder loaded, started now if need be."""

    def loaded():
        models_of().load()
        status = models_of().worker_status()
        return status and status.models and status.pid

    return eventually(loaded)


def is_asleep(pid):
    """Whether every thread of a process is waiting, several times in a row."""
    command = ["ps", "-M" if sys.platform == "darwin" else "-Lostat", "-p", str(pid)]
    return not any(re.search(rb"\bR", subprocess.run(command, capture_output=True).stdout) for _ in range(5))


def address(cache):
    [found] = cache.glob("run-*/*.sock")
    return found


def test_it_starts_on_demand_gives_equal_results_and_leaves_on_unload(cli, own_worker):
    assert cli.json("status")["worker"] is None
    for text in TEXTS:
        cli("add", text)
    pid = cli.json("status")["worker"]["pid"]
    assert stat.S_IMODE(address(own_worker).parent.stat().st_mode) == 0o700

    assert models_of().embed(TEXTS) == in_process()
    for prompt in ("How often is a refund callback retried?", "数据库迁移要注意什么"):
        recall = "recall", prompt, "--as-of", "2099-01-01", "--require-model"
        alone = cli.json(*recall, "--set", "worker.enabled=false")
        assert cli.json(*recall)["candidates"] == alone["candidates"] != []

    assert cli.json("model", "unload") == {"stopped": True}
    eventually(lambda: not is_running(pid))
    assert cli.json("status")["worker"] is None


def test_it_holds_none_of_its_starters_pipes():
    reading, writing = os.pipe()
    done = subprocess.run([*MEMORA, "add", TEXTS[0]], capture_output=True, pass_fds=[writing], timeout=60)
    os.close(writing)
    os.set_blocking(reading, False)
    assert (done.returncode, os.read(reading, 1)) == (0, b"")
    os.close(reading)
    assert models_of().worker_status()


def test_composed_and_decomposed_accents_embed_alike():
    text = "Le café de Zoë ferme tôt. 한국어"
    composed, decomposed = in_process([unicodedata.normalize(form, text) for form in ("NFC", "NFD")])
    assert composed == decomposed


def test_it_stops_embedding_when_its_caller_has_gone():
    pid = worker_pid()
    with pytest.raises(ModelLate):
        models_of(patient=False).embed([f"{n} {'汉' * 80_000}" for n in range(250)], timeout=0.3)
    eventually(lambda: not models_of().worker_status().jobs)
    eventually(lambda: is_asleep(pid), seconds=30)


def test_it_leaves_when_idle(own_worker):
    models_of(worker__idle_seconds=1).warm()
    lock = next(own_worker.glob("run-*/*.lock"))
    pid = int(eventually(lock.read_text))
    eventually(lambda: not is_running(pid))
    assert list(own_worker.glob("run-*/*.sock")) == []


def test_it_is_off_where_ci_is_set(monkeypatch):
    monkeypatch.delenv("MEMORA_WORKER__ENABLED")
    monkeypatch.setenv("CI", "true")
    assert models_of().embed(TEXTS)
    assert models_of().worker_status() is None


def test_a_killed_worker_and_its_stale_socket_are_replaced(own_worker):
    pid = worker_pid()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))
    assert address(own_worker).exists()
    assert models_of().embed(TEXTS) == in_process()
    assert models_of().worker_status().pid != pid


def test_a_job_outlives_the_worker_that_had_it(monkeypatch):
    pid, receive = worker_pid(), channel.receive

    def kill_once_it_has_the_job(connection):
        monkeypatch.setattr(channel, "receive", receive)
        acknowledgement = receive(connection)
        os.kill(pid, signal.SIGKILL)
        return acknowledgement

    texts = [f"{TEXTS[0]} Case {n}." for n in range(20)]
    monkeypatch.setattr(channel, "receive", kill_once_it_has_the_job)
    assert models_of().embed(texts) == in_process(texts)
    eventually(lambda: not is_running(pid))


def test_a_suspended_worker_is_gone_around_and_then_replaced(own_worker):
    pid = worker_pid()
    os.kill(pid, signal.SIGSTOP)
    assert not models_of().worker_status().responsive
    with pytest.raises(ModelLate):
        models_of(patient=False).embed(TEXTS, timeout=0.05)

    os.utime(address(own_worker).with_suffix(".lock"), (1, 1))  # its last sign of life was long ago
    assert models_of().embed(TEXTS) == in_process()
    eventually(lambda: not is_running(pid))
    assert worker_pid() != pid


def test_an_upgrade_replaces_the_worker(tmp_path, own_worker, monkeypatch):
    installed = shutil.copytree(Path(memora_cli.__file__).parent, tmp_path / "site" / "memora_cli")
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))

    def serving_pid(text):
        subprocess.run([*MEMORA, "add", text], capture_output=True, check=True, timeout=60)
        return int(address(own_worker).with_suffix(".lock").read_text())

    old = serving_pid("Before the upgrade.")
    (installed / "models" / "runtime.py").touch()
    assert serving_pid("After the upgrade.") != old
    eventually(lambda: not is_running(old))


def test_a_caller_from_before_an_upgrade_leaves_the_new_worker_alone(monkeypatch):
    pid = worker_pid()
    monkeypatch.setattr(client, "build", lambda: 1)
    assert models_of().embed(TEXTS) == in_process()
    assert models_of().worker_status().pid == pid


def test_twenty_callers_at_once_start_one_worker(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *words, **how: started.append(words) or popen(*words, **how)
    )
    callers = [models_of() for _ in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda models: models.embed(TEXTS), callers))
    assert answers == [in_process()] * 20
    assert len(started) == 1


def test_where_it_cannot_start_the_work_is_done_in_process(monkeypatch, tmp_path):
    for interpreter in (tmp_path / "missing", shutil.which("false")):
        monkeypatch.setattr("sys.executable", str(interpreter))
        assert models_of().embed(TEXTS) == in_process()


def test_a_malformed_job_does_not_end_it(own_worker):
    pid = worker_pid()
    framed = (len(data).to_bytes(4) + data for data in (b"\x01", *map(marshal.dumps, ([], {"do": "embed"}))))
    for job in (b"", b'{"do": "status"}\n', *framed):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(address(own_worker)))
            connection.sendall(job)
    assert worker_pid() == pid


def test_recalls_are_answered_while_an_import_is_embedding(tmp_path):
    notes = [
        json.dumps({"content": f"Case {n}: {'the parcel was weighed again, ' * 12}"}) for n in range(2000)
    ]
    (tmp_path / "notes.jsonl").write_text("\n".join(notes))
    with Memora() as memora:
        memora.add(TEXTS[0])
        worker = memora.workspace.models
        with subprocess.Popen([*MEMORA, "import", "notes.jsonl"]) as importer:
            try:
                eventually(lambda: worker.worker_status().jobs)
                for _ in range(3):
                    recall = memora.recall("How often is a refund callback retried?")
                    assert (recall.outcome, len(recall.shown)) == ("complete", 1)
                assert worker.worker_status().jobs
            finally:
                importer.kill()
