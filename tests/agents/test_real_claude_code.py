"""The whole loop of learning, with the real Claude Code against a scripted model on loopback.

It is skipped unless REAL_CLAUDE_CODE names the program:

    npm install --prefix /tmp/claude-code @anthropic-ai/claude-code
    REAL_CLAUDE_CODE=/tmp/claude-code/node_modules/.bin/claude pytest tests/agents/test_real_claude_code.py
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers.llm_server import LlmServer, Raw
from helpers.model_fixtures import MEMORA, eventually

PROGRAM = os.environ.get("REAL_CLAUDE_CODE", "")
CORRECTION = "No, open pull requests as drafts."
HABIT = "Open pull requests as drafts."

pytestmark = pytest.mark.skipif(not PROGRAM, reason="REAL_CLAUDE_CODE is not set")


def is_memoras(request):
    return "You keep the long-term memory" in request.text


def model(request):
    """Answer as Anthropic's Messages API streams: with the lesson for memora, and else with a word."""
    text = "Done."
    if is_memoras(request):
        lesson = {"content": HABIT, "habit": True, "messages": [1], "quotes": [CORRECTION]}
        text = json.dumps({"memories": [lesson | {"examples": ["open a PR", "push this", "ship it"]}]})
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "role": "assistant", "model": "scripted", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(body, "text/event-stream")


@pytest.fixture
def server():
    with LlmServer() as scripted:
        scripted.default = model
        yield scripted


@pytest.fixture
def run(server, own_worker):
    """Runs a program in a new repository. It gets no login, and no model but the scripted one."""
    Path.home().mkdir(exist_ok=True)
    subprocess.run(["git", "init", "-q", "shop"], check=True)
    origin = server.url.removesuffix("/v1")
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(("MEMORA_", "HOME"))
    } | {
        "PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}",
        "MEMORA_RECALL__SAFETY__TIMEOUT_MS": "60000",
        "ANTHROPIC_BASE_URL": origin,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "HTTPS_PROXY": origin,  # which refuses, so that nothing leaves the machine
        "NO_PROXY": "127.0.0.1",
    }

    def run(*arguments):
        options = {"input": "", "capture_output": True, "text": True, "timeout": 200}
        done = subprocess.run(arguments, cwd="shop", env=variables, **options)
        assert done.returncode == 0, done
        return done.stdout

    return run


def test_a_correction_in_one_session_is_in_the_next_ones_opening(run, server):
    run(*MEMORA, "init", "--yes", "--llm", "claude-code", "--keep-learning")
    run(PROGRAM, "-p", CORRECTION)
    assert not any(HABIT in request.text for request in server.requests)

    def learning():
        state = json.loads(run(*MEMORA, "status", "--json"))["learning"]
        return state if state["spent"] or state["failure"] else None

    assert eventually(learning, seconds=200)["failure"] is None
    [reading] = filter(is_memoras, server.requests)
    assert "<memora" not in reading.text  # no hook ran in the agent that memora called
    assert len(list(Path.home().glob(".claude/projects/*/*.jsonl"))) == 1

    events = run(PROGRAM, "-p", "Ship it.", "--output-format", "stream-json", "--verbose")
    assert f"- {HABIT}" in server.requests[-1].text
    assert "memora found 1 new lesson" in events
