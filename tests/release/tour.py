"""A session that puts something in every table of the store. All that it says is invented."""

import json
import os
import shlex
from pathlib import Path

from helpers import transcripts
from helpers.llm_server import Call, Raw

REFUNDS = "pay://refunds"
QUESTION = "How often is a failed refund callback retried?"
PASSWORDS = ("Tr0ub4dor-77x", "Kettle9-Moss41", "Plum-Otter-5582", "Birch7-Lantern3", "Quartz-Heron-219")
"""Release 0.2 stored these: in a message, an incident, the log, a hook's record and a tool call."""
CREATED_NS = 1_700_000_000 * 10**9
"""The repository's date, by which a store knows it again in another place."""

RULES = "# Formatting\n\nFormat every file with Biome.\n\n# Logging\n\nNever log a card number.\n"
ORCHARD = Path(__file__).with_name("orchard.md").read_text("utf-8")
"""Release 0.2 read this file as cp1252, and stored its dashes garbled."""
FILES = {
    ".git/config": '[remote "origin"]\n\turl = git@example.com:team/shop.git\n',
    ".git/description": "Unnamed repository\n",
    "CLAUDE.md": RULES,
    "AGENTS.md": ORCHARD,
    "guide.md": "# Onboarding\n\nAsk for a staging account on your first day.\n",
    "chat.json": json.dumps([{"role": "user", "content": "From now on, always answer in Chinese."}]),
}
WORKTREE = {
    ".git/worktrees/side/commondir": "../..\n",
    "../side/.git": "gitdir: ../shop/.git/worktrees/side\n",
    "../side/CLAUDE.md": RULES.replace("Biome", "Prettier"),
    "../side/AGENTS.md": ORCHARD,
}
LOGIN = f"why does curl -u admin:{PASSWORDS[2]} https://pay.example.com fail on a refund callback?"
CHECKLIST = (
    "- Tag the release from main.\n- Announce it in the ops channel.\n- Fax the notes to the warehouse."
)

MEMORIES = f"""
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
add "Ask before a forced push." --uri git://force --here --command "git push --force" --path .env --guard
add CHECKLIST --uri team://release
archive team://release --passage "Fax the notes"
suppress team://friday
graph link {REFUNDS} db://replica
import CLAUDE.md AGENTS.md
knowledge doc add guide.md --uri doc://guide
knowledge fact add "The office closes at six." --uri fact://office
evolve
project rename shop
"""
SESSIONS = f"""
conversation add talk "Remember that we deploy with Helm." --user ann
conversation extract talk
review accept --all
conversation import chat.json --conversation later
conversation extract later
conversation import session.jsonl
conversation search mysql
recall "{QUESTION}" --session first
use last {REFUNDS}
recall "报表查询用哪个库？" --session first
recall "{LOGIN}"
feedback last --helped {REFUNDS}
recall --command "sshpass -p {PASSWORDS[2]} ssh deploy@example.com git push --force"
why "the payment provider keeps knocking at our door" {REFUNDS} --apply
context persona set "You run the databases." --agent dba
context framework edit --file framework.toml
context framework publish
context framework edit --file framework.toml --agent dba
context compile "{QUESTION}" --conversation talk
"""


def prepare(files=FILES):
    """Make the working folder a repository with the files that the steps name."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")
    os.utime(".git/description", ns=(CREATED_NS, CREATED_NS))


def fill(memora, llm):
    """Run the session. `memora` runs a command and returns what it printed."""
    prepare()
    Path("framework.toml").write_text(memora("context", "framework", "show"), "utf-8")
    _write_transcript()
    _run(memora, MEMORIES)
    _change_files(memora)
    _run(memora, SESSIONS)
    _use_llm(memora, llm)
    _run_hooks(memora)


def _run(memora, steps):
    for step in steps.strip().splitlines():
        memora(*shlex.split(step.replace("CHECKLIST", shlex.quote(f"To release:\n{CHECKLIST}"))))


def _write_transcript():
    transcripts.write(
        Path("session.jsonl"),
        transcripts.claude("user", f"Load the orders. I get in with mysql -u app -p{PASSWORDS[0]} shop"),
        transcripts.call("1", command=f"mysql -u app -p{PASSWORDS[1]} shop -e 'source orders.sql'"),
        transcripts.result("1", "ERROR 2002 (HY000): Can't connect through the socket", failed=True),
        transcripts.call("2", command=f"mysql -h db -u app -p{PASSWORDS[1]} shop -e 'source orders.sql'"),
        transcripts.result("2", "done"),
        transcripts.claude("assistant", "The orders are loaded."),
        transcripts.claude("user", "No, never load orders without a dump first."),
        transcripts.claude("assistant", "I will dump them first."),
    )


def _change_files(memora):
    """Rename a heading, let a worktree's rule differ, and merge an export that both sides have changed."""
    prepare(WORKTREE | {"CLAUDE.md": RULES.replace("# Logging", "# Logs")})
    memora("sync")
    os.chdir("../side")
    memora("sync")
    os.chdir("../shop")
    exported = [json.loads(line) for line in memora("export").splitlines()]
    theirs = next(record for record in exported if record["uri"] == "user://ann")
    Path("theirs.jsonl").write_text(json.dumps(theirs | {"title": "Allergy"}), "utf-8")
    memora("update", "user://ann", "--user", "ann", "--add-tag", "health")
    memora("import", "theirs.jsonl")


def _use_llm(memora, llm):
    settings = ["--set", f"llm.base_url={llm.url}", "--set", "llm.model=scripted"]
    llm.default = {"memories": [{"id": 1, "examples": ["where do I point the sales dashboard?"]}]}
    memora("enrich", "db://replica", "--yes", *settings)

    lesson = {"content": "Give mysql the host db: the socket is not there.", "type": "FACT", "action": "add"}
    llm.default = lambda request: {"memories": [lesson | {"stretches": _stretch_ids(request)}]}
    memora("conversation", "learn", "session.jsonl", "--yes", *settings)

    search = Call("memory_recall", {"query": f"docker login -p {PASSWORDS[4]}"})
    function = {"name": search.name, "arguments": json.dumps(search.arguments)}
    thought = f"They ran docker login -p {PASSWORDS[4]}, so I will look that up."
    message = {"reasoning_content": thought, "tool_calls": [{"id": "c1", "function": function}]}
    llm.reply(Raw(json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]})))
    llm.default = "Five times."
    memora("ask", QUESTION, "--conversation", "asked", "--json", *settings)


def _stretch_ids(request):
    return [stretch["id"] for stretch in json.loads(request.messages[-1]["content"])["stretches"]]


def _run_hooks(memora):
    def send(hook, name, **fields):
        event = {"session_id": "second", "cwd": ".", "hook_event_name": name, **fields}
        memora("hook", hook, "--channel", "claude-code", stdin=json.dumps(event))

    send("prompt", "UserPromptSubmit", prompt=QUESTION)
    send("tool", "PreToolUse", tool_name="Bash", tool_input={"command": "git push --force"})
    send("stop", "Stop", last_assistant_message=f"I ran redis-cli -a {PASSWORDS[3]} ping, and it answered.")
