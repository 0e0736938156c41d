"""Stored conversations for the tests of compiled requests, and ways to look at a request."""

from memora_cli.store import conversations
from memora_cli.store.conversations import Conversation, Message, Role


def store(memora, name, *messages, **owner):
    conversations.append(memora.workspace.db, Conversation(name, **owner), messages)


def stored(memora, name):
    return conversations.messages(memora.workspace.db, name)


def chat(turns, filler=0):
    return [
        message
        for n in range(1, turns + 1)
        for message in (
            Message(Role.USER, f"question {n}."),
            Message(Role.ASSISTANT, f"answer {n}." + " so" * filler),
        )
    ]


def tool_use(call_id, result):
    call = {"id": call_id, "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
    return [Message(Role.ASSISTANT, "", tool_calls=(call,)), Message(Role.TOOL, result, tool_call_id=call_id)]


def text_of(request, *roles):
    return "\n".join(str(one["content"]) for one in request["messages"] if not roles or one["role"] in roles)


def roles_of(request):
    return [message["role"] for message in request["messages"]]


def region(request, name):
    """The first entry of the manifest with this name or source."""
    return next(one for one in request["manifest"]["regions"] if name in (one["name"], one["source"]))


def assert_calls_are_answered(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert waiting.pop(0) == message["tool_call_id"]
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    assert not waiting
