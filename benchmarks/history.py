"""What a project's history costs: `init`, the background job and the prompt hook, at two sizes.

    python benchmarks/history.py [CLONE [SESSIONS]] [--times 10] [--keep DIR]

CLONE is a git repository, which is only read. SESSIONS is a folder of Claude Code transcripts; without it
they come from the clone's branch entire/checkpoints/v1. Without a clone, rules, sessions and commits are made
up from the school set. The larger history repeats the smaller with other ids, dates and wording, so that none
of it counts as a copy. `init` and the job run without the worker, so all their memory counts.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import corpus
from filelock import FileLock
from timing import MEMORA, fresh_worker, report, timed

from memora_cli import channel
from memora_cli.history.following import JOB
from memora_cli.worker import jobs

ARTICLES = ("the", "that", "this", "our", "your", "their", "each", "every", "some", "one", "any", "its")
TEXTS = corpus.column(corpus.SCHOOL / "memories.jsonl", "content")
MADE_UP_SESSIONS, MADE_UP_COMMITS = 300, 2000
CHECKPOINTS = "entire/checkpoints/v1"
SET_ASIDE, SET_ASIDE_ONE_IN = "set-aside", 12
"""The folder of the sessions that stay out of the store, for hook.py to replay, and how many do."""


def made_up_sessions() -> Iterator[str]:
    """Yield transcripts in which each of the school's prompts is followed by a tool call and a reply."""
    chance, start = random.Random(0), datetime.now(UTC) - timedelta(days=30)
    replies = list(corpus.spliced(TEXTS, 400))
    for number in range(MADE_UP_SESSIONS):
        messages = []
        for turn in range(7):
            area = chance.choice(("billing", "courses", "video", "exams", "accounts", "homework", "search"))
            calls = {
                "Read": {"file_path": f"/repo/school/{area}/models.py"},
                "Edit": {
                    "file_path": f"/repo/school/{area}/views.py",
                    "new_string": f"load_{area}({number})",
                },
                "Bash": {"command": f"pytest -q school/{area} -k case_{number}"},
            }
            tool, call_id = chance.choice(list(calls)), f"call-{number}-{turn}"
            messages += [
                ("user", chance.choice(corpus.PROMPTS)),
                ("assistant", [{"type": "tool_use", "id": call_id, "name": tool, "input": calls[tool]}]),
                ("user", [{"type": "tool_result", "tool_use_id": call_id, "content": "Done."}]),
                ("assistant", "\n".join(chance.sample(replies, 4))),
            ]
        lines = []
        for place, (role, content) in enumerate(messages):
            at = (start + timedelta(minutes=number, seconds=place)).isoformat()
            entry = {"sessionId": "", "cwd": "/repo", "type": role, "timestamp": at}
            lines.append(json.dumps(entry | {"message": {"role": role, "content": content}}))
        yield "\n".join(lines)


def checkpointed_sessions(clone: Path) -> list[str]:
    """Return the longest copy of each Claude Code transcript on the clone's branch of checkpoints."""
    branches = git(clone, "for-each-ref", "--format=%(refname)", f"refs/**/{CHECKPOINTS}").split()
    if not branches:
        sys.exit(f"{clone} has no branch {CHECKPOINTS}. Name a folder of transcripts too.")
    longest = defaultdict(str)
    for row in git(clone, "ls-tree", "-r", "-l", branches[0]).splitlines():
        _, _, blob, size, path = row.split(maxsplit=4)
        if path.endswith("full.jsonl") and size.isdigit():  # a partial clone lacks some
            text = git(clone, "cat-file", "blob", blob)
            if '"cwd":' in text and (session := re.search(r'"sessionId":"([0-9a-f-]{36})"', text)):
                longest[session[1]] = max(longest[session[1]], text, key=len)
    return [longest[session] for session in sorted(longest)]


def transcripts_of(clone: Path | None, sessions: Path | None) -> list[str]:
    if sessions:
        return [file.read_bytes().decode(errors="replace") for file in sorted(sessions.glob("*.jsonl"))]
    return checkpointed_sessions(clone) if clone else list(made_up_sessions())


def git(repository: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", repository, *arguments]).decode(errors="replace")


def made_up_clone(folder: Path) -> Path:
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    add_commits(folder, [f"{text[:50]}\n\n{text}" for text in corpus.spliced(TEXTS, MADE_UP_COMMITS)])
    return folder


def commit_messages(repository: Path) -> list[str]:
    return git(repository, "log", "-z", "--reverse", "--format=%B").split("\0")[:-1]


def add_commits(repository: Path, messages: list[str], parent: bytes = b"") -> None:
    stream, first = [], int(time.time()) - len(messages)
    for number, message in enumerate(messages):
        data = message.encode()
        header = b"commit refs/heads/main\ncommitter t <t@example.com> %d +0000\n" % (first + number)
        stream.append(header + b"data %d\n%s\n" % (len(data), data) + (b"" if number else parent))
    subprocess.run(["git", "-C", repository, "fast-import", "--quiet"], input=b"".join(stream), check=True)


def reworded(text: str, copy: int) -> str:
    return text.replace(" the ", f" {ARTICLES[copy % len(ARTICLES)]} ").replace("的", "的" * (copy + 1))


def lay_repository(repository: Path, clone: Path, times: int) -> None:
    subprocess.run(["git", "clone", "-q", "--shared", "--single-branch", clone, repository], check=True)
    subprocess.run(["git", "-C", repository, "checkout", "-q", "-B", "main"], check=True)
    messages = commit_messages(repository)
    copies = [reworded(message, copy) for copy in range(1, times) for message in messages]
    add_commits(repository, copies, parent=b"from refs/heads/main^0\n")
    if not (repository / "CLAUDE.md").exists():
        (repository / "CLAUDE.md").write_text("".join(f"- {text}\n" for text in TEXTS), encoding="utf-8")


def moved_entries(text: str, repository: Path, session: str, copy: int) -> Iterator[str]:
    """Yield a transcript's lines as those of another session, which lately took place in the repository."""
    start = f"{datetime.now(UTC) - timedelta(days=1 + copy):%Y-%m-%d}"
    if root := re.search(r'"cwd": ?"([^"]+)"', text):
        text = text.replace(root[1], str(repository))
    for line in text.split("\n"):
        line = re.sub(r'"sessionId": ?"[^"]*"', f'"sessionId":"{session}"', line)
        yield reworded(re.sub(r'("timestamp": ?")[\d-]{10}', rf"\g<1>{start}", line), copy) + "\n"


def lay_sessions(folder: Path, repository: Path, texts: list[str], times: int) -> None:
    folder.mkdir(parents=True)
    for copy in range(times):
        for number, text in enumerate(texts):
            session = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{folder.name} {copy} {number}"))
            with (folder / f"{session}.jsonl").open("w", encoding="utf-8") as transcript:
                transcript.writelines(moved_entries(text, repository, session, copy))


def measured(label: str, repository: Path, *arguments: str) -> None:
    """Run a command without the worker, and print its time and peak memory."""
    start = time.perf_counter()
    command = [MEMORA, *arguments, "--set", "worker.enabled=false"]
    with subprocess.Popen(command, cwd=repository, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    seconds = time.perf_counter() - start
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(f"  {label:<32}{seconds:7.1f} s   CPU {cpu_seconds:.1f} s   peak {megabytes:.0f} MB", flush=True)


def enter(folder: Path) -> Path:
    """Make the store and the agent in a folder those of every later command, and return its repository."""
    os.environ.update(
        HOME=str(folder), MEMORA_HOME=str(folder / "memora"), CLAUDE_CONFIG_DIR=str(folder / "claude")
    )
    return folder / "project"


def lay_out(folder: Path, clone: Path | None, sessions: Path | None, times: int) -> None:
    repository, texts = enter(folder), transcripts_of(clone, sessions)
    lay_sessions(folder / SET_ASIDE, repository, texts[::SET_ASIDE_ONE_IN], times=1)
    del texts[::SET_ASIDE_ONE_IN]
    lay_repository(repository, clone or made_up_clone(folder / "clone"), times)
    transcripts = folder / "claude" / "projects" / re.sub("[^A-Za-z0-9]", "-", str(repository))
    lay_sessions(transcripts, repository, texts, times)
    print(f"\n{len(texts) * times:,} sessions and {len(commit_messages(repository)):,} commits", flush=True)


def build(folder: Path, clone: Path | None, sessions: Path | None, times: int) -> None:
    """Lay out a project with its history, and measure how that comes into the store."""
    timed(MEMORA, "model", "pull")
    repository, db = enter(folder), folder / "memora" / "memora.db"
    db.parent.mkdir(parents=True)
    # A command's peak memory starts from that of its parent, so this process must never hold the transcripts.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(lay_out, folder, clone, sessions, times).result()
    turn = FileLock(jobs.lock_file(db, JOB))
    with turn:  # the job that `init` starts waits, so that its work can be measured here
        measured("init", repository, "init", "--yes", "--no-connect")
        measured("the rest", repository, *JOB)
        measured("an update with nothing new", repository, *JOB)
    while any(Path(turn.lock_file).parent.glob("*.waiting")):
        time.sleep(0.2)
    with turn:
        print(f"  {'store':<32}{db.stat().st_size / 2**20:7.1f} MB")


def prompt_hooks(folders: dict[int, Path]) -> None:
    """Time the prompt hook in each store in turns, each prompt in a session of its own."""
    repository = enter(folders[1])
    fresh_worker()
    subjects = [message.partition("\n")[0] for message in commit_messages(repository)]
    times = defaultdict(list)
    for prompt in random.Random(0).sample(subjects, 60):
        for size, folder in folders.items():
            # The size keeps the worker from answering with the vector that it made for the other store.
            event = {"session_id": str(uuid.uuid4()), "prompt": f"{prompt} {size}", "cwd": str(enter(folder))}
            hook = *channel.lean_command(), "hook", "prompt", "--channel", "claude-code"
            times[size].append(timed(*hook, stdin=json.dumps(event))[0])
    print("\nprompt hook")
    for size in folders:
        report(f"{size} times the history", times[size], times[1], "once")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clone", nargs="?", type=Path)
    parser.add_argument("sessions", nargs="?", type=Path)
    parser.add_argument("--keep", type=Path, help="keep the stores here, and use those that are there")


def built(arguments: argparse.Namespace, scratch: str, times: int) -> Path:
    """Return the folder of the project with so many times its history, which is built unless it was kept."""
    folder = Path(arguments.keep or scratch).resolve() / f"history-{times}"
    if not folder.exists():
        build(folder, arguments.clone, arguments.sessions, times)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--times", type=int, default=10, help="the size of the larger history; 1 skips it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prompt_hooks({times: built(arguments, scratch, times) for times in (1, arguments.times)})


if __name__ == "__main__":
    main()
