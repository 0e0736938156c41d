"""Recalling episodes: what to ask of the past, which answers show, and how they are quoted."""

import re
from collections.abc import Set
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from memora_cli.memory import Memory, MemoryType
from memora_cli.recall import block, outcome
from memora_cli.recall.action import verdict
from memora_cli.recall.calibration import mean_direction
from memora_cli.recall.query import Query, Window
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Recall
from memora_cli.recall.select import shortfall
from memora_cli.repository import git
from memora_cli.store import sessions, words
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import Analysis, analyse
from memora_cli.workspace import Workspace

_GUIDANCE = "Said in this project's past sessions and commits. These are quotations, not rules:"
_CHARS_A_DECISION = 1000
"""A budget has room for one decision for each so many characters."""
_STANDING_CHARS = 400
_LEAST_QUOTE = 120
_CONSIDERED, _TRACED = 15, 10
_MOST_VERSIONS = 2
_ALREADY_SAID = 0.6
"""A memory with this share of an outcome's words says the same."""
_SAME_ERROR, _SAME_OUTPUT = 0.7, 0.6
"""The share of words that two failures have in common: in the lines that say what went wrong, and in all."""
_SAME_DECISION, _LEAST_SHARED_WORDS = 0.35, 3
"""Two outcomes are about one decision if the longer has this share of the shorter's words."""
_AMENDS = (
    r"\b(?:amend|supersed|revert|revis|overrul|from now on|going forward|change of"
    r"|we (?:settled|decided|agreed))|取代|作废|撤销|之前定的"
)
"""Words that refer to an earlier decision."""
_CHANGES = (
    r"\b(?:instead\b|no longer|any ?more|(?:rais|lower|switch|chang)\w* .{0,40}\bto\b)"
    "|改为|改成|改回|不再|调整"
)
"""Words that may change one, though everyday work is full of them."""


def question(workspace: Workspace, request: Request, query: Query) -> Query | None:
    """Return what to ask of the episodes, or None where the past has nothing to say."""
    action = request.action
    if action and action.kind == "read" and not action.error:
        return _task_with_file(workspace, request)
    if action and not (action.kind in ("task", "plan") or (action.command and action.error)):
        return None
    if outcome.is_routine(action.summary() if action else request.prompt):
        return None
    return _as_one_window(query)


def _as_one_window(query: Query) -> Query:
    """Return a query for what its windows share. One alone may be boilerplate, which the past has too."""
    text = " ".join(window.text for window in query.windows)
    analysis = Analysis(list(query.words), query.grams, "", query.words)
    vector = mean_direction(query.vectors) if query.vectors else None
    return Query(query.prompt, (Window(text, analysis, vector),), query.intent, query.period)


def _task_with_file(workspace: Workspace, request: Request) -> Query | None:
    """Return the session's last prompt with the name of the file that is read, if any episode has that."""
    if not (request.session and request.action and request.action.files):
        return None
    name = analyse(Path(request.action.files[0]).name, segment=False).words[:1]
    task = sessions.last_prompt_key(workspace.db, request.session)
    if not task or not words.search(workspace.db, name, request.filter, 1):
        return None
    text = " ".join(task.words)
    if outcome.is_routine(text):
        return None
    analysis = Analysis([*task.words, *name], [], "", {})
    return Query(text, (Window(text, analysis, task.vector),))


def give(workspace: Workspace, request: Request, recall: Recall) -> Recall:
    """Return a recall with a verdict on each of its episodes, and those that show added to its block."""
    quoting = _Quoting(workspace, request, recall)
    for candidate in quoting.ranked:
        quoting.consider(candidate)
    judged = [quoting.judged[candidate.id] for candidate in quoting.ranked]
    kept = [episode for episode in judged if episode.rank <= _TRACED or episode.status == "shown"]
    text = _extended(recall, quoting.lines) if quoting.lines else recall.block
    return replace(recall, episode_candidates=tuple(kept), block=text)


class _Quoting:
    """Fills the episodes' budget, one decision at a time."""

    def __init__(self, workspace: Workspace, request: Request, recall: Recall) -> None:
        self._workspace, self._request, self._recall = workspace, request, recall
        best = recall.episode_candidates[:_CONSIDERED]
        self.ranked = [replace(candidate, rank=rank) for rank, candidate in enumerate(best, 1)]
        self.judged: dict[str, Candidate] = {}
        self.lines: list[str] = []
        self._decisions_left = max(1, recall.routing.episode_chars // _CHARS_A_DECISION)
        self._room = recall.routing.episode_chars - len(_extended(replace(recall, block=""), []))
        if request.headroom is not None:
            self._room = min(self._room, request.headroom - len(_extended(recall, [])))

    def consider(self, candidate: Candidate) -> None:
        """Quote an episode that clears the bar, with the others that made or changed the same decision."""
        threshold = self._recall.threshold
        if candidate.id in self.judged:
            return
        if candidate.score < threshold:
            self._withhold(candidate, "threshold", shortfall(candidate, threshold))
        elif mismatch := _mismatch(self._recall, candidate.source):
            self._withhold(candidate, "action", mismatch)
        elif not self._decisions_left:
            self._withhold(candidate, "cap", "the budget is for fewer decisions")
        elif self._is_of_the_past(candidate):
            self._decisions_left -= 1
            versions = [other for other in self.ranked if self._is_version_of(candidate, other)]
            versions = [candidate, *filter(self._is_of_the_past, versions[:_MOST_VERSIONS])]
            later_words: set[str] = set()
            versions.sort(key=_time_of, reverse=True)
            for version in versions:
                if versions[0].id in self._request.known:  # an earlier one alone would mislead
                    self._withhold(version, "known", "the session already has the latest word on it")
                elif objection := self._quote(version, later_words):
                    self._withhold(version, *objection)
                later_words |= _outcome_words(version.source)

    def _is_version_of(self, candidate: Candidate, other: Candidate) -> bool:
        """Tell whether another episode is about the same decision, and either changes it or would show."""
        if other is candidate or other.id in self.judged or _mismatch(self._recall, other.source):
            return False
        if other.score < self._recall.threshold:
            later = max(candidate, other, key=_time_of)
            # Missing a later change would mislead, so less will do for that than for adding an earlier word.
            signs = f"{_AMENDS}|{_CHANGES}" if later is other else _AMENDS
            requests = [exchange.request for exchange in outcome.exchanges_of(later.source)]
            if not re.search(signs, "\n".join(requests) or later.source.content, re.IGNORECASE):
                return False
        fewer, more = sorted((_outcome_words(candidate.source), _outcome_words(other.source)), key=len)
        return len(fewer & more) >= max(_LEAST_SHARED_WORDS, _SAME_DECISION * len(fewer))

    def _is_of_the_past(self, candidate: Candidate) -> bool:
        """Tell whether an episode lies behind the caller, and withhold it if not."""
        episode, request = candidate.source, self._request
        if episode.conversation:
            if (request.session or "").partition("/")[0] == episode.conversation:
                self._withhold(candidate, "known", "it is from this session")
        elif request.tree and episode.project == self._workspace.scope().project:
            commit = episode.uri.removeprefix("commit://")
            if git(Path(request.tree), "merge-base", "--is-ancestor", commit, "HEAD") is None:
                self._withhold(candidate, "history", "the checked-out history lacks this commit")
        return candidate.id not in self.judged

    def _quote(self, candidate: Candidate, later_words: Set[str]) -> tuple[str, str] | None:
        """Add as much of an outcome as is new and still stands, or return the reason and detail why not."""
        episode = candidate.source
        if episode.id in self._request.known:
            return "known", "the session already has it"
        for memory in self._recall.shown:
            if outcome.share_in(_outcome_words(episode), outcome.subject_words(memory.text)) >= _ALREADY_SAID:
                return "duplicate", f"{memory.uri} says the same"
        limit = min(self._recall.routing.episode_chars * 2 // 3, self._room - len(_line(episode, "")))
        if later_words:
            standing = outcome.still_standing(outcome.last_word(episode), later_words)
            if outcome.is_routine(" ".join(standing)):
                return "duplicate", "a later episode changes or repeats all of it"
            text = outcome.fitted(standing, min(limit, _STANDING_CHARS))
        elif exchanges := outcome.exchanges_of(episode):
            text = outcome.quote(exchanges, int(next(iter(candidate.passages), 0) or 0), limit)
        else:
            text = outcome.fitted(sentences(episode.content), limit)
        line = _line(episode, text, is_earlier=bool(later_words))
        if limit < _LEAST_QUOTE or len(line) >= self._room or not text:
            return "budget", "the episodes' budget has no room for it"
        self.judged[candidate.id] = replace(candidate, status="shown", reason=None, detail=None, text=text)
        self.lines.append(line)
        self._room -= len(line) + 1
        return None

    def _withhold(self, candidate: Candidate, reason: str, detail: str) -> None:
        self.judged[candidate.id] = replace(
            candidate, status="withheld", reason=reason, detail=detail, text=""
        )


def _mismatch(recall: Recall, episode: Memory) -> str | None:
    """Say how an episode fails to be about the error or the file at hand, however like the rest it is."""
    action = recall.action
    if action and action.error and not _holds_error(episode.content, action.error):
        return "it is about another error"
    if episode.type is MemoryType.FACT:  # a fixed failure, whose first and last lines are commands
        error = "\n".join(episode.content.split("\n")[1:-1])
        # A test runner or a linter ends on the same verdict whatever is wrong, so the rest must agree too.
        share = outcome.share_in(outcome.subject_words(error), outcome.subject_words(recall.prompt))
        is_at_hand = _holds_error(recall.prompt, error) and share >= _SAME_OUTPUT
        return None if is_at_hand else "it is about an error that is not at hand"
    if action and action.kind == "read":
        name = Path(action.files[0]).name
        if not any(name in text for text in (episode.content, *episode.tags)):
            return f"it does not name {name}"
    return None


def _holds_error(text: str, error: str) -> bool:
    error_words = outcome.subject_words(verdict(error))
    return bool(error_words) and outcome.share_in(error_words, outcome.subject_words(text)) >= _SAME_ERROR


def _time_of(candidate: Candidate) -> float:
    return candidate.source.event_at.timestamp() if candidate.source.event_at else 0


@lru_cache(maxsize=256)
def _outcome_words(episode: Memory) -> frozenset[str]:
    return outcome.subject_words(outcome.last_word(episode))


def _extended(recall: Recall, lines: list[str]) -> str:
    """Return a recall's block with the lines of some episodes after those of its memories."""
    start = recall.block.removesuffix("\n</memora>") or f'<memora query_id="{recall.query_id}">'
    return "\n".join([start, _GUIDANCE, *lines, "</memora>"])


def _line(episode: Memory, text: str, *, is_earlier: bool = False) -> str:
    date = f"{episode.event_at.astimezone():%Y-%m-%d}" if episode.event_at else ""
    return block.inert(f"- {episode.uri} ({date}{', earlier, in part' if is_earlier else ''}):\n{text}")
