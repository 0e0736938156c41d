"""Editing, trying and publishing prompt frameworks."""

import builtins
from typing import NamedTuple

from memora_cli.context import framework_format
from memora_cli.context.arrange import Compiled, arrange
from memora_cli.context.gather import TurnInputs, gather_given
from memora_cli.context.history import HistoryWindow
from memora_cli.context.regions import Priority, Region, material
from memora_cli.errors import Conflict, InputError, NotFound
from memora_cli.fields import clean_fields, quoted
from memora_cli.memory import MAX_TEXT_BYTES
from memora_cli.recall.block import wrap
from memora_cli.store import frameworks
from memora_cli.store.conversations import Conversation, Message, Role, Scene, storable
from memora_cli.store.frameworks import FrameworkTarget, FrameworkVersion
from memora_cli.store.personas import Persona
from memora_cli.text.dates import clock_of
from memora_cli.workspace import Workspace

_SAMPLE_MEMORY = "- decision://deploys (decision, 2025-03-04): We deploy on Tuesdays, never on Fridays."
_SAMPLE_KNOWLEDGE = {
    "facts": (Priority.FACTS, "- fact://freeze (expires 2030-01-01): Deploys need two approvals."),
    "documents": (Priority.DOCUMENTS, "- doc://releasing.md (Releasing): How to tag, build and roll back."),
}


class ListedFramework(NamedTuple):
    """A framework's version or draft, with its state."""

    edition: FrameworkVersion
    state: str
    """`draft`, `active` or `replaced`."""

    def to_json(self) -> dict[str, object]:
        return self.edition._asdict() | {"state": self.state}


class Frameworks:
    """Each agent and scene may have its own. Leave both out for the one that serves everyone else."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def get(
        self, version: int | None = None, *, agent: str | None = None, scene: str | None = None
    ) -> FrameworkVersion:
        """Return a version, where 0 is the built-in default. Without one, the draft or what is in force."""
        db, target = self._workspace.db, _target(agent, scene)
        if version is None:
            return frameworks.draft(db, target) or framework_format.in_force(db, target)
        if found := frameworks.published(db, version) if version else framework_format.built_in():
            return found
        raise NotFound(
            f"there is no framework version {version}. `memora context framework list` shows them."
        )

    def edit(
        self,
        source: str,
        *,
        agent: str | None = None,
        scene: str | None = None,
        since: FrameworkVersion | None = None,
    ) -> FrameworkVersion:
        """Save the draft, even a faulty one. `since` is what the edit began from, which must still stand."""
        if len(source.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise InputError("the framework is over the limit of 1 MB, so it was not saved. Shorten it.")
        db, target, source = self._workspace.db, _target(agent, scene), storable(source)
        with db.write():
            if since and self.get(agent=agent, scene=scene).source != since.source:
                raise Conflict("someone else changed the framework meanwhile, so this draft was not saved.")
            saved = frameworks.put_draft(db, target, source)
        try:
            framework_format.parse(saved.source)
        except InputError as error:
            self._workspace.notify(f"The draft cannot be published yet: {error}")
        return saved

    def preview(
        self, version: int | None = None, *, agent: str | None = None, scene: str | None = None
    ) -> Compiled:
        """Return the request that a framework makes of sample data."""
        edition = self.get(version, agent=agent, scene=scene)
        target, user, now = _target(agent, scene), "sample-user", clock_of(None)
        agent = target.agent or "sample-agent"
        conversation = Conversation("sample", agent, user, scene=Scene(target.scene or Scene.DIRECT))
        turn = [
            Message(Role.USER, "The release branch is green.", user, number=1),
            Message(Role.ASSISTANT, "Good. Shall I tag it?", agent, number=2),
        ]
        window = HistoryWindow([turn], Message(Role.USER, "When can we deploy it?", user), [], is_cut=False)
        extra = Region("extra", "terminal", Priority.EXTRA, material("extra", "42 tests passed", "terminal"))
        inputs = TurnInputs(conversation, window.asked, now, extras=[extra], state={"plan": "release 2.1"})
        personas = [
            Persona(agent, None, "You look after releases."),
            Persona(None, user, "Likes short answers."),
        ]
        elsewhere = [Message(Role.USER, "Staging is back up.", user, now)]
        gathered = gather_given(self._workspace.settings, inputs, edition, window, personas, elsewhere)
        gathered.regions.append(
            Region("memories", "sample", Priority.MEMORIES, wrap("sample", [_SAMPLE_MEMORY]))
        )
        for name, (priority, text) in _SAMPLE_KNOWLEDGE.items():
            gathered.regions.append(gathered.place(Region(name, "sample", priority, material(name, text))))
        return arrange(gathered)

    def publish(self, *, agent: str | None = None, scene: str | None = None) -> FrameworkVersion:
        """Check the draft, put it in force as the next version, and return that."""
        db, target = self._workspace.db, _target(agent, scene)
        with db.write():
            if (draft := frameworks.draft(db, target)) is None:
                raise NotFound(f"there is no draft for {target}. `memora context framework edit` makes one.")
            framework_format.parse(draft.source)
            return frameworks.publish(db, target, draft.source)

    def restore(
        self, version: int, *, agent: str | None = None, scene: str | None = None, discard: bool = False
    ) -> FrameworkVersion:
        """Copy a version into the draft: that of its own agent and scene, unless others are named.

        Conflict if that would lose unpublished changes, unless told to `discard` them.
        """
        db, edition, named = self._workspace.db, self.get(version), _target(agent, scene)
        target = named if any(named) else edition.target
        with db.write():
            draft = frameworks.draft(db, target)
            kept = {listed.source for listed, state in self.list() if state != "draft"}
            if draft and draft.source not in kept and not discard:
                raise Conflict(f"the draft for {target} has changes that were never published.")
            return frameworks.put_draft(db, target, edition.source)

    def remove(self, *, agent: str | None = None, scene: str | None = None) -> FrameworkVersion:
        """Delete a draft and its versions, and return the more general framework in force instead."""
        db, target = self._workspace.db, _target(agent, scene)
        if not frameworks.remove(db, target):
            raise NotFound(f"there is no framework for {target}. `memora context framework list` shows them.")
        return framework_format.in_force(db, target)

    def list(self) -> builtins.list[ListedFramework]:
        """Return the drafts, the versions from the newest, and the built-in default."""
        listed, served = [], set()
        for edition in [*frameworks.editions(self._workspace.db), framework_format.built_in()]:
            if edition.version is None:
                listed.append(ListedFramework(edition, "draft"))
            else:
                listed.append(ListedFramework(edition, "replaced" if edition.target in served else "active"))
                served.add(edition.target)
        return listed


def _target(agent: str | None, scene: str | None) -> FrameworkTarget:
    if scene not in (None, *Scene):
        raise InputError(f"a scene is direct or group, not {quoted(scene)}.")
    return FrameworkTarget(clean_fields({"agent": agent})["agent"], scene and str(scene))
