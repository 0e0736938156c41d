"""The whole loop of learning, with the real Claude Code against a scripted model on loopback.

It is skipped unless REAL_CLAUDE_CODE names the program:

    npm install --prefix /tmp/claude-code @anthropic-ai/claude-code
    REAL_CLAUDE_CODE=/tmp/claude-code/node_modules/.bin/claude pytest tests/agents/test_real_claude_code.py
"""

import json
import os
import re
import select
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
def variables(server, own_worker, monkeypatch):
    """The environment of a new repository and home, with no login, and no model but the scripted one."""
    subprocess.run(["git", "init", "-q", "shop"], check=True)
    monkeypatch.chdir("shop")
    answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["scripted"]},
        "projects": {str(Path.cwd()): {"hasTrustDialogAccepted": True}},
    }
    Path.home().mkdir(exist_ok=True)
    (Path.home() / ".claude.json").write_text(json.dumps(answers))
    origin = server.url.removesuffix("/v1")
    return {name: value for name, value in os.environ.items() if name.startswith(("MEMORA_", "HOME"))} | {
        "PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}",
        "TERM": "xterm",
        "MEMORA_RECALL__SAFETY__TIMEOUT_MS": "60000",
        "ANTHROPIC_BASE_URL": origin,
        "ANTHROPIC_API_KEY": "scripted",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "HTTPS_PROXY": origin,  # which refuses, so that nothing leaves the machine
        "NO_PROXY": "127.0.0.1",
    }


def session_at_a_terminal(prompt, variables):
    """Give a prompt, leave once it is answered, and return the screen's text without any white space.

    `claude -p` would not do: memora takes its prompts for a script's, and doesn't learn from them.
    """
    import pty

    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    process = subprocess.Popen([PROGRAM, prompt], env=variables, start_new_session=True, **streams)
    output = bytearray()

    def screen():
        while select.select([keyboard], [], [], 0.5)[0]:
            output.extend(os.read(keyboard, 65536))
        return re.sub(r"\x1b\[[0-9;?<>]*[A-Za-z]|\s", "", output.decode(errors="replace"))

    try:
        eventually(lambda: "Done." in screen())
        for keys in (b"/exit", b"\r"):
            os.write(keyboard, keys)
            screen()
        eventually(lambda: screen() and process.poll() is not None)
        return screen()
    finally:
        print(screen())
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)


def test_a_correction_in_one_session_is_in_the_next_ones_opening(server, variables):
    def memora(*arguments):
        return json.loads(subprocess.check_output([*MEMORA, *arguments, "--json"], env=variables))

    def learning():
        state = memora("status")["learning"]
        return state if state["spent"] or state["failure"] else None

    memora("init", "--yes", "--llm", "claude-code", "--keep-learning")
    session_at_a_terminal(CORRECTION, variables)
    first = eventually(learning)
    assert first["failure"] is None
    [reading] = filter(is_memoras, server.requests)
    assert "<memora" not in reading.text  # no hook ran in the agent that memora called
    assert len(list(Path.home().glob(".claude/projects/*/*.jsonl"))) == 1

    server.requests.clear()
    screen = session_at_a_terminal("Ship it.", variables)
    assert any(f"- {HABIT}" in request.text for request in server.requests if not is_memoras(request))
    assert "memorafound1newlesson" in screen
    eventually(lambda: learning() != first)  # the second session is read too, before the server goes
