"""Getting an answer from a program: the user's own agent, headless and without tools, or `llm.command`."""

import atexit
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from memora_cli.errors import ModelLate, ProviderError
from memora_cli.files import write_text
from memora_cli.models.replies import as_object, parse_json, quotable
from memora_cli.settings.models import AGENT_PROVIDERS, LlmSettings
from memora_cli.settings.paths import locate
from memora_cli.text.safe import encodable

NESTED = "MEMORA_NESTED"
"""Set for the program, so that memora's hooks stay silent inside it."""

EXECUTABLES = {"claude-code": "claude", "codex": "codex", "gemini": "gemini"}

_LOGINS = {"claude-code": "claude auth login", "codex": "codex login", "gemini": "gemini"}
_RATE_LIMIT = r"(?i)\b429\b|rate.?limit|usage limit|limit reached|hit your .*limit|quota|resource.exhausted"
_NO_LOGIN = (
    r"(?i)\b40[13]\b|\blog(ged)? ?in\b|\bsign(ed)? ?in\b|unauthori[sz]ed|authenticat|auth method|api.?key"
)

_CODEX_FEATURES = (
    *("apps", "plugins", "unified_exec", "code_mode_host", "multi_agent", "memories", "view_image"),
    *("image_generation", "browser_use", "computer_use", "goals", "sleep_tool", "tool_suggest"),
)
_CODEX_SWITCHES = (
    *(f"features.{name}" for name in _CODEX_FEATURES),
    "features.unbounded_connection_retries",
    "agents.enabled",
    "skills.include_instructions",
)
"""Codex has no one switch for its tools, and each version knows only some of these."""

_GEMINI_SETTINGS = {
    "hooksConfig": {"enabled": False},
    "skills": {"enabled": False},
    "tools": {"core": []},
    "context": {"includeDirectoryTree": False},
    "general": {"maxAttempts": 3},
}
_GEMINI_POLICY = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n'

_running: set["subprocess.Popen[bytes]"] = set()


class ProgramCall(NamedTuple):
    """One request to a program."""

    instructions: str
    data: str
    model: str
    seconds: float
    environ: Mapping[str, str]

    @property
    def prompt(self) -> str:
        return f"{self.instructions}\n\n{self.data}\n"


class _Output(NamedTuple):
    code: int
    out: str
    err: str


class _Failed(Exception):
    """Holds the program's own words for what went wrong."""


def installed_agents(environ: Mapping[str, str]) -> list[str]:
    """Return the values of `llm.provider` whose agent is on the PATH."""
    return [
        provider for provider, name in EXECUTABLES.items() if shutil.which(name, path=environ.get("PATH"))
    ]


def answer(settings: LlmSettings, call: ProgramCall) -> str:
    """Run the configured program once, and return its answer."""
    provider = settings.provider
    name = AGENT_PROVIDERS.get(provider, "llm.command")
    try:
        text = _command(settings.command, call) if provider == "command" else _agent(provider, call)
    except subprocess.TimeoutExpired:
        raise ModelLate(f"{name} did not answer within {call.seconds:g} s. Raise llm.timeout_ms.") from None
    except OSError as error:
        raise ProviderError(f"could not run {name}: {error}.") from None
    except _Failed as failure:
        said = quotable(str(failure))
        if re.search(_RATE_LIMIT, said):
            raise ProviderError(f"{name} has reached a rate limit: {said}. Try again later.") from None
        if provider in _LOGINS and re.search(_NO_LOGIN, said):
            advice = f"Run `{_LOGINS[provider]}` to log in."
            raise ProviderError(f"{name} is not logged in: {said}. {advice}") from None
        and_model = f", and has the model {call.model}" if call.model else ""
        raise ProviderError(f"{name} failed: {said}. Check that it runs by itself{and_model}.") from None
    if not text.strip():
        raise ProviderError(f"{name} gave no answer. Check that it runs by itself, and try again.")
    return encodable(text)


def _command(command: str, call: ProgramCall) -> str:
    output = _run(command, call, None)
    if output.code:
        raise _Failed(_last_words(output))
    return output.out


def _agent(provider: str, call: ProgramCall) -> str:
    """Run an agent away from the project, so that it loads none of the project's files."""
    program = shutil.which(EXECUTABLES[provider], path=call.environ.get("PATH")) or EXECUTABLES[provider]
    # Agents attach the file that "@path" names even without tools. In JSON, the escape means the same.
    call = call._replace(data=call.data.replace("@", "\\u0040"))
    run = {"claude-code": _claude_code, "codex": _codex, "gemini": _gemini}[provider]
    with TemporaryDirectory(prefix="memora-", ignore_cleanup_errors=True) as folder:
        system = Path(folder, "system.md")
        system.write_text("Do what the instructions at the start of the message say. Use no tools.", "utf-8")
        model = ["--model", call.model] if call.model else []
        return run(str(Path(program).absolute()), model, system, call)


def _claude_code(program: str, model: list[str], system: Path, call: ProgramCall) -> str:
    """Use --safe-mode, which turns off hooks, MCP servers and CLAUDE.md. --bare would ignore the login."""
    arguments = [program, "-p", "--safe-mode", "--tools", "", "--strict-mcp-config"]
    arguments += ["--no-session-persistence"]
    arguments += ["--output-format", "json", "--system-prompt-file", str(system), *model]
    output = _run(arguments, call, system.parent)
    printed = parse_json(output.out)
    result = as_object(printed[-1] if isinstance(printed, list) and printed else printed)  # a list if verbose
    if output.code or result.get("is_error") or not isinstance(result.get("result"), str):
        raise _Failed(result.get("result") or _last_words(output))
    return str(result["result"])


def _codex(program: str, model: list[str], system: Path, call: ProgramCall) -> str:
    """Keep the user's configuration, which may name their provider, and turn off what it would run."""
    arguments = [program, "exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox", "read-only"]
    arguments += ["--disable", "hooks", "--disable", "shell_tool", *model]
    values = ["web_search=disabled", "approval_policy=never", "notify=[]"]
    values += [f"model_instructions_file={system}"]
    values += [f"mcp_servers.{name}.enabled=false" for name in _codex_servers(call.environ)]
    for value in values:
        arguments += ["-c", value]
    output = _run_with_known_switches(arguments, call, system.parent)
    text, error = "", None
    for line in output.out.split("\n"):
        event = as_object(parse_json(line))
        item = as_object(event.get("item"))
        if event.get("type") == "turn.failed":
            error = as_object(event.get("error")).get("message") or _last_words(output)
        elif event.get("type") == "item.completed" and item.get("type") == "agent_message":
            text = str(item.get("text", ""))
    if output.code or error:
        raise _Failed(error or _last_words(output))
    return text


def _run_with_known_switches(arguments: list[str], call: ProgramCall, folder: Path) -> _Output:
    """Run Codex with its features off, and again without each switch that this version refuses."""
    switches = list(_CODEX_SWITCHES)
    while True:
        settings = [part for switch in switches for part in ("-c", f"{switch}=false")]
        output = _run([*arguments, *settings, "-"], call, folder)
        refused = set(re.findall(r"`([\w.]+)`", output.err))
        known = [switch for switch in switches if refused.isdisjoint({switch, switch.split(".")[0]})]
        if not output.code or output.out.strip() or known == switches:
            return output
        switches = known


def _codex_servers(environ: Mapping[str, str]) -> list[str]:
    config = Path(environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
    try:
        return list(as_object(tomllib.loads(config.read_text("utf-8")).get("mcp_servers")))
    except (OSError, ValueError):  # Codex reports a faulty file itself
        return []


def _gemini(program: str, model: list[str], system: Path, call: ProgramCall) -> str:
    """Turn off hooks through a workspace's settings, as Gemini CLI has no flag for that.

    The workspace is always the same, because Gemini CLI keeps a record of each one that it has seen.
    """
    workspace = locate(environ=call.environ).cache / "gemini-workspace"
    policy, session = system.with_name("deny.toml"), uuid.uuid4()
    (workspace / ".gemini").mkdir(parents=True, exist_ok=True)
    write_text(workspace / ".gemini" / "settings.json", json.dumps(_GEMINI_SETTINGS))
    policy.write_text(_GEMINI_POLICY, "utf-8")
    arguments = [program, "-p", "", "-o", "json", "-e", "none", "--allowed-mcp-server-names", "none"]
    arguments += ["--policy", str(policy), "--session-id", str(session), *model]
    environ = {**call.environ, "GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_SYSTEM_MD": str(system)}
    try:
        output = _run(arguments, call._replace(environ=environ), workspace)
    finally:  # it saves every session, and this one would outlive a deleted memory
        saved = Path(environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini", "tmp")
        for file in saved.glob(f"{workspace.name}*/chats/session-*-{session.hex[:8]}.json*"):
            file.unlink(missing_ok=True)
    result = as_object(parse_json(output.out) or parse_json(output.err[output.err.rfind("\n{") + 1 :]))
    error = as_object(result.get("error"))
    if error.get("message"):
        raise _Failed(f"{error['message']}" + (f" ({error['code']})" if error.get("code") else ""))
    if output.code or not isinstance(result.get("response"), str):
        raise _Failed(_last_words(output))
    return str(result["response"])


def _run(arguments: str | Sequence[str], call: ProgramCall, folder: Path | None) -> _Output:
    """Run a program, or a text through the shell. Neither it nor its children outlive the time allowed."""
    with subprocess.Popen(
        arguments,
        shell=isinstance(arguments, str),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=folder,
        env={**call.environ, NESTED: "1"},
        start_new_session=True,
    ) as process:
        _running.add(process)
        try:
            out, err = process.communicate(call.prompt.encode(), call.seconds)
        except BaseException:
            _kill(process)
            raise
        finally:
            _running.discard(process)
    return _Output(process.returncode, out.decode("utf-8-sig", "replace"), err.decode(errors="replace"))


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(
                ["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False
            )
        else:
            os.killpg(process.pid, signal.SIGKILL)


@atexit.register
def _kill_running() -> None:
    """End the calls of other threads, which Ctrl-C does not reach."""
    for process in list(_running):
        _kill(process)


def _last_words(output: _Output) -> str:
    """Return the end of what a program printed, where its reason for failing usually is."""
    lines = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output.err.strip() or output.out.strip()).splitlines()
    errors = [line for line in lines if line.lower().startswith("error")]
    said = quotable(" ".join(errors[-1:] or lines[-3:]))[:250]
    return f"{said} (exit code {output.code})" if said else f"exit code {output.code}"
