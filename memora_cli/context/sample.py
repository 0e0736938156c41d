"""A made-up turn, to show what a framework does without reading anything that is stored."""

from datetime import datetime

from memora_cli.context import supplied
from memora_cli.context.arrange import Compiled, arrange
from memora_cli.context.gather import TurnInputs, begin
from memora_cli.context.history import HistoryWindow
from memora_cli.context.regions import Priority, Region, material
from memora_cli.recall.block import wrap
from memora_cli.settings.schema import Settings
from memora_cli.store.conversations import Conversation, Message, Role, Scene
from memora_cli.store.frameworks import FrameworkTarget, FrameworkVersion
from memora_cli.store.personas import Persona

_MEMORY = "- decision://deploys (decision, 2025-03-04): We deploy on Tuesdays, never on Fridays."
_KNOWLEDGE = {
    "facts": (Priority.FACTS, "- fact://freeze (expires 2030-01-01): Deploys need two approvals."),
    "documents": (Priority.DOCUMENTS, "- doc://releasing.md (Releasing): How to tag, build and roll back."),
}


def compile_sample(
    settings: Settings, edition: FrameworkVersion, target: FrameworkTarget, now: datetime
) -> Compiled:
    agent, user = target.agent or "sample-agent", "sample-user"
    conversation = Conversation("sample", agent, user, scene=Scene(target.scene or Scene.DIRECT))
    turn = [
        Message(Role.USER, "The release branch is green.", user, number=1),
        Message(Role.ASSISTANT, "Good. Shall I tag it?", agent, number=2),
    ]
    window = HistoryWindow([turn], Message(Role.USER, "When can we deploy it?", user), [], is_cut=False)
    extras = supplied.extra_regions({"name": "terminal", "content": "42 tests passed"}, print)
    inputs = TurnInputs(conversation, window.asked, now, extras=extras, state={"plan": "release 2.1"})
    known = [Persona(agent, None, "You look after releases."), Persona(None, user, "Likes short answers.")]
    elsewhere = [Message(Role.USER, "Staging is back up.", user, now)]
    gathered = begin(settings, inputs, edition, window, known, elsewhere)
    gathered.regions.append(Region("memories", "sample", Priority.MEMORIES, wrap("sample", [_MEMORY])))
    gathered.regions += [
        gathered.place(Region(name, "sample", priority, material(name, text)))
        for name, (priority, text) in _KNOWLEDGE.items()
    ]
    return arrange(gathered)
