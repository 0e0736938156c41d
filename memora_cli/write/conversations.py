"""Getting messages into a conversation: which one is meant, and which messages are new to it."""

from collections import Counter
from collections.abc import Sequence

from memora_cli.errors import Conflict, InputError
from memora_cli.fields import clean_fields, quoted
from memora_cli.store import conversations
from memora_cli.store.conversations import Conversation, Message, Scene, storable
from memora_cli.store.database import Database
from memora_cli.workspace import Workspace

MAX_TOKEN_LIMIT = 100_000_000


def opened(
    workspace: Workspace,
    conversation_id: str,
    *,
    agent: str | None = None,
    user: str | None = None,
    project: str | None = None,
    scene: str | None = None,
    token_limit: int | None = None,
) -> Conversation:
    """The stored conversation, or else one that is not stored yet, in the caller's scope."""
    given = clean_fields({"conversation": conversation_id, "agent": agent, "user": user, "project": project})
    if not (name := given.pop("conversation")):
        raise InputError("a conversation needs an id. Give any name, such as standup.")
    scene = scene_of(scene)
    if token_limit is not None and not 0 < token_limit <= MAX_TOKEN_LIMIT:
        raise InputError(f"a token limit is from 1 to {MAX_TOKEN_LIMIT:,}, not {token_limit}.")
    if (stored := conversations.find(workspace.db, name)) is None:
        scope = workspace.scope(**given)
        if scene == Scene.GROUP:  # a group is nobody's in particular, unless told so
            scope = scope._replace(user=given["user"])
        return Conversation(name, *scope, scene or Scene.DIRECT, token_limit)
    for part, value in (given | {"scene": scene}).items():
        if value and value != (own := getattr(stored, part)):
            has = f"the {part} {own}" if own else f"no {part}"
            raise Conflict(f"conversation {name} has {has}, not {value}. Leave that out, or use another id.")
    return stored._replace(token_limit=token_limit or stored.token_limit)


def scene_of(name: str | None) -> Scene | None:
    if name not in (None, *Scene):
        raise InputError(f"a scene is direct or group, not {quoted(name)}.")
    return Scene(name) if name else None


def append_new(db: Database, conversation: Conversation, messages: Sequence[Message]) -> list[Message]:
    """Store the messages that the conversation lacks. What was said twice is kept twice."""
    cleaned = [
        one._replace(content=storable(one.content), speaker=one.speaker and storable(one.speaker))
        for one in messages
    ]
    with db.write():
        stored = conversations.messages(db, conversation.id)
        unmatched = Counter(map(_identity, stored))
        latest = max((one.at for one in stored if one.at), default=None)
        new = []
        for message in cleaned:
            key = _identity(message)
            if unmatched[key] and not (message.at and latest and message.at > latest):
                unmatched[key] -= 1
            else:
                new.append(message)
        return conversations.append(db, conversation, new)


def _identity(message: Message) -> tuple[str | None, ...]:
    calls = (call.get("id") for call in message.tool_calls)
    return (message.role, message.speaker, message.content, message.tool_call_id, *calls)
