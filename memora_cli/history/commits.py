"""Turning the commit messages of the checked-out history into episodes."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from memora_cli.history import episodes
from memora_cli.repository import git, repository_root
from memora_cli.store import memories, projects
from memora_cli.store.conversations import storable
from memora_cli.workspace import Workspace

_NAME_CHARS = 12
_MESSAGE_CHARS = 8000
_LEAST_BODY_BYTES = 25
_LEAST_SUBJECT_BYTES = 80
_MOST_FILES = 20
"""A commit that touches more is about none of them in particular."""
_TRAILER = re.compile(
    r"(?m)^(?:[A-Z]\w*(?:-\w+)+: .*|(?i:\w+(?:-\w+)*-by|cc|refs?|fixes|closes|link|bug): \S+(?: .*<.*>)?"
    r"|\W*Generated with .*|\(cherry picked from .*|-{3,})$"
)
_MERGE = re.compile(r"Merge (?:pull request|branch|remote-tracking|tag) .*\s*")
_VERSION_BUMP = re.compile(r"(?i)(?:\S+: )?bump \S+ from \S+ to ")


def index_commits(workspace: Workspace, limit: int | None = None) -> int:
    """Index the newest commits that say why, and return how many were new.

    Those that no branch or worktree of any clone holds any more are dropped.
    """
    root = repository_root(workspace.folder.resolve())
    scope = workspace.scope()._replace(agent=None)
    if not (root and scope.project):
        return 0
    stored = memories.matching(workspace.db, episodes.EPISODES._replace(asker=scope, domain="commit"))
    known = {episode.uri: episode for episode in stored}
    if known and (listed := git(root, "rev-list", "--all")):
        for clone in map(Path, projects.describe(workspace.db, scope.project).folders):
            if clone != root:
                listed += git(clone, "rev-list", "--all") or ""
        held = set(map(_uri, listed.split()))
        episodes.remove(workspace, [episode for uri, episode in known.items() if uri not in held])
    new = {}
    log = git(root, "log", "-z", f"--max-count={limit or -1}", "--format=%H %at %B", "HEAD", "--")
    for record in filter(None, (log or "").split("\0")):
        commit, seconds, message = record.split(" ", 2)
        if _uri(commit) not in known and (message := _explanation(message)):
            at = datetime.fromtimestamp(int(seconds or 0) % 2**32, UTC)
            new[commit] = episodes.new_episode(_uri(commit), message, scope, at, message.partition("\n")[0])
    files = _files_of(root, list(new))
    found = [replace(episode, tags=files.get(commit, ())) for commit, episode in new.items()]
    return episodes.store(workspace, found, "Indexing commits")


def _uri(commit: str) -> str:
    return f"commit://{commit[:_NAME_CHARS]}"


def _explanation(message: str) -> str:
    """Return a message without its trailers and credentials, or nothing if it is bare."""
    if merge := _MERGE.match(message):
        message = message[merge.end() :]
    subject, _, body = message.strip().partition("\n")
    body = _TRAILER.sub("", body).strip()
    is_bare = len(body.encode()) < _LEAST_BODY_BYTES and len(subject.encode()) < _LEAST_SUBJECT_BYTES
    if is_bare or _VERSION_BUMP.match(subject):
        return ""
    return storable(f"{subject}\n\n{body}".strip())[:_MESSAGE_CHARS]


def _files_of(root: Path, commits: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the files that each commit touched."""
    options = ("--stdin", "-r", "--root", "--name-only", "--no-renames", "--format=%x00%H")
    listing = git(root, "diff-tree", *options, stdin="".join(f"{commit}\n" for commit in commits))
    touched = {}
    for record in (listing or "").split("\0")[1:]:
        commit, *files = filter(None, record.split("\n"))
        if len(files) <= _MOST_FILES:
            touched[commit] = tuple(files)
    return touched
