"""The steps of `memora init`: what a repository and its agents offer, bringing it in, and what that gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.agents import connect, gains, hosts, repairs, undo
from memora_cli.agents.settings_file import is_connected
from memora_cli.errors import InputError, ModelError, SettingsError
from memora_cli.facade import Memora
from memora_cli.history import following, updating
from memora_cli.history.episodes import EPISODES
from memora_cli.history.updating import HistoryUpdate
from memora_cli.learning import background
from memora_cli.learning.conversations import Learned, learn_from, sessions_here
from memora_cli.memories.enrichment import Enriched
from memora_cli.memory import Status, union
from memora_cli.models.llm import NOT_CONFIGURED, Llm
from memora_cli.repository import repository_root
from memora_cli.store import memories, sources, transcripts
from memora_cli.sync import discovery, team
from memora_cli.sync.report import Imported
from memora_cli.sync.trees import TEAM_FOLDER

_CHANGES = ("created", "updated", "archived")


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

    @property
    def files(self) -> list[Path]:
        """Return the repository's files that are to be imported."""
        return self.rule_files + self.decision_records + self.note_files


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
    proof: gains.Proof | None = None
    added: list[gains.Added] = field(default_factory=list)
    loaded: list[gains.LoadedFile] = field(default_factory=list)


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
        list(union(*(host.personal_files() for host in installed))),
        list(union(*(host.memory_files() for host in installed))) if root else [],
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
    found = done.found
    if done.history and found.sessions and not done.learned:
        done.learned = learn_from(memora.workspace, sessions_here(memora.workspace), use_llm=False)
    if done.history and done.learned:
        done.learned = done.learned._replace(messages=done.learned.messages + done.history.messages)
    learned = done.learned and (done.learned.messages or done.learned.finds or done.learned.llm_calls)
    imported = any(done.imported.values()) or (done.history and done.history.commit_episodes)
    if done.backup and not (imported or learned or (done.enriched and done.enriched.memories)):
        done.backup.unlink()
        done.backup = None
    done.undo = undo.record(memora, found.root, before, done.enriched.uris if done.enriched else ())
    done.changed = bool(done.backup or done.undo or any(agent.files for agent in done.agents))
    done.provider = provider
    done.learning = background.spending(memora.workspace)
    done.memories = memora.memories.count(visible=True, statuses=[Status.ACTIVE])
    done.lacking_cues = memora.enrichment.plan(visible=True).memories
    done.waiting = len(memora.learning.review().finds)
    done.proof = gains.prove(memora, found.root, found.files, found.sessions) if done.memories else None
    done.added = [gains.added(memora, host, found.rule_files) for host in hosts.installed(memora.workspace)]
    done.loaded = gains.loaded_files(memora)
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

    if found.root and found.files:
        bring(_as_sources(found.files, found.root))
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
    return list(union(tops))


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
    if files := list(union(file.path for file in wiring.files if file.outcome != "unchanged")):
        return FoundAgent(name, host.title, host.here, outcome, files, wiring.to_do)
    return FoundAgent(name, host.title, host.here, "unchanged", [], [])
