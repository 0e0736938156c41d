"""A session that uses every command that reports, and every table of the store."""

import json
import shlex
from pathlib import Path

REFUNDS = "pay://refunds"
QUESTION = "How often is a failed refund callback retried?"
PROJECT = "example.com/team/shop"

FILES = {
    ".git/config": '[remote "origin"]\n\turl = git@example.com:team/shop.git\n',
    "CLAUDE.md": "# Formatting\n\nFormat every file with Biome.\n\n# Logging\n\nNever log a card number.\n",
    "guide.md": "# Onboarding\n\nAsk for a staging account on your first day.\n",
    "chat.json": json.dumps([{"role": "user", "content": "From now on, always answer in Chinese."}]),
    "cases.jsonl": json.dumps({"prompt": QUESTION, "expect": [REFUNDS]}) + '\n{"prompt": "hi", "expect": []}',
}

FILL = f"""
config set memory_evolution.enabled true
config set memory_evolution.mode active
add "A failed refund callback is retried three times." --uri {REFUNDS} --type decision --title Refunds
update {REFUNDS} "A failed refund callback is retried five times." --add-term 退款回调 --add-tag pay
add "报表查询一律走只读副本。" --uri db://replica --trigger 写报表时 --fact "副本最多落后 30 秒" --here
add "Ann is allergic to peanuts." --uri user://ann --user ann --expires 2099-01-01 --priority 1
add "The order service uses PostgreSQL." --uri db://old
add "The order service moved from PostgreSQL to MySQL." --uri db://new
add "The outage began when the certificate expired." --uri log://cause --event-at 2026-03-04 --topic outage
add "Renewing the certificate ended the outage." --uri log://fix --event-at 2026-03-04 --topic outage
add "Deploy on Fridays." --uri team://friday
suppress team://friday
graph link {REFUNDS} db://replica
import CLAUDE.md
knowledge doc add guide.md --uri doc://guide
knowledge fact add "The office closes at six." --uri fact://office
evolve
conversation add talk "Remember that we deploy with Helm." --user ann
conversation extract talk
review list
review accept FIND
conversation import chat.json --conversation later
conversation extract later
recall "{QUESTION}" --session first
use last {REFUNDS}
recall "报表查询用哪个库？" --session first
context persona set "You run the databases." --agent dba
context framework edit --file framework.toml
context framework publish
context framework edit --file framework.toml --agent dba
context compile "{QUESTION}" --conversation talk
"""

REPORT = f"""
get {REFUNDS}
list
search refund
history {REFUNDS}
graph show {REFUNDS}
trace "{QUESTION}"
why "the payment provider keeps calling us" {REFUNDS}
analytics --compare
analytics queries
analytics stats
eval cases.jsonl --save baseline.json --min hit=0.1
eval cases.jsonl --baseline baseline.json --sweep
lint
conversation list
conversation show talk
context preview "{QUESTION}"
context manifest last
context manifest
context persona list
context framework show
context framework preview
context framework list
knowledge doc list
knowledge fact list
tier show
tier list
tier set quality --dry-run
config list
config get recall_engine.top_k
config path
model list
agent connect claude-code --dry-run
agent status
agent disconnect claude-code --dry-run
status --check
export out.jsonl
backup
backup --list
reindex
ask "{QUESTION}" --set llm.base_url=LLM --set llm.model=scripted
"""

EMPTY = f"""
backup saved.db
rollback {REFUNDS}
archive db://old
activate db://old
review reject --all
conversation delete later --yes
context persona remove --agent dba
context framework restore 1 --yes
context framework remove --yes
knowledge doc remove doc://guide --yes
knowledge fact remove fact://office --yes
delete user://ann log://fix --yes
config unset memory_evolution.mode
restore saved.db --yes
model unload
"""


def prepare(cli):
    """Make the working folder a repository with the files that the steps name."""
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, "utf-8")
    Path("framework.toml").write_text(cli("context", "framework", "show").out, "utf-8")


def fill(cli):
    """Put something in each table, and return what the steps printed."""
    prepare(cli)
    printed = run(cli, FILL)
    cli("hook", "prompt", stdin=json.dumps({"prompt": QUESTION, "session_id": "second", "cwd": "."}))
    return printed


def run(cli, steps, llm_url=""):
    """Return what each step printed, by the step."""
    printed = {}
    for step in steps.strip().splitlines():
        line = step.replace("=LLM", f"={llm_url}")
        if "FIND" in line:
            line = line.replace("FIND", printed["review list"]["finds"][0]["id"])
        printed[step] = cli.json(*shlex.split(line))
    return printed
