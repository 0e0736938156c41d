"""How long hooks take in a project with a history, beside a Python that does nothing.

    python benchmarks/hook.py [CLONE [SESSIONS]] [--keep DIR] [--prompts 100]

The store holds the project's rule files, commits and sessions, as history.py lays them out. The sessions that
it has set aside are replayed through the installed hooks. A hook with a fault ends the run, and so does a
recall that falls back to words.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import corpus
import history
from timing import BASELINE, MEMORA, fresh_worker, report, report_worker, timed

from memora_cli.agents.hosts import AGENTS
from memora_cli.history.following import JOB

TOOLS = AGENTS["claude-code"].tools.split("|")
NOT_TYPED = ("<", "[Request interrupted", "Caveat:", "This session is being continued", "Base directory")
CALLS_PER_PROMPT = 8
"""The rest of a turn is left out, so that a few long turns don't make up the whole sample."""
ROWS = {
    "UserPromptSubmit": "prompt hook",
    "PostToolUse": "tool hook",
    "PostToolUseFailure": "tool hook",
    "PreToolUse": "tool hook, before the call",
}


def events_of(transcript: Path) -> Iterator[dict]:
    """Yield the events that Claude Code sent for a session's prompts and tool calls."""
    calls, calls_left = {}, 0
    for entry in corpus.records(transcript):
        if entry.get("type") not in ("user", "assistant") or entry.get("isSidechain") or entry.get("isMeta"):
            continue
        content = entry["message"].get("content") or []
        for block in [{"text": content}] if isinstance(content, str) else content:
            text = block.get("text", "").strip()
            if text and entry["type"] == "user" and not text.startswith(NOT_TYPED):
                calls_left = CALLS_PER_PROMPT
                yield {"hook_event_name": "UserPromptSubmit", "prompt": text}
            elif block.get("type") == "tool_use" and block["name"] in TOOLS and calls_left:
                calls_left -= 1
                calls[block["id"]] = {"tool_name": block["name"], "tool_input": block["input"]}
                yield calls[block["id"]] | {"hook_event_name": "PreToolUse"}
            elif (call := calls.get(block.get("tool_use_id"))) and block.get("is_error"):
                yield call | {"hook_event_name": "PostToolUseFailure", "error": str(block.get("content"))}
            elif call:
                yield call | {"hook_event_name": "PostToolUse", "tool_response": {"output": block["content"]}}


def first_turns(transcripts: list[Path], prompts: int) -> Iterator[list[dict]]:
    """Yield the sessions' events, until so many prompts have been given."""
    for transcript in transcripts:
        events = []
        for event in events_of(transcript):
            prompts -= "prompt" in event
            if prompts < 0:
                break
            events.append(event)
        if events:
            yield events


def installed_commands(folder: Path) -> dict[str, list[str]]:
    """Connect the Claude Code that lives in the folder, and return the command for each event."""
    timed(MEMORA, "agent", "connect", "claude-code")
    hooks = json.loads((folder / "claude/settings.json").read_bytes())["hooks"]
    return {event: shlex.split(groups[0]["hooks"][0]["command"]) for event, groups in hooks.items()}


def replay(sessions: list[list[dict]], commands: dict[str, list[str]], title: str) -> None:
    """Time each event's hook and the baseline in turns, so that both meet the same load."""
    times, baseline, given = defaultdict(list), [], 0
    for events in sessions:
        session = {"session_id": str(uuid.uuid4()), "cwd": str(Path.cwd())}
        timed(*commands["SessionStart"], stdin=json.dumps(session | {"source": "startup"}))
        for event in events:
            name = event["hook_event_name"]
            took, printed = timed(*commands[name], stdin=json.dumps(event | session))
            times[ROWS[name]].append(took)
            given += bool(printed)
            baseline.append(timed(*BASELINE)[0])
    print(f"\n{title}: {given} of {len(baseline)} events got a block, and no recall fell back to words")
    for row, taken in sorted(times.items()):
        report(row, taken, baseline, "python -c pass")


def tiers(sessions: list[list[dict]], command: list[str], folder: Path) -> None:
    """Time the prompt hook of each tier in turns."""
    configs = {tier: folder / f"{tier}.toml" for tier in ("low_cost", "balanced", "quality")}
    timed(MEMORA, "model", "pull", "--reranker")
    for tier, config in configs.items():
        timed(MEMORA, "tier", "set", tier, "--config", config)
    timed(MEMORA, "recall", "How are the tests run?", "--no-log", "--config", configs["quality"])
    times = defaultdict(list)
    for events in sessions:
        session = uuid.uuid4()
        for event in events:
            for number, (tier, config) in enumerate(configs.items()):
                # The number keeps the worker from answering with the vector that it made for the tier before.
                own = {"prompt": f"{event['prompt']} {number}", "session_id": f"{session}-{tier}"}
                times[tier].append(timed(*command, "--config", config, stdin=json.dumps(event | own))[0])
    print("\nprompt hook, by tier")
    for tier, taken in times.items():
        report(tier, taken, times["balanced"], "balanced")


@contextmanager
def busy_cores() -> Iterator[None]:
    """Keep every core busy, as a build does."""
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    history.add_arguments(parser)
    parser.add_argument("--prompts", type=int, default=100, help="how many to replay, with their tool calls")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = history.built(arguments, scratch, times=1)
        os.chdir(history.enter(folder))
        # The replay's log would otherwise grow a kept store from run to run.
        os.environ["MEMORA_HOME"] = str(shutil.copytree(folder / "memora", Path(scratch, "memora")))
        timed(MEMORA, *JOB)  # or the first hook would start it
        commands = installed_commands(folder)
        sessions = list(first_turns(sorted((folder / history.SET_ASIDE).iterdir()), arguments.prompts))
        prompts = [[event for event in events if "prompt" in event] for events in sessions]

        fresh_worker()
        replay(sessions, commands, "hooks")
        report_worker()
        tiers(prompts, commands["UserPromptSubmit"], Path(scratch))
        report_worker()
        fresh_worker()
        with busy_cores():
            replay(prompts, commands, "while every core is busy")


if __name__ == "__main__":
    main()
