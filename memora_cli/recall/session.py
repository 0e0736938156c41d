"""An agent's session, which gets each passage once and meets each guard once."""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import StoreError
from memora_cli.memory import MAX_TEXT_BYTES, Memory, utc_now
from memora_cli.recall import pipeline
from memora_cli.recall.block import cited, without_blocks
from memora_cli.recall.filling import Block, name_of
from memora_cli.recall.merge import unscored
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.recall.routing import route
from memora_cli.recall.select import select
from memora_cli.store import hidden, index, memories, origins, sessions
from memora_cli.text.passages import split
from memora_cli.workspace import Workspace

LONGEST_PROMPT = MAX_TEXT_BYTES // 5
"""In characters. Of a longer prompt or reply, the two ends are used."""

_LONGEST_HANDOVER = 4000
_MOST_STANDING_RULES = 200
_GUARD_CHARS = 6000
"""Agents cut a hook's output off not far above this."""


class Briefing(NamedTuple):
    """A block that needs no recall: the standing rules, or the reason of a guard."""

    text: str
    given: list[tuple[str, str]]
    """The memory's id and the name of each passage that it gives whole."""


class Session:
    """One model's context: an agent's session, or a subagent's. Without a name, it has no record."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self._db = workspace.db
        self.name = name

    def known(self) -> frozenset[str]:
        """Return the names of the passages that it has been given."""
        return frozenset(sessions.known(self._db, self.name))

    def recall(self, request: Request) -> Recall:
        """Recall what it doesn't have yet, and record that as given. Nothing is logged here."""
        workspace = self._workspace
        if not self.name:
            return pipeline.run(workspace, request)
        request = request._replace(known=request.known | self.known())
        recall = pipeline.run(workspace, request)
        if not recall.shown:
            return recall
        try:
            with self._db.write(wait_ms=sessions.WAIT_MS, durable=False):
                known = request.known | self.known()
                if known != request.known:  # a parallel tool call has given something meanwhile
                    request = request._replace(known=known)
                    judged, block = select(
                        recall.candidates, recall.routing, workspace.settings, request, recall.query_id
                    )
                    recall = replace(recall, candidates=tuple(judged), block=block, budget_used=len(block))
                given = [(candidate.id, name) for candidate in recall.shown for name in candidate.given]
                sessions.give_passages(self._db, self.name, given)
        except StoreError as error:
            return replace(recall, notices=(*recall.notices, f"What was shown may be shown again: {error}"))
        return recall

    def standing_rules(
        self, request: Request, preface: str, loaded_files: Callable[[], Mapping[Path, str]]
    ) -> Briefing:
        """Return the memories of priority 0 that the request lacks, newest first, in the preset's budget.

        `loaded_files` gives the text of each file that the agent reads by itself, which is left out.
        """
        filter = request.filter._replace(max_priority=0)
        rules = list(memories.matching(self._db, filter, order="priority", limit=_MOST_STANDING_RULES))
        budget = route(self._workspace.settings, request, "lookup", None).budget_chars
        block = self._fill(preface, rules, budget, request.known, self._loaded_passages(rules, loaded_files))
        return _briefing(block) if block.entries or preface else Briefing("", [])

    def unmet_guards(self, request: Request) -> list[Memory]:
        """Return the guards in the request's scope that have not turned it back yet."""
        return sessions.unmet_guards(self._db, self.name, request.filter)

    def meet_guards(self, guards: Sequence[Memory], preface: str) -> Briefing | None:
        """Record guards as met, and return their text, unless it is retired or a parallel call has it."""
        block = self._fill(preface, sessions.meet_guards(self._db, self.name, guards), _GUARD_CHARS)
        return _briefing(block) if block.entries else None

    def note_given(self, briefing: Briefing) -> None:
        """Record that it has a briefing, so that no recall repeats that."""
        if self.name and briefing.given:
            with self._db.write(wait_ms=sessions.WAIT_MS, durable=False):
                sessions.give_passages(self._db, self.name, briefing.given)

    def forget(self, *, only_passages: bool) -> None:
        """Record that its context was lost. After a compaction, the guards that it has met stay met."""
        keep_since = utc_now() - timedelta(days=self._workspace.settings.log.retention_days)
        sessions.forget(self._db, self.name, keep_since, only_passages=only_passages)

    def note_reply(self, reply: str) -> None:
        """Keep the agent's reply for the next prompt, and count the shown memories that it relies on."""
        sessions.drop_handovers(self._db, self.name)
        self.leave_words("reply", reply)
        if "://" not in reply:
            return
        from memora_cli.store.feedback import infer_use
        from memora_cli.text.citations import relied_on

        showings = sessions.showings(self._db, self.name, self._workspace.channel)
        uris = relied_on(without_blocks(reply), cited(reply, [showing.uri for showing in showings]))
        keep_prompt = self._workspace.settings.log.keep_prompts
        for showing in showings:
            if showing.uri in uris:
                infer_use(self._db, showing.query_id, [showing.memory_id], keep_prompt=keep_prompt)

    def leave(self, kind: str, text: str = "") -> None:
        """Keep a text for a later hook."""
        sessions.leave(self._db, self.name, kind, text)

    def leave_words(self, kind: str, text: str) -> None:
        """Keep a piece of the conversation for a later hook, redacted, if the store may hold prompts."""
        from memora_cli.text.secrets import redact_ends

        if self._workspace.settings.log.keep_prompts:
            self.leave(kind, redact_ends(without_blocks(text), _LONGEST_HANDOVER))

    def waiting(self, kind: str) -> str | None:
        """Return the oldest text of a kind that was left, and leave it there."""
        return sessions.waiting(self._db, self.name, kind)

    def take(self, kind: str) -> str | None:
        """Remove the oldest text of a kind that was left, and return it."""
        return sessions.take(self._db, self.name, kind)

    def _fill(
        self,
        preface: str,
        wanted: Sequence[Memory],
        budget: int,
        known: Set[str] = frozenset(),
        left_out: Set[str] = frozenset(),
    ) -> Block:
        ids = [memory.id for memory in wanted]
        retired, rules = hidden.passage_keys(self._db, ids), index.rule_ids(self._db, ids)
        candidates = [
            unscored(memory, frozenset(retired.get(memory.id, set()) | left_out), memory.id in rules)
            for memory in wanted
        ]
        start = f"<memora>\n{preface}" if preface else "<memora>"
        block = Block(lambda lines: "\n".join([start, *lines, "</memora>"]), budget)
        block.fill_in_order(candidates, known)
        return block

    def _loaded_passages(
        self, rules: Sequence[Memory], loaded_files: Callable[[], Mapping[Path, str]]
    ) -> set[str]:
        """Return the keys of the passages that the agent has from its own files, and not as corrected."""
        files = origins.files_of(self._db, [memory.id for memory in rules])
        if not files:
            return set()
        root = Path(self._workspace.tree() or "")
        texts = {file: _letters(text) for file, text in loaded_files().items()}
        keys = set()
        for memory in rules:
            if memory.id in files and (text := texts.get((root / files[memory.id]).resolve())):
                keys |= {passage.key for passage in split(memory.content) if _letters(passage.text) in text}
        return keys


def _briefing(block: Block) -> Briefing:
    given = [
        (entry.candidate.id, name_of(entry.candidate, passage))
        for entry in block.entries
        for passage in entry.passages
        if passage.key not in entry.cut
    ]
    return Briefing(block.text, given)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)
