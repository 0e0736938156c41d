"""No password of a session reaches the store, the log or a model."""

import json

import pytest
from helpers.transcripts import call, claude, result, write

PASSWORD = "Zq7swordfish"
COMMANDS = [
    f"curl -u admin:{PASSWORD} https://example.test",
    f"mysql -u root -p'{PASSWORD};x' shop",
    f"echo {PASSWORD} | docker login --password-stdin",
    f"docker login -u lin -p {PASSWORD}",
    f"DB_PASS={PASSWORD} make migrate",
    f"aws configure set aws_secret_access_key {PASSWORD}",
]


def everything_stored(home):
    files = [file for file in home.rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files).decode(errors="ignore").lower()


def test_a_failed_command_in_a_hook_is_redacted_in_the_log_and_at_the_endpoint(cli, llm, home, monkeypatch):
    for name, value in {"PROVIDER": "openai", "BASE_URL": llm.url, "MODEL": "scripted"}.items():
        monkeypatch.setenv(f"MEMORA_EMBEDDING__{name}", value)
    programs = [f"--command={name}" for name in ("curl", "mysql", "docker", "make", "aws")]
    cli("add", "Ask the team for access.", *programs)
    for number, command in enumerate(COMMANDS):
        event = {
            "hook_event_name": "PostToolUseFailure",
            "session_id": f"s{number}",
            "tool_name": "Bash",
            "tool_input": {"command": command},
            "error": f"Access denied: {command}",
        }
        cli("hook", "tool", "--set=recall.safety.timeout_ms=60000", stdin=json.dumps(event))
    seen = everything_stored(home) + str([request.body for request in llm.embedding_requests]).lower()
    assert "curl -u admin:[redacted]" in seen
    assert PASSWORD.lower() not in seen


@pytest.mark.usefixtures("no_embedder")
def test_a_transcripts_commands_are_redacted_in_the_store_and_for_the_llm(cli, llm, home, tmp_path):
    entries = [claude("user", f"Never run {COMMANDS[0]} again, use the proxy.")]
    for number, command in enumerate(COMMANDS):
        entries += [
            call(f"a{number}", command=command),
            result(f"a{number}", f"denied: {command}", failed=True),
        ]
        entries += [call(f"b{number}", command=f"{command} --verbose"), result(f"b{number}", "ok")]
    cli("conversation", "import", write(tmp_path / "session.jsonl", *entries), "--keep-tools")
    cli("ask", "What failed?", "--conversation", "s1")
    for seen in (everything_stored(home), str([request.body for request in llm.requests]).lower()):
        assert "curl -u admin:[redacted]" in seen
        assert PASSWORD.lower() not in seen
