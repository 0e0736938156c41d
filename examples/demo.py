"""`make demo`: recall one decision from a past session and one from a commit, in a scratch home.

The shop, its session and its commits are model-written.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

OUTSIDE = ("MEMORA_", "CLAUDE", "CODEX_", "COPILOT_", "CURSOR_", "GEMINI_", "QWEN_", "OPENCODE", "XDG_")
"""Variables that could lead out of a scratch home, to a real store or a real agent's files."""

RULES = "# Shop\n\n## Tests\n\nRun `make test` before each commit.\n"
SESSION = [
    "Our invoice totals are a cent off from the bank's statement. How should we round them?",
    "I suggest rounding each line half up, and then adding the lines.",
    "No, that is what drifts. Round the invoice total once, half to even, as the bank does.",
    "Done. Invoice totals are rounded once, half to even. Lines stay unrounded.",
]
COMMITS = {
    "CLAUDE.md": (RULES, "Add the rules for agents"),
    "invoices.py": ("def total(lines):\n    return round(sum(lines), 2)\n", "Add invoice totals"),
    "refunds.py": (
        "ATTEMPTS = 3\n",
        "Retry a failed refund at most three times\n\n"
        "The payment gateway locks our account after the fourth attempt within an hour.\n"
        "A refund that still fails goes to the support queue.",
    ),
}
PROMPTS = [
    "invoice totals are a cent off again, fix the rounding",
    "retry failed refunds until they go through",
    "review this branch",
]


def make_shop(home: Path) -> Path:
    """Make a repository in `home`, with a Claude Code session of three weeks ago, and return its folder."""
    shop = home / "shop"
    shop.mkdir(parents=True)
    then = (datetime.now(UTC) - timedelta(weeks=3)).replace(microsecond=0)

    git = ["git", "-C", str(shop), "-c", "user.name=Shop", "-c", "user.email=shop@example.com"]
    environment = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": then.isoformat()}
    subprocess.run([*git, "init", "-q", "-b", "main"], env=environment, check=True)
    for name, (text, message) in COMMITS.items():
        (shop / name).write_text(text, encoding="utf-8")
        subprocess.run([*git, "add", name], env=environment, check=True)
        subprocess.run([*git, "commit", "-qm", message, f"--date={then}"], env=environment, check=True)

    folder = home / ".claude" / "projects" / re.sub(r"\W|_", "-", str(shop))
    folder.mkdir(parents=True)
    with (folder / "7c1e52a9.jsonl").open("w", encoding="utf-8") as transcript:
        for number, text in enumerate(SESSION):
            role = "assistant" if number % 2 else "user"
            entry = {
                "type": role,
                "message": {"role": role, "content": text},
                "sessionId": "7c1e52a9",
                "cwd": str(shop),
                "timestamp": (then + timedelta(minutes=number)).isoformat(),
            }
            print(json.dumps(entry), file=transcript)
    return shop


def main() -> None:
    memora = [sys.executable, "-m", "memora_cli"]
    cache = os.environ.get("MEMORA_CACHE") or Path(__file__).parents[1] / ".cache" / "models"
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch).resolve()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(OUTSIDE)}
        environment |= {
            "HOME": str(home),
            "MEMORA_HOME": str(home / "memora"),
            "MEMORA_CACHE": str(Path(cache).resolve()),
            "MEMORA_WORKER__ENABLED": "false",
        }
        shop = make_shop(home)

        print("A small shop has a CLAUDE.md, three commits, and this session of three weeks ago:\n")
        for number, text in enumerate(SESSION):
            print(f"  {'Agent' if number % 2 else 'User'}: {text}")
        for arguments in [["init", "--yes", "--no-connect"], *(["recall", prompt] for prompt in PROMPTS)]:
            print(f"\n$ memora {shlex.join(arguments)}", flush=True)
            subprocess.run([*memora, *arguments], cwd=shop, env=environment, check=True)


if __name__ == "__main__":
    main()
