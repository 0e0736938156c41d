"""What a command imports, which is most of its time."""

import re
import subprocess
import sys

import pytest

MODELS = {"numpy", "fastembed", "onnxruntime", "tokenizers", "jieba", "huggingface_hub"}


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "memora_cli", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    return set(re.findall(r"\| +(\w+)", done.stderr))


def test_a_warm_recall_imports_nothing_heavy(cli, own_worker):
    cli("add", "退款回调 refund callbacks are retried three times.")
    cli("config", "set", "recall_engine.top_k", "6")
    for arguments in (["退款回调", "--json"], ["refund callback"]):
        names = imported("recall", *arguments, "--fail-empty")
        assert "apsw" in names
        assert names & {*MODELS, "httpx", "tomlkit", "rich", "pydantic"} == set()


@pytest.mark.parametrize(
    "command", ["--help", "list", "tier show", "tier set quality", "analytics", "status"]
)
def test_other_commands_load_no_model(cli, command):
    cli("add", "退款回调重试三次。")
    cli("recall", "退款回调")
    assert imported(*command.split()) & MODELS == set()
