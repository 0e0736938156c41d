"""Reading chat messages as programs and people write them, and the exports of ChatGPT and Claude.ai."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from memora_cli.errors import InputError
from memora_cli.json_stream import LISTS
from memora_cli.recall.block import without_blocks
from memora_cli.store.conversations import Message, Role
from memora_cli.text.dates import parse_time
from memora_cli.text.safe import encodable

_ROLES = {
    Role.USER: "user human me you person customer client prompter question usermessage humanmessage "
    "用户 用戶 使用者 我 人类 人類 客户 客戶",
    Role.ASSISTANT: "assistant asistant assitant ai model bot chatbot agent llm gpt chatgpt claude gemini "
    "copilot answer aimessage assistantmessage aiassistant 助手 助理 ai助手 模型 机器人 機器人 客服",
}
_ROLE_NAMED = {name: role for role, names in _ROLES.items() for name in names.split()}
_NOBODY = {"system", "developer", "tool", "function", "系统", "系統", "工具"}
_ROLE_KEYS = ("role", "sender", "from", "author", "speaker", "角色")
_TEXT_KEYS = ("content", "text", "value", "message", "parts", "内容")
_TIME_KEYS = ("timestamp", "at", "createdat", "createtime", "time", "date")
_TEXT_TYPES = (None, "text", "Text", "input_text", "output_text", "multimodal_text", "audio_transcription")
_WRAPPER = re.compile(
    r"<(system-reminder|(?:task|agent|bash)-notification|user-prompt-submit-hook|environment_context"
    r"|user_instructions|(?:local-)?command-(?:name|message|args|contents|stdout|stderr|caveat)"
    r"|bash-(?:input|stdout|stderr)|ide_(?:opened_file|selection|diagnostics)"
    r"|session_context|hook_context|turn_aborted|system_(?:instruction|reminder|notification)"
    r"|(?:teammate|agent|cross-session)-message|scheduled-task|subagent_notification|user_shell_command"
    r"|qwen:user-prompt-submit-context)(?: [^<>]*+)?>"
    r"(?:[^<]++|<(?!/?\1[ >]))*+</\1>"  # each opening is read only up to the next, so the time stays linear
    r"(?:\n(?:Read the output file to retrieve the result|Full transcript available at):[^\n]*)?"
)
_EXPORT_MARK = re.compile(
    "\ue200[^\ue200\ue201]*+\ue201|```\nThis block is not supported on your current device yet\\.\n```"
)
"""ChatGPT marks its sources with private characters, and Claude.ai leaves a note where a tool was used."""


def role_named(name: object) -> Role | None:
    """Return the role that a name means in any case or spelling, or None if it is not a speaker's."""
    return _ROLE_NAMED.get(_folded(name))


def said(text: str) -> str:
    """Return a message without what memora and the agent's own machinery put into it."""
    return _WRAPPER.sub("", without_blocks(encodable(text))).strip()


def sent_at(text: str) -> datetime:
    """Parse a message's time. Programs write the year 1 or 9999 for none, and those overflow."""
    if not 1970 <= (moment := parse_time(text)).year < 9999:
        raise InputError(f"no message was sent in the year {moment.year}. Give its real date.")
    return moment


def time_of(value: object) -> datetime | None:
    """Return the time that an entry gives, or None if it gives no valid one."""
    if not value:
        return None
    with suppress(ValueError):  # agents write this form, and it is far quicker to read
        if (moment := datetime.fromisoformat(str(value))).tzinfo is UTC and 1970 <= moment.year < 9999:
            return moment.replace(microsecond=0)
    with suppress(InputError):
        return sent_at(str(value))
    return None


def text_of(content: Any) -> str:
    """Return the text of a message's content, without its thoughts, images and tools."""
    texts, stack = [], [content]
    while stack:
        match part := stack.pop():
            case str():
                texts.append(part)
            case list():
                stack += reversed(part)
            case dict() if part.get("type", part.get("content_type")) in _TEXT_TYPES:
                if not part.get("thought"):
                    stack.append(part.get("text") or part.get("parts"))
    return "\n".join(filter(None, texts))


def role_name(entry: Mapping[str, Any]) -> str | None:
    """Return what an entry calls its speaker, or None if it is no message."""
    fields = _by_folded_key(entry)
    given = (fields.get(key) for key in _ROLE_KEYS)
    names = [name for value in given if isinstance(name := _inner(value, "role"), str)]
    known = (name for name in (*names, fields.get("type")) if role_named(name))
    if isinstance(role := fields.get("role"), str):
        return role
    return next(known, names[0] if names else None)


def is_unknown(name: str) -> bool:
    """Tell whether a role is neither a speaker's nor one that is left out on purpose."""
    return not role_named(name) and _folded(name) not in _NOBODY


def message(entry: Mapping[str, Any]) -> Message | None:
    """Return what a user or an assistant says in an entry, if anything."""
    if not (role := role_named(role_name(entry))):
        return None
    fields = _by_folded_key(data if isinstance(data := entry.get("data"), dict) else entry)  # LangChain's
    text = next(filter(None, (text_of(_inner(fields.get(key), "content")) for key in _TEXT_KEYS)), "")
    if not (text := said(text)):
        return None
    speaker = fields.get("name") or (None if role_named(fields.get("speaker")) else fields.get("speaker"))
    at = time_of(next(filter(None, map(fields.get, _TIME_KEYS)), None))
    return Message(role, text, speaker if isinstance(speaker, str) else None, at)


def tool_message(entry: Mapping[str, Any]) -> Message | None:
    """Return an OpenAI-style tool result, or an assistant's message that calls tools."""
    at, text = time_of(next(filter(None, map(entry.get, ("timestamp", "at", "created_at"))), None)), ""
    if "tool_call_id" in entry or "tool_calls" in entry:
        text = text_of(entry.get("content"))
    match entry:
        case {"role": str(role), "tool_call_id": str(call_id)} if _folded(role) == "tool":
            return Message(Role.TOOL, text, at=at, tool_call_id=call_id)
        case {"role": role, "tool_calls": list(given)} if role_named(role) is Role.ASSISTANT:
            calls = tuple(filter(None, map(_call, given)))
            return Message(Role.ASSISTANT, text, at=at, tool_calls=calls) if calls else None
    return None


def exported(entry: Mapping[str, Any]) -> tuple[str | None, list[Message | None]] | None:
    """Return the id and messages of an entry that is a whole conversation. None stands for a skipped one."""
    match entry:
        case {"mapping": dict(nodes)}:
            found = [_chatgpt_message(node) for node in _branch(nodes, entry.get("current_node"))]
        case {"chat_messages": list(items)}:
            found = list(map(_exported_message, items))
        case _ if "role" not in entry and (
            lists := [entry[key] for key in LISTS if isinstance(entry.get(key), list)]
        ):
            found = list(map(_exported_message, lists[0]))
        case _:
            return None
    name = entry.get("conversation_id") or entry.get("uuid") or entry.get("id")
    return str(name) if name else None, found


def _branch(nodes: dict[str, Any], leaf: object) -> Iterator[Any]:
    """Yield the messages that ChatGPT shows: an edited prompt or a regenerated answer starts a branch."""
    left = {name: node for name, node in nodes.items() if isinstance(node, dict)}
    name = str(leaf) if str(leaf) in left else next(reversed(left), "")
    branch = []
    while node := left.pop(name, None):
        branch.append(node.get("message"))
        name = str(node.get("parent"))
    return filter(None, reversed(branch))


def _chatgpt_message(entry: Any) -> Message | None:
    match entry:
        case {"metadata": {"is_visually_hidden_from_conversation": True}}:
            return None
        case dict() if entry.get("recipient") in (None, "all"):
            return _exported_message(entry)
    return None


def _exported_message(entry: Any) -> Message | None:
    found = message(entry) if isinstance(entry, dict) else None
    text = _EXPORT_MARK.sub("", found.content).strip() if found else ""
    return found._replace(content=text) if found and text else None


def _call(entry: Any) -> dict[str, Any] | None:
    match entry:
        case {"id": str(call_id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return None


def _inner(value: Any, key: str) -> Any:
    return value.get(key, value) if isinstance(value, dict) else value


def _by_folded_key(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {_folded(key): value for key, value in entry.items()}


def _folded(name: object) -> str:
    return (
        re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold() if isinstance(name, str) else ""
    )
