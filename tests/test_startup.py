"""What a command imports, which is most of its time."""

import re
import subprocess
import sys

import pytest
from model_fixtures import warm_worker

from memora_cli import channel

MODELS = {"numpy", "fastembed", "onnxruntime", "tokenizers", "jieba", "huggingface_hub"}


def imported(*arguments, program=("-m", "memora_cli"), stdin=""):
    command = [sys.executable, "-X", "importtime", *program, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=True)
    return set(re.findall(r"\| +([a-z_]\w*)", done.stderr))


@pytest.mark.skipif(not channel.SUPPORTED, reason="this platform has no worker")
def test_a_caller_of_the_worker_imports_next_to_nothing(cli, own_worker):
    cli("add", "退款回调 refund callbacks are retried three times.")
    warm_worker()
    bare = imported(program=("-ISc", "pass"))
    for arguments in (["hook", "prompt"], ["--db", "other.db", "recall", "-"], ["recall", "退款回调"]):
        names = imported(*arguments, program=channel.lean_command()[1:], stdin='{"prompt": "refunds"}')
        assert names - bare <= {"memora_cli", "_socket", "select"}


@pytest.mark.parametrize(
    "command", ["--help", "list", "tier show", "tier set quality", "analytics", "status"]
)
def test_other_commands_load_no_model(cli, command):
    cli("add", "退款回调重试三次。")
    cli("recall", "退款回调")
    assert imported(*command.split()) & MODELS == set()
