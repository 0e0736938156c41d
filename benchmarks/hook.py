"""How long hooks take, beside a Python that does nothing.

    python benchmarks/hook.py [FOLDER] [--cues]

The folder holds memories.jsonl, sessions.jsonl and, for --cues, cues.jsonl. A session is a line such as
{"events": [{"prompt": "…"}, {"tool_name": "Read", "tool_input": {…}, "error": "…"}]}, where /repo stands for
the repository. Without a folder, sessions are made up from the school set. A fault in any hook ends the run.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import corpus
from timing import BASELINE, MEMORA, fresh_worker, report, timed

HOOKS = {"UserPromptSubmit": "prompt", "PostToolUse": "tool", "PostToolUseFailure": "tool"}
WITHOUT_WORKER = 20
"""One in so many events is also timed with the worker off."""


def made_up_sessions() -> list[list[dict]]:
    """Return sessions in which each of the school's prompts is followed by a few tool calls."""
    chance = random.Random(0)
    areas = ("billing", "courses", "video", "exams", "accounts", "homework", "reports", "search")
    parts = ("models", "views", "tasks", "forms", "service", "client", "test_api", "test_models")

    def call() -> dict:
        area, part = chance.choice(areas), chance.choice(parts)
        file = f"/repo/school/{area}/{part}.py"
        name, given = chance.choice(
            [
                ("Read", {"file_path": file}),
                (
                    "Edit",
                    {"file_path": file, "new_string": f"def load_{area}(user):\n    return {part}(user)"},
                ),
                ("Bash", {"command": f"pytest -q school/{area} -k {part}", "description": "Run the tests"}),
                ("Bash", {"command": f"git commit -am 'Mend the {area} {part}'", "description": "Commit"}),
            ]
        )
        return {"tool_name": name, "tool_input": given}

    turns = [[{"prompt": prompt}, *(call() for _ in range(4))] for prompt in corpus.PROMPTS]
    return [[event for turn in turns[start::10] for event in turn] for start in range(10)]


def installed_commands(scratch: Path) -> dict[str, list[str]]:
    """Connect a Claude Code that lives in the scratch folder, and return the command for each event."""
    agent = scratch / "claude"
    timed(MEMORA, "agent", "connect", "claude-code", env=os.environ | {"CLAUDE_CONFIG_DIR": str(agent)})
    hooks = json.loads((agent / "settings.json").read_bytes())["hooks"]
    return {event: shlex.split(groups[0]["hooks"][0]["command"]) for event, groups in hooks.items()}


def payload(event: dict, session: str, repository: Path) -> tuple[str, str]:
    """Return the name of a recorded event, and the JSON that Claude Code sends for it."""
    name = "UserPromptSubmit" if "prompt" in event else "PostToolUse" + "Failure" * ("error" in event)
    fields = event | {"hook_event_name": name, "session_id": session, "cwd": "/repo"}
    return name, json.dumps(fields).replace("/repo", str(repository))


def replay(sessions: list[list[dict]], commands: dict[str, list[str]], repository: Path, label: str) -> None:
    """Time each event's hook and the baseline in turns, so that both meet the same load."""
    fresh_worker()
    times, baseline, given = defaultdict(list), [], 0
    for number, events in enumerate(sessions):
        for event in (event for event in events if "prompt" in event or "tool_name" in event):
            name, stdin = payload(event, f"{label}-{number}", repository)
            took, printed = timed(*commands[name], stdin=stdin, cwd=repository)
            times[f"{HOOKS[name]} hook, {label}"].append(took)
            given += bool(printed)
            baseline.append(timed(*BASELINE)[0])
            if label == "as installed" and HOOKS[name] == "tool" and len(baseline) % WITHOUT_WORKER == 0:
                stdin = payload(event, f"alone-{number}", repository)[1]
                took = timed(*commands[name], "--set=worker.enabled=false", stdin=stdin, cwd=repository)[0]
                times["tool hook, no worker"].append(took)
    for name, taken in sorted(times.items(), reverse=True):
        report(name, taken, baseline, "python -c pass")
    print(f"  {given} of {len(baseline)} events were given a block")


def recall(prompts: list[str], repository: Path) -> None:
    fresh_worker()
    times, baseline = [], []
    for prompt in prompts:
        times.append(timed(MEMORA, "recall", "--", prompt, cwd=repository)[0])
        baseline.append(timed(*BASELINE)[0])
    report("memora recall", times, baseline, "python -c pass")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--cues", action="store_true", help="give each memory its cues")
    arguments = parser.parse_args()
    folder = arguments.folder
    memories = corpus.records((folder or corpus.SCHOOL) / "memories.jsonl")
    if folder and arguments.cues:
        cues = {row["uri"]: row for row in corpus.records(folder / "cues.jsonl")}
        memories = [cues.get(memory["uri"], {}) | memory for memory in memories]
    sessions = corpus.column(folder / "sessions.jsonl", "events") if folder else made_up_sessions()
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch).resolve() / "project"
        subprocess.run(["git", "init", "-q", repository], check=True)
        os.environ.update(MEMORA_HOME=f"{scratch}/home", MEMORA_WORKER__ENABLED="true")
        timed(MEMORA, "import", "-", stdin="\n".join(map(json.dumps, memories)), cwd=repository)
        print(f"\nhooks, {len(memories)} memories")
        replay(sessions, installed_commands(Path(scratch)), repository, "as installed")
        released = {
            event: [MEMORA, "hook", hook, "--channel", "claude-code"] for event, hook in HOOKS.items()
        }
        replay(sessions, released, repository, "memora hook")
        recall([event["prompt"] for events in sessions for event in events if "prompt" in event], repository)


if __name__ == "__main__":
    main()
