"""What a command imports, which is most of its time."""

import json
import re
import subprocess
import sys

import pytest
from helpers.model_fixtures import warm_worker

from memora_cli import channel

MODELS = {"numpy", "fastembed", "onnxruntime", "tokenizers", "jieba", "huggingface_hub"}


def run(*arguments, program=("-m", "memora_cli"), stdin=""):
    command = [sys.executable, "-X", "importtime", *program, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=True)


def imported(done):
    return set(re.findall(r"\| +([a-z_]\w*)", done.stderr))


@pytest.mark.skipif(not channel.SUPPORTED, reason="this platform has no worker")
def test_a_caller_of_the_worker_imports_next_to_nothing(cli, own_worker):
    cli("add", "退款回调 refund callbacks are retried three times.")
    warm_worker()
    bare = imported(run(program=("-ISc", "pass")))
    for arguments in (["hook", "prompt"], ["--db", "other.db", "recall", "-"], ["recall", "退款回调"]):
        done = run(*arguments, program=channel.lean_command()[1:], stdin='{"prompt": "refunds"}')
        assert imported(done) - bare <= {"memora_cli", "_socket", "select"}


def test_with_no_worker_a_tool_hook_answers_and_loads_no_model(cli):
    cli("add", "迁移文件合并后不能再改。", "--uri", "note://migrations", "--path", "迁移/*.sql")
    call = {"tool_name": "Edit", "tool_input": {"file_path": "迁移/001.sql", "new_string": "-- 订单表"}}
    event = json.dumps(call | {"hook_event_name": "PostToolUse", "session_id": "s"})
    done = run("hook", "tool", "--set=recall.safety.timeout_ms=60000", stdin=event)
    assert "note://migrations" in done.stdout
    assert "memora:" not in done.stderr
    assert imported(done) & MODELS == set()


@pytest.mark.parametrize(
    "command", ["--help", "list", "tier show", "tier set quality", "analytics", "status"]
)
def test_other_commands_load_no_model(cli, command):
    cli("add", "退款回调重试三次。")
    cli("recall", "退款回调")
    assert imported(run(*command.split())) & MODELS == set()
