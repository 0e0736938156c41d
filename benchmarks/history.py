"""What a project's history costs: `init`, the background job and the prompt hook, at two sizes.

    python benchmarks/history.py [CLONE SESSIONS] [--generated N] [--times 10]

SESSIONS is a folder of Claude Code transcripts. Without the two, N sessions and seven times as many commits
are made up from the school set. The larger history repeats the smaller with other ids, dates and wording,
so that none of it counts as a copy. `init` and the job run without the worker, so all their memory counts.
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
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import corpus
from filelock import FileLock
from timing import BASELINE, MEMORA, fresh_worker, report, timed

from memora_cli.history.following import JOB
from memora_cli.worker import jobs

ARTICLES = ("the", "that", "this", "our", "your", "their", "each", "every", "some", "one", "any", "its")
TEXTS = corpus.column(corpus.SCHOOL / "memories.jsonl", "content")


def made_up_sessions(folder: Path, count: int) -> None:
    chance, start = random.Random(0), datetime.now(UTC) - timedelta(days=30)
    replies = list(corpus.spliced(TEXTS, 400))
    for number in range(count):
        lines = []
        for turn in range(14):
            role = ("user", "assistant")[turn % 2]
            text = chance.choice(corpus.PROMPTS) if role == "user" else "\n".join(chance.sample(replies, 4))
            at = (start + timedelta(minutes=number, seconds=turn)).isoformat()
            entry = {"sessionId": "", "cwd": "/repo", "type": role, "timestamp": at}
            lines.append(json.dumps(entry | {"message": {"role": role, "content": text}}) + "\n")
        (folder / f"{number}.jsonl").write_text("".join(lines))


def commit_messages(clone: Path | None, count: int) -> list[str]:
    if clone:
        log = subprocess.check_output(["git", "-C", clone, "log", "-z", "--reverse", "--format=%B"])
        return log.decode(errors="replace").split("\0")[:-1]
    return [f"{text[:50]}\n\n{text}" for text in corpus.spliced(TEXTS, count)]


def reworded(text: str, copy: int) -> str:
    return text.replace(" the ", f" {ARTICLES[copy % len(ARTICLES)]} ").replace("的", "的" * (copy + 1))


def lay_commits(repository: Path, messages: list[str], times: int) -> None:
    stream, first = [], int(time.time()) - len(messages) * times
    for copy in range(times):
        for message in messages:
            data = reworded(message, copy).encode()
            header = b"commit refs/heads/main\ncommitter t <t@example.com> %d +0000\n" % (first + len(stream))
            stream.append(header + b"data %d\n%s\n" % (len(data), data))
    subprocess.run(["git", "init", "-q", "-b", "main", repository], check=True)
    subprocess.run(["git", "-C", repository, "fast-import", "--quiet"], input=b"".join(stream), check=True)


def moved_entries(file: Path, repository: Path, session: str, copy: int) -> Iterator[str]:
    with file.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            line = re.sub(r'"cwd": ?"[^"]*"', lambda _: f'"cwd":{json.dumps(str(repository))}', line)
            line = re.sub(r'"sessionId": ?"[^"]*"', f'"sessionId":"{session}"', line)
            yield reworded(re.sub(r'("timestamp": ?"[\d-]{10}T)\d\d', rf"\g<1>{copy % 24:02}", line), copy)


def lay_sessions(folder: Path, repository: Path, files: list[Path], times: int) -> None:
    folder.mkdir(parents=True)
    for copy in range(times):
        for file in files:
            session = str(uuid.uuid4())
            with (folder / f"{session}.jsonl").open("w", encoding="utf-8") as transcript:
                transcript.writelines(moved_entries(file, repository, session, copy))


def measured(label: str, repository: Path, *arguments: str) -> float:
    """Run a command without the worker, print its time and peak memory, and return its seconds."""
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
    return seconds


def hook_times(repository: Path, prompts: list[str]) -> float:
    """Time the prompt hook, each prompt in a session of its own, and return the median."""
    fresh_worker()
    times, baseline = [], []
    for number, prompt in enumerate(prompts):
        event = {"hook_event_name": "UserPromptSubmit", "session_id": f"new-{number}", "prompt": prompt}
        stdin = json.dumps(event | {"cwd": str(repository)})
        times.append(timed(MEMORA, "hook", "prompt", "--channel", "claude-code", stdin=stdin)[0])
        baseline.append(timed(*BASELINE)[0])
    timed(MEMORA, "model", "unload")
    report("prompt hook", times, baseline, "python -c pass")
    return median(times)


def run(scratch: Path, files: list[Path], messages: list[str], times: int) -> tuple[float, float]:
    """Return the seconds that the whole history takes to come in, and the hook's milliseconds."""
    repository, db = scratch / "project", scratch / "home" / "memora.db"
    os.environ.update(MEMORA_HOME=str(db.parent), CLAUDE_CONFIG_DIR=str(scratch / "claude"))
    lay_commits(repository, messages, times)
    lay_sessions(scratch / "claude" / "projects" / "project", repository, files, times)
    print(f"\n{len(files) * times:,} sessions and {len(messages) * times:,} commits")
    db.parent.mkdir()
    turn = FileLock(jobs.lock_file(db, JOB))
    with turn:  # the job that `init` starts waits, so that its work can be measured here
        seconds = measured("init", repository, "init", "--yes", "--no-connect")
        seconds += measured("the rest", repository, *JOB)
        measured("an update with nothing new", repository, *JOB)
    while any(Path(turn.lock_file).parent.glob("*.waiting")):
        time.sleep(0.2)
    with turn:
        print(f"  {'store':<32}{db.stat().st_size / 2**20:7.1f} MB")
    subjects = [message.partition("\n")[0] for message in messages if message.strip()]
    return seconds, hook_times(repository, random.Random(0).choices(subjects, k=40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", nargs="?", type=Path)
    parser.add_argument("sessions", nargs="?", type=Path)
    parser.add_argument("--generated", type=int, default=300, metavar="N")
    parser.add_argument("--times", type=int, default=10, help="the size of the larger history; 1 skips it")
    arguments = parser.parse_args()
    os.environ["MEMORA_WORKER__ENABLED"] = "true"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        if not arguments.sessions:
            made_up_sessions(scratch, arguments.generated)
        files = sorted((arguments.sessions or scratch).glob("*.jsonl"))
        messages = commit_messages(arguments.clone, 7 * arguments.generated)
        seconds, hook_ms = run(scratch / "small", files, messages, 1)
        if arguments.times > 1:
            more_seconds, more_hook_ms = run(scratch / "large", files, messages, arguments.times)
            print(f"\n{arguments.times} times the history takes {more_seconds / seconds:.1f} times as long,")
            print(f"and the hook {more_hook_ms / hook_ms:.2f} times.")


if __name__ == "__main__":
    main()
