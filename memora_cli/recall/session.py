"""An agent's session, which gets each passage once and meets each guard once."""

import os
import re
import time
from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from memora_cli.errors import StoreError
from memora_cli.memory import MAX_TEXT_BYTES, Memory, utc_now
from memora_cli.recall import pipeline
from memora_cli.recall.action import Action
from memora_cli.recall.block import cited, without_blocks
from memora_cli.recall.filling import Block, BlockEntry, name_of
from memora_cli.recall.loaded import loaded_passages
from memora_cli.recall.log import record
from memora_cli.recall.merge import unscored
from memora_cli.recall.request import Request
from memora_cli.recall.result import Candidate, Reading, Recall
from memora_cli.recall.routing import habit_budget, route
from memora_cli.recall.select import marks
from memora_cli.store import finds, hidden, index, memories, sessions
from memora_cli.workspace import Workspace

LONGEST_PROMPT = MAX_TEXT_BYTES // 5
"""In characters. Of a longer prompt or reply, the two ends are used."""

_HABITS_HEADING = "This user's habits, from past sessions:"
_LONGEST_HABIT = 300
"""A longer one would crowd out several others, and is left to recall."""
_LONGEST_HANDOVER = 4000
_MOST_STANDING_RULES = 200
_LONGEST_GUARD_WAIT_MS = 3000
_GUARD_CHARS = 6000
"""Agents cut a hook's output off not far above this."""


class Briefing(NamedTuple):
    """A block that needs no recall: an opening, or the reason of a guard."""

    text: str = ""
    shown: tuple[Candidate, ...] = ()
    kind: str = "opening"
    """The action under which it is logged."""


class Session:
    """One model's context: an agent's session, or a subagent's. Without a name, it has no record."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self._db = workspace.db
        self.name = name

    def known(self) -> frozenset[str]:
        """Return the names of the passages that it has been given, and the marks that its recalls left."""
        return frozenset(sessions.known(self._db, self.name))

    def recall(self, request: Request) -> Recall:
        """Recall what it doesn't have yet, and record that as given. Nothing is logged here."""
        workspace = self._workspace
        if not self.name:
            return pipeline.run(workspace, request)
        request = request._replace(known=request.known | self.known(), is_lean=True)
        recall = pipeline.run(workspace, request)
        if not recall.block:
            return recall
        try:
            with self._db.write(wait_ms=sessions.WAIT_MS, durable=False):
                known = request.known | self.known()
                if known != request.known:  # a parallel tool call has given something meanwhile
                    request = request._replace(known=known, action=recall.action)
                    recall = pipeline.select_again(workspace, workspace.settings, request, recall)
                self._give(recall.shown)
                sessions.give_passages(self._db, self.name, marks(recall))
        except StoreError as error:
            return replace(recall, notices=(*recall.notices, f"What was shown may be shown again: {error}"))
        return recall

    def opening(self, request: Request, preface: str, *, with_habits: bool) -> Briefing:
        """Return the standing rules and then the habits that the request lacks, each in its own budget."""
        settings = self._workspace.settings
        routing = route(settings, request, "lookup", None)
        filter = request.filter._replace(max_priority=0)
        rules = list(memories.matching(self._db, filter, order="priority", limit=_MOST_STANDING_RULES))
        habits = self._habits(request) if with_habits else []
        loaded = {
            key for memory in rules + habits for key in loaded_passages(self._db, request.loaded, memory)
        }

        rule_block = Block(partial(_wrap, preface), routing.budget_chars)
        rule_block.fill_in_order(self._candidates(rules, loaded), request.known)
        habit_block = Block(_under_heading, habit_budget(settings, routing), "habits")
        habit_block.fill_whole(self._candidates(habits, loaded), request.known | set(rule_block.given))

        lines = [entry.line for entry in rule_block.entries]
        if habit_block.entries:
            lines.append(habit_block.text)
        text = _wrap(preface, lines) if lines or preface else ""
        return Briefing(text, _shown(rule_block.entries + habit_block.entries))

    def unmet_guards(self, request: Request) -> list[Memory]:
        """Return the guards in the request's scope that have not turned it back yet."""
        return sessions.unmet_guards(self._db, self.name, request.filter)

    def meet_guards(self, guards: Sequence[Memory], preface: str, deadline: float) -> Briefing | None:
        """Record guards as met, and return their text, unless it is retired or a parallel call has it.

        It waits for another writer until the deadline, since the call passes if nothing is recorded.
        """
        wait_ms = min(int((deadline - time.monotonic()) * 1000), _LONGEST_GUARD_WAIT_MS)
        met = sessions.meet_guards(self._db, self.name, guards, wait_ms)
        block = Block(partial(_wrap, preface), _GUARD_CHARS)
        block.fill_in_order(self._candidates(met), frozenset())
        return Briefing(block.text, _shown(block.entries), "guard") if block.entries else None

    def note_given(self, briefing: Briefing) -> None:
        """Record that it has a briefing, so that no recall repeats that, and log it."""
        if self.name and briefing.shown:
            self._give(briefing.shown)
        if not briefing.text:
            return
        request = Request("", self._workspace.scope(), utc_now())
        as_recall = Recall(
            query_id=os.urandom(6).hex(),
            prompt="",
            action=Action(kind=briefing.kind),
            scope=request.scope,
            at=request.now,
            reading=Reading(),
            routing=route(self._workspace.settings, request, "lookup", None),
            threshold=0,
            candidates=briefing.shown,
            block=briefing.text,
            budget_used=len(briefing.text),
        )
        record(self._workspace, as_recall, self.name or None)

    def forget(self, *, only_passages: bool) -> None:
        """Record that its context was lost. After a compaction, the guards that it has met stay met."""
        keep_since = utc_now() - timedelta(days=self._workspace.settings.log.retention_days)
        sessions.forget(self._db, self.name, keep_since, only_passages=only_passages)

    def note_reply(self, reply: str) -> None:
        """Keep the agent's reply for the next prompt, and count the shown memories that it relies on."""
        sessions.drop_handovers(self._db, self.name)
        self.leave_words("reply", reply)
        ids = re.findall(r"(?a)\b[0-9a-f]{12}\b", reply)
        if not ids and "://" not in reply:
            return
        from memora_cli.store.feedback import infer_use
        from memora_cli.text.citations import relied_on

        showings = sessions.showings(self._db, self.name, self._workspace.channel)
        addresses = [showing.uri for showing in showings]
        addresses += [showing.memory_id for showing in showings if showing.memory_id in ids]
        used = relied_on(without_blocks(reply), cited(reply, addresses))
        keep_prompt = self._workspace.settings.log.keep_prompts
        for showing in showings:
            if showing.uri in used or showing.memory_id in used:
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

    def _give(self, shown: Sequence[Candidate]) -> None:
        given = [(candidate.id, name) for candidate in shown for name in candidate.given]
        with self._db.write(wait_ms=sessions.WAIT_MS, durable=False):
            sessions.give_passages(self._db, self.name, given)

    def _habits(self, request: Request) -> list[Memory]:
        """Return the habits that fit on a line, the most repeated first. A guard comes in time by itself."""
        habits = finds.habits(self._db, request.filter)
        return [habit for habit in habits if len(habit.content) <= _LONGEST_HABIT and not habit.guard]

    def _candidates(self, wanted: Sequence[Memory], left_out: Set[str] = frozenset()) -> list[Candidate]:
        ids = [memory.id for memory in wanted]
        retired, rules = hidden.passage_keys(self._db, ids), index.rule_ids(self._db, ids)
        return [
            unscored(memory, frozenset(retired.get(memory.id, set()) | left_out), memory.id in rules)
            for memory in wanted
        ]


def _wrap(preface: str, lines: Sequence[str]) -> str:
    start = f"<memora>\n{preface}" if preface else "<memora>"
    return "\n".join([start, *lines, "</memora>"])


def _under_heading(lines: Sequence[str]) -> str:
    return "\n".join([_HABITS_HEADING, *lines])


def _shown(entries: Sequence[BlockEntry]) -> tuple[Candidate, ...]:
    """Return the entries as shown candidates. A passage that was cut doesn't count as given."""
    shown = []
    for rank, entry in enumerate(entries, 1):
        whole = [passage for passage in entry.passages if passage.key not in entry.cut]
        given = tuple(name_of(entry.candidate, passage) for passage in whole)
        shown.append(replace(entry.candidate, rank=rank, status="shown", text=entry.text, given=given))
    return tuple(shown)
