"""A project with invented sessions and commits behind it."""

import json

from helpers.repositories import Repositories

from memora_cli.history.commits import index_commits
from memora_cli.history.episodes import EPISODES, index_conversations
from memora_cli.store import memories

THUMBNAILS = [
    "Uploaded photos come out blurry in the gallery. The thumbnails look far too compressed.",
    "I'll switch the thumbnails to lossless PNG, so that nothing is compressed.",
    "No, PNG triples our storage bill. Keep WebP for thumbnails and raise the quality to 83. Nice weather!",
    "Understood. Gallery thumbnails stay WebP, at quality 83 and 320 pixels wide. All tests pass.",
]
BLURRY = "the gallery thumbnails of uploaded photos are blurry again, fix the compression"
LOCKOUT = (
    "Lock an account after six failed logins\n\n"
    "Support saw brute force attempts on passwords. The lockout lasts 20 minutes, as the auditors asked."
)
LOGINS = "accounts are not locked after repeated failed logins, so passwords can be brute forced"


class Past:
    """Adds to the past of the repository in which `memora` works."""

    def __init__(self, memora, folder):
        self.memora = memora
        self.clone = Repositories(folder).at(".")
        self.git = self.clone.git
        self.git("init", "-q", "-b", "main")
        self.git("commit", "-q", "--allow-empty", "-m", "Start")

    def session(self, name, turns, day="2025-03-04", **scope):
        for at, text in enumerate(turns):
            role = "assistant" if at % 2 else "user"
            self.memora.conversations.add(name, text, role=role, at=f"{day}T12:{at:02}:00Z", **scope)
        return index_conversations(self.memora.workspace, [name])

    def commit(self, message, file="app.py"):
        self.clone.write(file, message)
        self.git("add", file)
        self.git("commit", "-q", "-m", message)
        return index_commits(self.memora.workspace)

    def stored(self):
        return list(memories.matching(self.memora.workspace.db, EPISODES, order="uri"))

    def given(self, prompt="", **options):
        """The text of the episodes that a recall shows."""
        return "\n".join(episode.text for episode in self.memora.recall(prompt, **options).episodes)


def hook(cli, name, session="now", **event):
    """Send an event as Claude Code does, and return what the agent is given."""
    done = cli(
        "hook",
        name,
        "--channel",
        "claude-code",
        stdin=json.dumps({"session_id": session, "cwd": ".", **event}),
    )
    return json.loads(done.out)["hookSpecificOutput"]["additionalContext"] if done.out.strip() else ""
