"""`Memora`, the public Python API. It wires and delegates, and each part is imported on first use."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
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


def _part(place: str) -> Any:
    """Return an attribute of `Memora` that imports and opens a feature on first use."""
    return cached_property(lambda memora: resolve_name(f"memora_cli.{place}")(memora.workspace))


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

    files: "Files" = _part("sync.files:Files")
    sources: "Sources" = _part("sync.sources:Sources")
    projects: "Projects" = _part("memories.projects:Projects")
    backups: "Backups" = _part("memories.backups:Backups")
    graph: "Graph" = _part("memories.graph:Graph")
    analytics: "Analytics" = _part("diagnosis.analytics:Analytics")
    feedback: "Feedback" = _part("diagnosis.feedback:Feedback")
    diagnosis: "Diagnosis" = _part("diagnosis.diagnosis:Diagnosis")
    conversations: "Conversations" = _part("learning.conversations:Conversations")
    learning: "Learning" = _part("learning.review:Learning")
    context: "Context" = _part("context.context:Context")
    knowledge: "Knowledge" = _part("context.knowledge:Knowledge")
    config: "Config" = _part("config:Config")
    upkeep: "Upkeep" = _part("diagnosis.upkeep:Upkeep")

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

    def recall(self, prompt: str = "", *, log: bool = True, **options: Unpack[RecallOptions]) -> "Recall":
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

        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        scope = self.workspace.scope(*(given.pop(part, None) for part in ("agent", "user", "project")))
        request = Request(
            prompt,
            scope,
            clock_of(given.pop("as_of", None)),
            action=Action.of(*(given.pop(part, None) for part in ("file", "command", "error"))),
            conversation=given.pop("from_conversation", None),
            types=choices("type", given.pop("types", ())),
            known=frozenset(given.pop("known", ())),
            **given,
        )
        if self.workspace.waits_for_models and vectors.count_pending(self.workspace.db):
            from memora_cli.memories.indexing import catch_up

            catch_up(self.workspace)
        result = pipeline.run(self.workspace, request)
        return record(self.workspace, result, request.session) if log else result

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
    def enrichment(self) -> "Enrichment":
        """Cues that a model writes for memories."""
        from memora_cli.memories.enrichment import Enrichment

        return Enrichment(self.workspace, _load_sharing)


def _after_write(workspace: Workspace, changes: Sequence[Any]) -> None:
    from memora_cli.sync.sources import after_write

    after_write(workspace, changes)


def _load_sharing() -> "Sharing":
    from memora_cli.sync import sharing

    return sharing
