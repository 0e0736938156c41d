"""What `init` reports that memora adds: what agents load anyway, and what recall would have said."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from memora_cli.agents import hosts
from memora_cli.agents.hosts.base import Host, read
from memora_cli.facade import Memora
from memora_cli.history.past_sessions import RecentEvent
from memora_cli.memory import Memory, Status
from memora_cli.recall.loaded import loaded_passages
from memora_cli.repository import git
from memora_cli.store import origins, sources
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.passages import split
from memora_cli.text.safe import one_line
from memora_cli.text.secrets import redact

_EVENTS_TRIED = 30
_SAMPLES = 4
_WORTH_MOVING_TOKENS = 60


class Sample(NamedTuple):
    """One of the user's prompts or actions, with what memora says to it."""

    kind: str
    """`prompt`, `file` or `command`."""
    text: str
    shown: list[dict[str, str]]


class Proof(NamedTuple):
    source: str
    """`sessions`, or `commits` where there are none."""
    tried: int
    answered: int
    samples: list[Sample]


class LoadedFile(NamedTuple):
    """A rule file that agents put into every session whole."""

    path: Path
    agents: list[str]
    tokens: int
    movable: dict[str, int]
    """The sections that only some files or commands call for, with their tokens, largest first."""


class Added(NamedTuple):
    """What recall can give one agent beyond the files that it loads by itself."""

    agent: str
    memories: int
    sources: list[Path]
    """The files and folders that they come from, those with the most first."""


def prove(memora: Memora, root: Path | None, files: Sequence[Path], sessions: Mapping[str, int]) -> Proof:
    """Recall for the user's latest prompts and actions, as their most used agent. Return the best few."""
    installed = hosts.installed(memora.workspace)
    host = max(installed, key=lambda host: sessions.get(host.name, 0), default=None)
    loaded = _texts_loaded(host, files) if host else None
    source, events = "sessions", memora.conversations.recent(_EVENTS_TRIED)
    if not events and root:
        source, events = "commits", list(dict.fromkeys(_committed(root)))[:_EVENTS_TRIED]
    events = [event for event in events if Path(event.file) not in files]  # a rule file proves nothing
    answered = []
    for done, event in enumerate(events):
        memora.workspace.progress("Trying your recent work", done, len(events))
        recall = memora.trace(
            event.prompt, file=event.file or None, command=event.command or None, loaded=loaded
        )
        if recall.shown:
            kind, text = next(pair for pair in event._asdict().items() if pair[1])
            if kind == "file" and root and Path(text).is_relative_to(root):
                text = Path(text).relative_to(root).as_posix()
            shown = [{"uri": candidate.uri, "text": candidate.text} for candidate in recall.shown]
            answered.append((recall.shown[0].score, Sample(kind, one_line(text, 200), shown)))
    ranked = [sample for _, sample in sorted(answered, key=lambda pair: -pair[0])]
    return Proof(source, len(events), len(answered), _varied(ranked))


def added(memora: Memora, host: Host, files: Sequence[Path]) -> Added:
    """Count the memories that have a passage which an agent doesn't load, and say where they come from."""
    db, texts = memora.workspace.db, _texts_loaded(host, files)
    new = [
        memory.id
        for memory in memora.memories.list(visible=True, statuses=[Status.ACTIVE])
        if {passage.key for passage in split(memory.content)} - loaded_passages(db, texts, memory).keys()
    ]
    tops = [source.place.file for source in sources.in_trees(db, memora.workspace.tree() or "", "")]
    origin_files = (Path(memora.workspace.tree() or "", path) for path in origins.files_of(db, new).values())
    counts = Counter(next(filter(file.is_relative_to, tops), file) for file in origin_files)
    return Added(host.title, len(new), [path for path, _ in counts.most_common()])


def _texts_loaded(host: Host, files: Sequence[Path]) -> dict[str, str]:
    """Return the texts that an agent loads by itself, at the start or once it works in their folders."""
    later = [file for rule in files for file in host.nested_files(rule.parent)]
    if host.path_rules:
        later += [file for file in files if file.is_relative_to(host.root / host.path_rules)]
    texts = host.texts_of(later) | host.loaded_rules() | host.loaded_notes()
    return {str(file): text for file, text in texts.items()}


def loaded_files(memora: Memora) -> list[LoadedFile]:
    """Return the files that the installed agents load whole, with the sections that could move out."""
    workspace = memora.workspace
    readers: dict[Path, list[str]] = {}
    for host in hosts.installed(workspace):
        for file in host.loaded_rules():
            readers.setdefault(file, []).append(host.title)
    active = memora.memories.list(visible=True, statuses=[Status.ACTIVE]) if readers else []
    occasional = {memory.id: memory for memory in active if _is_occasional(memory)}
    root = Path(workspace.tree() or "")
    sections: dict[Path, Counter[str]] = {file: Counter() for file in readers}
    for memory_id, path in origins.files_of(workspace.db, occasional).items():
        memory = occasional[memory_id]
        if (file := (root / path).resolve()) in sections:
            title = (memory.title or memory.uri).rpartition(" > ")[2]
            sections[file][title] += estimate_tokens(memory.content)
    return [
        LoadedFile(file, titles, estimate_tokens(read(file)), _largest(sections[file]))
        for file, titles in readers.items()
    ]


def _is_occasional(memory: Memory) -> bool:
    """Tell whether certain files or commands call for a memory, which then needn't be in every session."""
    return memory.priority > 0 and bool(memory.paths or memory.commands or "`" in memory.content)


def _largest(sections: Counter[str]) -> dict[str, int]:
    return {title: tokens for title, tokens in sections.most_common() if tokens >= _WORTH_MOVING_TOKENS}


def _varied(ranked: Sequence[Sample]) -> list[Sample]:
    """Return the best of each kind, then the next best, and no two that lead with the same memory."""
    best_of_kind = {sample.kind: sample for sample in reversed(ranked)}
    chosen: dict[str, Sample] = {}
    for sample in sorted(ranked, key=lambda sample: sample is not best_of_kind[sample.kind]):
        chosen.setdefault(sample.shown[0]["uri"], sample)
    return list(chosen.values())[:_SAMPLES]


def _committed(root: Path) -> Iterator[RecentEvent]:
    """Yield the subjects and first files of the latest commits, which stand in for prompts and edits."""
    log = git(root, "log", "-10", "--no-merges", "--format=%x00%s", "--name-only") or ""
    for commit in log.split("\0")[1:]:
        subject, *files = commit.split("\n")
        if subject.strip():
            yield RecentEvent(prompt=redact(subject).text)
        yield from [RecentEvent(file=str(root / file)) for file in files if file][:2]
