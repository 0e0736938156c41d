"""What the model's provider accepts, and so how memories reach it. They are never system instructions."""

from typing import NamedTuple
from urllib.parse import urlsplit

from memora_cli.context.regions import Json, message_tokens
from memora_cli.context.tools import RECALL
from memora_cli.settings.schema import Settings

EXTRA_CONTENT, BEFORE, AFTER, TOOL_CALL = (
    "extra_user_content",
    "user_message_before",
    "user_message_after",
    "fake_tool_call",
)

_HOSTS = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "api.deepseek.com": "deepseek",
    "generativelanguage.googleapis.com": "gemini",
}
_CALL_ID = "memora001"  # nine letters and digits, the strictest form that a provider asks for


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
    by_host = (name for known, name in _HOSTS.items() if host.endswith(f".{known}"))
    by_model = (name for name in ("gemini", "deepseek") if name in settings.llm.model.lower())
    return next(by_host, None) or next(by_model, "other")


def delivery_of(settings: Settings) -> Delivery:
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
    asked, own = messages[input_at], {"role": "user", "content": text}
    content = asked["content"]
    longer = (
        f"{content}\n\n{text}" if isinstance(content, str) else [*content, {"type": "text", "text": text}]
    )
    instead = {
        EXTRA_CONTENT: [asked | {"content": longer}],
        BEFORE: [own, asked],
        AFTER: [asked, own],
        TOOL_CALL: [asked, *_as_tool_call(text)],
    }[delivery.resolved]
    return [*messages[:input_at], *instead, *messages[input_at + 1 :]]


def accepted(messages: list[Json], provider: str) -> list[Json]:
    """Give each of the assistant's messages a reasoning, if only an empty one, where DeepSeek needs it."""
    if provider != "deepseek" or not any("tool_calls" in message for message in messages):
        return messages
    return [{"reasoning_content": ""} | one if one["role"] == "assistant" else one for one in messages]


def _as_tool_call(text: str) -> list[Json]:
    function = {"name": RECALL, "arguments": '{"query": "the user\'s latest message"}'}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": _CALL_ID, "content": text},
    ]
