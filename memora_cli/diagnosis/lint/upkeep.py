"""Rules about a memory's place in the store: its priority, its use and its age."""

from collections import defaultdict
from collections.abc import Iterator

from memora_cli.diagnosis.lint.subject import Problem, Subject
from memora_cli.memory import Memory, MemoryType, Scope
from memora_cli.store import usage

_MOST_AT_PRIORITY = {0: 5, 1: 15}
_SHOWN_OFTEN = 5
_STALE_DAYS = 30


def inflated_priority(subject: Subject) -> Iterator[Problem]:
    """Where a scope has too many memories at a priority, the newest are the excess."""
    peers: dict[tuple[Scope, int], list[Memory]] = defaultdict(list)
    for memory in sorted(subject.active, key=lambda memory: memory.created_at or subject.now):
        if memory.priority in _MOST_AT_PRIORITY:
            peers[memory.scope, memory.priority].append(memory)
    excess = {
        memory.id for (_, level), found in peers.items() for memory in found[_MOST_AT_PRIORITY[level] :]
    }
    for memory in subject.checked:
        if memory.id in excess:
            number, most = len(peers[memory.scope, memory.priority]), _MOST_AT_PRIORITY[memory.priority]
            problem = f"{number} memories have priority {memory.priority}, which is for at most {most}"
            yield Problem(memory, problem, ("update", "--priority", "2"))


def never_used(subject: Subject) -> Iterator[Problem]:
    """Only on channels that report use, and since the memory's last change, so that a fix clears it."""
    db = subject.workspace.db
    ignored = usage.ignored_since_edited(db, usage.measured(db))
    for memory in subject.checked:
        if (times := ignored.get(memory.id, 0)) >= _SHOWN_OFTEN:
            problem = f"it was shown {times:,} times and never used"
            yield Problem(memory, problem, ("update", "--trigger", "SITUATION"))


def stale_progress(subject: Subject) -> Iterator[Problem]:
    for memory in subject.checked:
        days = (subject.now - (memory.updated_at or subject.now)).days
        if memory.type is MemoryType.TASK_PROGRESS and days >= _STALE_DAYS:
            yield Problem(memory, f"this task progress has not changed for {days:,} days", ("archive",))
