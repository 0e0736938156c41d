"""`Memora`, the public Python API. It wires and delegates, and each part is imported on first use."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from memora_cli.memories.keywords import AddOptions, RecallOptions, ScopeOptions
from memora_cli.memory import Memory, Progress, no_progress
from memora_cli.settings.load import load
from memora_cli.settings.paths import Paths, StrPath, locate
from memora_cli.upgrade import upgrade
from memora_cli.workspace import Workspace

if TYPE_CHECKING:
    from memora_cli.config import Config
    from memora_cli.context.context import Context
    from memora_cli.context.knowledge import Knowledge
    from memora_cli.diagnosis.analytics import Analytics
    from memora_cli.diagnosis.diagnosis import Diagnosis
    from memora_cli.diagnosis.feedback import Feedback
    from memora_cli.diagnosis.upkeep import Upkeep
    from memora_cli.learning.conversations import Conversations
    from memora_cli.learning.review import Learning
    from memora_cli.memories.backups import Backups
    from memora_cli.memories.enrichment import Enrichment
    from memora_cli.memories.graph import Graph
    from memora_cli.memories.memories import Memories, Sharing
    from memora_cli.memories.projects import Projects
    from memora_cli.recall.result import Recall
    from memora_cli.sync.files import Files
    from memora_cli.sync.sources import Sources


class Memora:
    """One store with its settings and models. Use it from one thread at a time.

        with Memora() as memora:
            memora.add("We use pnpm, not npm.", type="DECISION")
            print(memora.recall("install the dependencies").block)

    `settings` overrides the file by dotted key. `channel` names the caller in history and analytics.
    `folder` decides the current project. Notices go to `notify`, or else collect in `notices`.
    A caller that is not `patient` never waits for a download, and keeps recall's deadline strictly.
    `environ` stands in for the process's environment variables.
    """

    def __init__(
        self,
        home: StrPath | None = None,
        *,
        db: StrPath | None = None,
        config: StrPath | None = None,
        settings: Mapping[str, object] | None = None,
        channel: str = "api",
        folder: StrPath | None = None,
        patient: bool = True,
        notify: Callable[[str], None] | None = None,
        progress: Progress = no_progress,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self.notices: list[str] = []
        environ = os.environ if environ is None else environ
        paths = locate(home, db, config, environ)
        self.workspace = Workspace(
            paths,
            load(paths.config, settings, environ),
            channel,
            Path(folder or os.curdir),
            patient,
            notify or self.notices.append,
            progress,
            environ,
            after_write=_after_write,
            after_open=upgrade,
        )
        for notice in self.workspace.loaded.notices:
            self.workspace.notify(notice)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store and let go of the models. Leaving a `with` block does this."""
        self.workspace.close()

    @property
    def paths(self) -> Paths:
        """Return where the store, the settings and the models are."""
        return self.workspace.paths

    def add(self, content: str, **fields: Unpack[AddOptions]) -> Memory:
        """Store a memory and return it. Short for `memories.add`."""
        return self.memories.add(content, **fields)

    def get(self, name: str, *, query_id: str | None = None, **options: Unpack[ScopeOptions]) -> Memory:
        """Return the memory or episode that an id or URI means. Short for `memories.get`."""
        return self.memories.get(name, query_id=query_id, **options)

    def recall(
        self,
        prompt: str = "",
        *,
        file: StrPath | None = None,
        command: str | None = None,
        error: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        project: str | None = None,
        from_conversation: str | None = None,
        types: Sequence[str] = (),
        as_of: datetime | str | None = None,
        session: str | None = None,
        tools: bool = False,
        headroom: int | None = None,
        top_k: int | None = None,
        known: Sequence[str] = (),
        loaded: Mapping[str, str] | None = None,
        asked: bool = False,
        log: bool = True,
    ) -> "Recall":
        """Return the few memories that help with a prompt or an action, and the reason for every verdict.

        An action is a `file` that is being edited, a `command` that is run, or the `error` that it printed.
        `tools` says that the caller's model has the memory tool, and `asked` that it has just called it.
        `headroom` is the room in its context, in characters, and `known` the ids of memories it has.
        `loaded` holds texts that it has from elsewhere, such as rule files, by name: recall leaves those out.
        """
        from memora_cli.fields import choices
        from memora_cli.recall import pipeline
        from memora_cli.recall.action import Action
        from memora_cli.recall.log import record
        from memora_cli.recall.request import Request
        from memora_cli.store import vectors
        from memora_cli.text.dates import clock_of

        request = Request(
            prompt,
            self.workspace.scope(agent, user, project),
            clock_of(as_of),
            session=session,
            conversation=from_conversation,
            types=choices("type", types),
            tools=tools,
            headroom=headroom,
            top_k=top_k,
            known=frozenset(known),
            loaded=loaded or {},
            asked=asked,
            action=Action.of(file, command, error),
        )
        if self.workspace.waits_for_models and vectors.count_pending(self.workspace.db):
            from memora_cli.memories.indexing import catch_up

            catch_up(self.workspace)
        result = pipeline.run(self.workspace, request)
        return record(self.workspace, result, session) if log else result

    def trace(self, prompt: str = "", **options: Unpack[RecallOptions]) -> "Recall":
        """Return what `recall` would, and leave it out of the log and so out of analytics."""
        return self.recall(prompt, **options, log=False)

    def replay(self, query_id: str) -> "Recall":
        """Return a logged recall as it was, by its query id, the start of one, or `last`."""
        from memora_cli.recall.log import replay

        return replay(self.workspace.db, query_id)

    @cached_property
    def memories(self) -> "Memories":
        from memora_cli.memories.memories import Memories

        return Memories(self.workspace, _load_sharing)

    @cached_property
    def files(self) -> "Files":
        from memora_cli.sync.files import Files

        return Files(self.workspace)

    @cached_property
    def sources(self) -> "Sources":
        from memora_cli.sync.sources import Sources

        return Sources(self.workspace)

    @cached_property
    def projects(self) -> "Projects":
        from memora_cli.memories.projects import Projects

        return Projects(self.workspace)

    @cached_property
    def backups(self) -> "Backups":
        from memora_cli.memories.backups import Backups

        return Backups(self.workspace)

    @cached_property
    def graph(self) -> "Graph":
        from memora_cli.memories.graph import Graph

        return Graph(self.workspace)

    @cached_property
    def analytics(self) -> "Analytics":
        from memora_cli.diagnosis.analytics import Analytics

        return Analytics(self.workspace)

    @cached_property
    def enrichment(self) -> "Enrichment":
        """Cues that a model writes for memories."""
        from memora_cli.memories.enrichment import Enrichment

        return Enrichment(self.workspace, _load_sharing)

    @cached_property
    def feedback(self) -> "Feedback":
        from memora_cli.diagnosis.feedback import Feedback

        return Feedback(self.workspace)

    @cached_property
    def diagnosis(self) -> "Diagnosis":
        from memora_cli.diagnosis.diagnosis import Diagnosis

        return Diagnosis(self.workspace)

    @cached_property
    def conversations(self) -> "Conversations":
        from memora_cli.learning.conversations import Conversations

        return Conversations(self.workspace)

    @cached_property
    def learning(self) -> "Learning":
        from memora_cli.learning.review import Learning

        return Learning(self.workspace)

    @cached_property
    def context(self) -> "Context":
        from memora_cli.context.context import Context

        return Context(self.workspace)

    @cached_property
    def knowledge(self) -> "Knowledge":
        from memora_cli.context.knowledge import Knowledge

        return Knowledge(self.workspace)

    @cached_property
    def config(self) -> "Config":
        from memora_cli.config import Config

        return Config(self.workspace)

    @cached_property
    def upkeep(self) -> "Upkeep":
        from memora_cli.diagnosis.upkeep import Upkeep

        return Upkeep(self.workspace)


def _after_write(workspace: Workspace, changes: Sequence[Any]) -> None:
    from memora_cli.sync.sources import after_write

    after_write(workspace, changes)


def _load_sharing() -> "Sharing":
    from memora_cli.sync import sharing

    return sharing
