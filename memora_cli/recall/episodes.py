"""Recalling episodes: what to ask of the past, which answers show, and how they are quoted."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from memora_cli.memory import Memory
from memora_cli.recall import block, outcome
from memora_cli.recall.query import Query, Window
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.repository import git
from memora_cli.store import sessions, words
from memora_cli.text.tokens import Analysis, analyse
from memora_cli.workspace import Workspace

_GUIDANCE = (
    "Said earlier in this project, the latest first. It may have changed since. A URI opens the whole."
)
_CHARS_AN_EPISODE = 1000
"""A budget has room for one episode for each so many characters."""
_LONGEST_QUOTE = 1500
_LEAST_QUOTE = 120
_CONSIDERED = 10
_ALREADY_SAID = 0.6
_SAME_DECISION = 0.3


def question(workspace: Workspace, request: Request, query: Query) -> Query | None:
    """Return what to ask of the episodes, or None where the past has nothing to say."""
    action = request.action
    if action and action.kind == "read" and not action.error:
        return _task_with_file(workspace, request)
    if action and not (action.error or action.kind in ("task", "plan")):
        return None
    if outcome.is_routine(" ".join(window.text for window in query.windows)):
        return None
    return replace(query, action=None)


def _task_with_file(workspace: Workspace, request: Request) -> Query | None:
    """Return the session's last prompt with the name of the file that is read, if any episode has that."""
    if not (request.session and request.action and request.action.files):
        return None
    name = Path(request.action.files[0]).name.casefold()
    task = sessions.last_prompt_key(workspace.db, request.session)
    if not task or not words.search(workspace.db, analyse(name, segment=False).words[:1], request.filter, 1):
        return None
    text = " ".join(task.words)
    if outcome.is_routine(text):
        return None
    analysis = Analysis([*task.words, *analyse(name, segment=False).words[:1]], [], "", {})
    return Query(text, (Window(text, analysis, task.vector),))


def give(workspace: Workspace, request: Request, recall: Recall) -> Recall:
    """Return a recall with a verdict on each of its episodes, and those that show added to its block."""
    room = recall.routing.episode_chars - len(_GUIDANCE)
    if request.headroom is not None:
        room = min(room, request.headroom - len(_extended(recall, [])))
    most = max(1, recall.routing.episode_chars // _CHARS_AN_EPISODE)
    ranked = [replace(found, rank=rank) for rank, found in enumerate(recall.episode_candidates, 1)]
    judged = {}
    chosen: list[Candidate] = []
    for candidate in ranked[:_CONSIDERED]:
        objection = _objection(workspace, request, recall, candidate)
        if not objection and len(chosen) >= most:
            objection = "cap", f"at most {most} may show"
        if objection:
            judged[candidate.id] = _withheld(candidate, *objection)
        else:
            chosen.append(candidate)
    lines = []
    later_words: set[str] = set()
    for candidate in sorted(chosen, key=lambda found: found.source.created_at or request.now, reverse=True):
        limit = min(_LONGEST_QUOTE, room - len(_line(candidate.source, "")))
        text = _quote(candidate, limit, later_words) if limit >= _LEAST_QUOTE else ""
        line = _line(candidate.source, text)
        if text and len(line) < room:
            judged[candidate.id] = replace(candidate, status="shown", reason=None, detail=None, text=text)
            lines.append(line)
            later_words |= outcome.subject_words(text)
            room -= len(line) + 1
        else:
            judged[candidate.id] = _withheld(candidate, "budget", "a later episode leaves no room or need")
    text = _extended(recall, lines) if lines else recall.block
    candidates = tuple(judged[candidate.id] for candidate in ranked[:_CONSIDERED])
    return replace(recall, episode_candidates=candidates, block=text)


def _extended(recall: Recall, lines: list[str]) -> str:
    """Return a recall's block with the lines of some episodes after those of its memories."""
    start = recall.block.removesuffix("\n</memora>") or f'<memora query_id="{recall.query_id}">'
    return "\n".join([start, _GUIDANCE, *lines, "</memora>"])


def _withheld(candidate: Candidate, reason: str, detail: str) -> Candidate:
    return replace(candidate, status="withheld", reason=reason, detail=detail, text="")


def _objection(
    workspace: Workspace, request: Request, recall: Recall, candidate: Candidate
) -> tuple[str, str] | None:
    """Return the reason why an episode may not show, and that reason in words."""
    episode = candidate.source
    if candidate.score < recall.threshold:
        short = max(0.01, recall.threshold - candidate.score)
        return "threshold", f"{short:.2f} below the threshold of {recall.threshold:.2f}"
    if episode.id in request.known:
        return "known", "the session already has it"
    if episode.conversation and (request.session or "").startswith(episode.conversation):
        return "known", "it is from this session"
    said = outcome.subject_words(outcome.last_word(episode))
    for memory in recall.shown:
        if said and outcome.share_in(said, outcome.subject_words(memory.text)) >= _ALREADY_SAID:
            return "duplicate", f"{memory.uri} says the same"
    if _has_left_history(workspace, request, episode):
        return "history", "the checked-out history lacks this commit"
    return None


def _has_left_history(workspace: Workspace, request: Request, episode: Memory) -> bool:
    """Tell whether an episode is a commit that the caller's working tree of its project lacks."""
    if episode.conversation or not request.tree or episode.project != workspace.scope().project:
        return False
    commit = episode.uri.removeprefix("commit://")
    return git(Path(request.tree), "merge-base", "--is-ancestor", commit, "HEAD") is None


def _quote(candidate: Candidate, limit: int, later_words: Set[str]) -> str:
    """Return as much of an episode's outcome as fits, and as a later episode leaves standing."""
    episode = candidate.source
    if later_words:
        standing = outcome.still_standing(outcome.last_word(episode), later_words)
        return outcome.fitted(outcome.points(standing), limit)
    if exchanges := outcome.exchanges_of(episode):
        return outcome.quote(exchanges, int(next(iter(candidate.passages), 0) or 0), limit)
    return outcome.fitted(outcome.points(episode.content), limit)


def _line(episode: Memory, text: str) -> str:
    date = f"{episode.event_at.astimezone():%Y-%m-%d}" if episode.event_at else ""
    return block.inert(f"- {episode.uri} ({date}):\n{text}")
