"""Archiving the lessons that nobody needs any more. One that a person has touched never retires."""

from collections.abc import Mapping, Set
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from memora_cli.memories import writer
from memora_cli.memory import Memory, Scope, Status, utc_now
from memora_cli.store import finds, memories, origins
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.sync.discovery import folder_ruled
from memora_cli.text.claims import document
from memora_cli.text.passages import split
from memora_cli.workspace import Workspace

_FEWEST_SESSIONS = 20
"""With fewer sessions in that time, a lesson has had no chance to be used."""


def retire(workspace: Workspace, scope: Scope, covered: Mapping[str, str], unloaded: Set[str]) -> None:
    """Archive the scope's lessons that stay unused, or that a rule file has taken over.

    `covered` gives, by a lesson's id, the id of the rule that a model found to say the same.
    `unloaded` are the ids of the rules that only other agents load.
    """
    db, days = workspace.db, workspace.settings.extraction.retire_after_days
    visible = Filter(asker=scope, statuses=(Status.ACTIVE,), tree=workspace.tree())
    lessons = [find.memory for find in finds.unreviewed(db, visible) if find.memory.scope == scope]
    if not lessons:
        return
    rules = _loaded_rules(db, visible, unloaded)
    habits = {habit.id for habit in finds.habits(db, visible)}
    since = utc_now() - timedelta(days=days)
    has_had_chances = days and finds.sessions_read(db, scope, since) >= _FEWEST_SESSIONS
    for lesson in lessons:
        if rule := rules.get(covered.get(lesson.id, "")) or _rule_saying(lesson, rules):
            _archive(workspace, lesson, f"{rule.uri} says it")
        elif has_had_chances and finds.last_used(db, lesson.id, is_habit=lesson.id in habits) < since:
            _archive(workspace, lesson, f"unused for {days} days")


def _loaded_rules(db: Database, visible: Filter, unloaded: Set[str]) -> dict[str, Memory]:
    """Return by id the visible memories from the files that agents load by themselves."""
    files, top = origins.files_of(db, origins.from_rule_files(db) - unloaded), Path("/")
    loaded = {memory_id for memory_id, path in files.items() if folder_ruled(top / path, top)}
    return {memory.id: memory for memory in memories.matching(db, visible) if memory.id in loaded}


def _rule_saying(lesson: Memory, rules: Mapping[str, Memory]) -> Memory | None:
    """Return a rule that says all of a lesson by now."""
    passages = split(lesson.content)
    saying = (rule for rule in rules.values() if all(map(document(rule.content).says, passages)))
    return next(saying, None)


def _archive(workspace: Workspace, lesson: Memory, reason: str) -> None:
    def archived(current: Memory) -> Memory:
        return replace(current, status=Status.ARCHIVED) if current == lesson else current

    writer.revise(workspace, [lesson.id], archived, f"{finds.RETIRED}{reason}")
    workspace.notify(f"Retired {lesson.uri}: {reason}.")
