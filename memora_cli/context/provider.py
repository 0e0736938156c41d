"""How memories reach a model: in a form that its provider accepts, or through the tools offered to it."""

from typing import NamedTuple
from urllib.parse import urlsplit

from memora_cli.context.regions import Json, message_tokens
from memora_cli.settings.schema import Settings

EXTRA_CONTENT = "extra_user_content"
BEFORE = "user_message_before"
AFTER = "user_message_after"
TOOL_CALL = "fake_tool_call"

RECALL = "recall_long_term_memory"
READ = "read_reference"

_HOSTS = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "api.deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
}
_CALL_ID = "memora001"  # nine letters and digits, the strictest form that a provider asks for


def _tool(name: str, description: str, properties: Json) -> Json:
    """Define a tool whose first property is required."""
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


RECALL_TOOL = _tool(
    RECALL,
    "Search long-term memory for earlier decisions, facts, preferences and events. "
    "Use it when the answer may depend on something from before this conversation.",
    {"query": {"type": "string", "description": "What to look for, in words that stand alone."}},
)
READ_TOOL = _tool(
    READ,
    "Read a page of text that this conversation gives only as a reference.",
    {
        "reference": {"type": "string"},
        "offset": {"type": "integer", "description": "The character to start at."},
        "limit": {"type": "integer", "description": "At most this many characters."},
    },
)


def tool_name(tool: Json) -> str:
    return str(tool["function"]["name"])


class Delivery(NamedTuple):
    """How memories were set to reach the model, and how they do."""

    configured: str
    resolved: str
    reason: str | None = None
    """Why it is less than what is configured."""


def provider_of(settings: Settings) -> str:
    """Return whose API gets the request. The model's name counts, as a gateway passes on its demands."""
    if settings.context.provider != "auto":
        return settings.context.provider
    try:
        host = "." + (urlsplit(settings.llm.base_url).hostname or "")
    except ValueError:
        host = ""
    for known_host, name in _HOSTS.items():
        if host.endswith(f".{known_host}"):
            return name
    return next((name for name in ("gemini", "deepseek") if name in settings.llm.model.lower()), "other")


def delivery_of(settings: Settings) -> Delivery:
    """Return the configured delivery, or the nearest one that the provider accepts."""
    configured, provider = settings.recall_engine.injection_delivery_override, provider_of(settings)
    if configured != TOOL_CALL:
        return Delivery(configured, EXTRA_CONTENT if configured == "auto" else configured)
    if not settings.context.supports_tools:
        return Delivery(configured, EXTRA_CONTENT, "context.supports_tools is off")
    if provider == "gemini":
        return Delivery(configured, BEFORE, "Gemini refuses a tool call that it did not sign")
    if provider == "other":
        reason = "the provider is not known to accept a tool call that it did not make (context.provider)"
        return Delivery(configured, EXTRA_CONTENT, reason)
    return Delivery(configured, TOOL_CALL)


def overhead(delivery: Delivery) -> int:
    """Return the tokens that a delivery takes beyond one message with the text."""
    return sum(map(message_tokens, _as_tool_call(""))) if delivery.resolved == TOOL_CALL else 0


def deliver(messages: list[Json], input_at: int, text: str, delivery: Delivery) -> list[Json]:
    """Return the messages with recalled text in or beside the user's input."""
    asked, recalled = messages[input_at], {"role": "user", "content": text}
    if delivery.resolved == BEFORE:
        instead = [recalled, asked]
    elif delivery.resolved == AFTER:
        instead = [asked, recalled]
    elif delivery.resolved == TOOL_CALL:
        instead = [asked, *_as_tool_call(text)]
    elif isinstance(asked["content"], str):
        instead = [asked | {"content": f"{asked['content']}\n\n{text}"}]
    else:
        instead = [asked | {"content": [*asked["content"], {"type": "text", "text": text}]}]
    return [*messages[:input_at], *instead, *messages[input_at + 1 :]]


def with_reasoning_fields(messages: list[Json], provider: str) -> list[Json]:
    """Give each of the assistant's messages a reasoning, if only an empty one, where DeepSeek needs it."""
    if provider != "deepseek" or not any("tool_calls" in message for message in messages):
        return messages
    blank = {"reasoning_content": ""}
    return [blank | message if message["role"] == "assistant" else message for message in messages]


def _as_tool_call(text: str) -> list[Json]:
    function = {"name": RECALL, "arguments": '{"query": "the user\'s latest message"}'}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": _CALL_ID, "content": text},
    ]
