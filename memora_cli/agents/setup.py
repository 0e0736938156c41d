"""The steps of `memora init`: what a repository and its agents offer, bringing it in, and what that gives."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.agents import connect, hosts, repairs, undo
from memora_cli.agents.hosts.base import Host, read
from memora_cli.agents.settings_file import is_connected
from memora_cli.errors import InputError, ModelError, SettingsError
from memora_cli.facade import Memora
from memora_cli.history import following, updating
from memora_cli.history.episodes import EPISODES
from memora_cli.history.past_sessions import RecentEvent
from memora_cli.history.updating import HistoryUpdate
from memora_cli.learning import background
from memora_cli.learning.conversations import Learned, learn_from, sessions_here
from memora_cli.memories.enrichment import Enriched
from memora_cli.memory import Memory, Status
from memora_cli.models.llm import NOT_CONFIGURED, Llm
from memora_cli.recall.loaded import loaded_passages
from memora_cli.repository import git, repository_root
from memora_cli.store import memories, origins, sources, transcripts
from memora_cli.sync import discovery, team
from memora_cli.sync.report import Imported
from memora_cli.sync.trees import TEAM_FOLDER
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.passages import split
from memora_cli.text.safe import one_line
from memora_cli.text.secrets import redact

_CHANGES = ("created", "updated", "archived")
_EVENTS_TRIED = 30
_SAMPLES = 4
_WORTH_MOVING_TOKENS = 60


class FoundAgent(NamedTuple):
    name: str
    title: str
    here: bool
    """Whether the connection is for this project alone."""
    outcome: str
    """`connected`, `upgraded`, `unchanged`, or `skipped` where its settings cannot be used."""
    files: list[Path]
    """The settings files that change."""
    to_do: list[str]


class Survey(NamedTuple):
    """What there is to set up."""

    project: str | None
    root: Path | None
    rule_files: list[Path]
    decision_records: list[Path]
    note_files: list[Path]
    """Those in the repository's folders of lessons and notes."""
    likely_files: list[Path]
    """Other documents that may be worth importing. They are only named."""
    outside_links: list[Path]
    """Folders of rules or notes that are links out of the repository. They are only named too."""
    team_files: int | None
    """The Markdown files in `.memora/`, or None where there is no such folder."""
    personal_files: list[Path]
    """The user's rules for every project."""
    agent_notes: list[Path]
    """What agents have noted of this project by themselves."""
    sessions: dict[str, int]
    """The number of past sessions, by agent."""
    agents: list[FoundAgent]
    fetches_model: bool
    reads_history: bool
    """Whether past sessions and commits are to be read. A setting and `project off` prevent it."""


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


@dataclass
class Setup:
    """What `memora init` found and did. Each step fills in its part."""

    found: Survey
    dry_run: bool = False
    changed: bool = False
    backup: Path | None = None
    """The store as it was before, kept only if this run changed it."""
    undo: str | None = None
    """The name by which `init --undo` takes this run back, if it added anything."""
    imported: dict[str, int] = field(default_factory=dict)
    """How many memories were created, updated and archived."""
    agents: list[FoundAgent] = field(default_factory=list)
    history: HistoryUpdate | None = None
    episodes: int = 0
    """Those of sessions and commits that can be recalled now."""
    provider: str | None = None
    """The LLM that was, or could be, used."""
    enriched: Enriched | None = None
    learned: Learned | None = None
    learning: background.Spending | None = None
    """None unless learning goes on in the background."""
    llm_error: str | None = None
    memories: int = 0
    """The active ones that recall sees here."""
    lacking_cues: int = 0
    waiting: int = 0
    """The finds that wait for review."""
    proof: Proof | None = None
    added: list[Added] = field(default_factory=list)
    loaded: list[LoadedFile] = field(default_factory=list)


def llm_to_offer(memora: Memora, named: str | None) -> str | None:
    """Return the LLM to offer: the one named, else the configured one, else the first agent installed."""
    settings = memora.workspace.settings.llm
    problem = Llm(settings, memora.workspace.environ).problem()
    if settings.configured and not problem:
        return settings.provider
    if named:
        raise SettingsError(f"--llm {named}: {problem or NOT_CONFIGURED} Nothing was changed.")
    return next(iter(memora.enrichment.agents()), None)


def check_learning(found: Survey, provider: str | None) -> None:
    """Refuse to go on learning where there is no project to learn in, or no model to learn with."""
    if not found.project:
        raise InputError(
            "--keep-learning is for one project. Run it in a git repository. Nothing was changed."
        )
    if not provider:
        raise SettingsError(f"--keep-learning: {NOT_CONFIGURED} Nothing was changed.")


def survey(memora: Memora, *, here: bool, connects: bool) -> Survey:
    """Look around, and change nothing until `bring_in`."""
    workspace = memora.workspace
    workspace.dry_run = True
    root, installed = repository_root(workspace.folder.resolve()), hosts.installed(workspace)
    sessions = dict(Counter(session.agent for session in memora.conversations.sessions()))
    documents = discovery.documents(root) if root else discovery.Documents([], [], [], [], [])
    followed = [root / name for name in team.listed(root)] if root else []
    if workspace.paths.db.exists():
        followed += (source.place.file for source in sources.everything(workspace.db))
    is_off = workspace.paths.db.exists() and workspace.is_off()
    return Survey(
        workspace.scope().project if root else None,
        root,
        documents.rules,
        documents.decisions,
        documents.notes,
        [file for file in documents.likely if not any(map(file.is_relative_to, followed))],
        [link for link in documents.links if link not in followed],
        len(team.files_in(root)) if root and (root / TEAM_FOLDER).exists() else None,
        _unique([file for host in installed for file in host.personal_files()]),
        _unique([file for host in installed for file in host.memory_files()]) if root else [],
        sessions,
        [_connect(memora, host.name, here=here, dry_run=True) for host in installed if connects],
        repairs.lacks_model(workspace),
        reads_history=bool(root) and workspace.settings.history.enabled and not is_off,
    )


def bring_in(memora: Memora, done: Setup) -> undo.Contents:
    """Back the store up, fetch the embedder, connect the agents, and read the files and the latest history.

    No LLM is called. Return what was there before, for `finish`.
    """
    found = done.found
    memora.workspace.dry_run = False
    before = undo.contents(memora, found.root)
    done.backup = memora.backups.before("init")
    if found.fetches_model:
        try:
            memora.upkeep.pull_model()
        except ModelError as error:
            memora.workspace.notify(f"Recall goes by words until `memora model pull` succeeds: {error}")
    done.imported = _import_files(memora, found)
    done.agents = [_connect(memora, agent.name, here=agent.here) for agent in found.agents]
    if found.project and found.reads_history:
        transcripts.set_followed(memora.workspace.db, found.project, is_followed=True)
        done.history = updating.update(
            memora.workspace, session_limit=updating.FIRST_SESSIONS, commit_limit=updating.FIRST_COMMITS
        )
    return before


def finish(memora: Memora, done: Setup, before: undo.Contents, provider: str | None) -> None:
    """Learn by rules unless a model has, see what the store gives, and start on any older history."""
    if done.history and done.found.sessions and not done.learned:
        done.learned = learn_from(memora.workspace, sessions_here(memora.workspace), use_llm=False)
    if done.history and done.learned:
        done.learned = done.learned._replace(messages=done.learned.messages + done.history.messages)
    learned = done.learned and (done.learned.messages or done.learned.finds or done.learned.llm_calls)
    imported = any(done.imported.values()) or (done.history and done.history.commit_episodes)
    if done.backup and not (imported or learned or (done.enriched and done.enriched.memories)):
        done.backup.unlink()
        done.backup = None
    done.undo = undo.record(memora, done.found.root, before, done.enriched.uris if done.enriched else ())
    done.changed = bool(done.backup or done.undo or any(agent.files for agent in done.agents))
    done.provider = provider
    done.learning = background.spending(memora.workspace)
    done.memories = memora.memories.count(visible=True, statuses=[Status.ACTIVE])
    done.lacking_cues = memora.enrichment.plan(visible=True).memories
    done.waiting = len(memora.learning.review().finds)
    done.proof = _prove(memora, done.found) if done.memories else None
    done.added = [_added(memora, host, done.found) for host in hosts.installed(memora.workspace)]
    done.loaded = _loaded_files(memora)
    done.episodes = memories.count(memora.workspace.db, EPISODES._replace(asker=memora.workspace.scope()))
    if done.history and done.history.is_partial:
        following.start(memora.workspace)


def _import_files(memora: Memora, found: Survey) -> dict[str, int]:
    """Import and follow the files and the team's folder, and return how many memories had each outcome."""
    reports: list[Imported] = []

    def bring(paths: Sequence[Path], **scope: Any) -> None:
        try:
            reports.append(memora.files.import_file(*paths, skip_invalid=True, **scope))
        except InputError as error:
            if len(paths) == 1:
                memora.workspace.notify(f"Passed over: {error}")
                return
            for path in paths:  # so that one bad file stops no other
                bring([path], **scope)

    if found.root and (files := found.rule_files + found.decision_records + found.note_files):
        bring(_as_sources(files, found.root))
    if found.personal_files:
        bring(found.personal_files, unscoped=True)
    if found.agent_notes:
        bring(found.agent_notes, project=found.project)
    counts = {name: sum(getattr(report, name) for report in reports) for name in _CHANGES}
    if found.root:
        synced = memora.sources.sync(share=True)
        counts = {name: number + getattr(synced, name) for name, number in counts.items()}
        for problem in synced.problems:
            memora.workspace.notify(problem)
    return counts


def _as_sources(files: Sequence[Path], root: Path) -> list[Path]:
    """Return the files, or the folders that are made for them, so that later ones are followed too."""
    tops = []
    for file in files:
        folders = (root / folder for folder in reversed(file.relative_to(root).parents[:-1]))
        tops.append(next((folder for folder in folders if discovery.is_read_whole(folder, root)), file))
    return _unique(tops)


def _connect(memora: Memora, name: str, *, here: bool, dry_run: bool = False) -> FoundAgent:
    """Connect an agent. One that is connected already is brought up to date at that level."""
    host = hosts.host(memora.workspace, name, here=here)
    if not is_connected(host) and is_connected(host.other_level()):
        host = host.other_level()
    outcome = "upgraded" if is_connected(host) else "connected"
    try:
        wiring = connect.connect(memora.workspace, name, here=host.here, dry_run=dry_run)
    except InputError as error:
        return FoundAgent(name, host.title, host.here, "skipped", [], [str(error)])
    if files := _unique([file.path for file in wiring.files if file.outcome != "unchanged"]):
        return FoundAgent(name, host.title, host.here, outcome, files, wiring.to_do)
    return FoundAgent(name, host.title, host.here, "unchanged", [], [])


def _prove(memora: Memora, found: Survey) -> Proof:
    """Recall for the user's latest prompts and actions, as their most used agent. Return the best few."""
    root, rules = found.root, {*found.rule_files, *found.decision_records, *found.note_files}
    installed = hosts.installed(memora.workspace)
    host = max(installed, key=lambda host: found.sessions.get(host.name, 0), default=None)
    loaded = _texts_loaded(host, found) if host else None
    source, events = "sessions", memora.conversations.recent(_EVENTS_TRIED)
    if not events and root:
        source, events = "commits", list(dict.fromkeys(_committed(root)))[:_EVENTS_TRIED]
    events = [event for event in events if Path(event.file) not in rules]  # a rule file proves nothing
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


def _added(memora: Memora, host: Host, found: Survey) -> Added:
    """Count the memories that have a passage which an agent doesn't load, and say where they come from."""
    db, texts = memora.workspace.db, _texts_loaded(host, found)
    new = [
        memory.id
        for memory in memora.memories.list(visible=True, statuses=[Status.ACTIVE])
        if {passage.key for passage in split(memory.content)} - loaded_passages(db, texts, memory).keys()
    ]
    tops = [source.place.file for source in sources.in_trees(db, memora.workspace.tree() or "", "")]
    files = (Path(found.root or "", path) for path in origins.files_of(db, new).values())
    counts = Counter(next(filter(file.is_relative_to, tops), file) for file in files)
    return Added(host.title, len(new), [path for path, _ in counts.most_common()])


def _texts_loaded(host: Host, found: Survey) -> dict[str, str]:
    """Return the texts that an agent loads by itself, at the start or once it works in their folders."""
    later = [file for rule in found.rule_files for file in host.nested_files(rule.parent)]
    if host.path_rules:
        later += [file for file in found.rule_files if file.is_relative_to(host.root / host.path_rules)]
    texts = host.texts_of(later) | host.loaded_rules() | host.loaded_notes()
    return {str(file): text for file, text in texts.items()}


def _loaded_files(memora: Memora) -> list[LoadedFile]:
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


def _unique(files: list[Path]) -> list[Path]:
    return list(dict.fromkeys(files))
