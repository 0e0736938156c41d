"""The optional chat model, at any OpenAI-compatible endpoint."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from memora_cli.deadline import Deadline
from memora_cli.endpoint import ContextOverflow, Endpoint, loads
from memora_cli.errors import ProviderError
from memora_cli.llm.replies import (
    Assembly,
    Reply,
    ToolCall,
    first_choice,
    parse_json,
    strip_reasoning,
    text_of,
)
from memora_cli.settings.models import LlmSettings
from memora_cli.text.secrets import redact

if TYPE_CHECKING:
    import httpx

__all__ = ["ContextOverflow", "Llm", "Reply", "ToolCall", "parse_json"]

Message = Mapping[str, Any]

_PATH = "/chat/completions"
_OPAQUE = ("id", "tool_call_id", "image_url", "extra_content")
"""Ids, images and signatures, which may look like secrets and are useless once changed."""


class Llm:
    """Every fault is a `ProviderError` or `ModelLate`. Secrets are redacted from all messages."""

    def __init__(self, settings: LlmSettings) -> None:
        self._settings = settings
        self._endpoint = Endpoint("llm", settings.base_url, settings.api_key_env, settings.max_retries)

    @property
    def configured(self) -> bool:
        return bool(self._settings.base_url and self._settings.model)

    def complete(
        self, messages: Sequence[Message], *, model: str | None = None, timeout: float | None = None
    ) -> str:
        """The answer without its reasoning, or "" if the endpoint answered with nothing usable."""
        reply = self._endpoint.post(_PATH, self._request(messages, model), self._deadline(timeout))
        return strip_reasoning(text_of(first_choice(reply).get("message")))

    def stream(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        on_text: Callable[[str], None],
        max_tokens: int | None = None,
    ) -> Reply:
        """Pass the answer to `on_text` as it comes. The time-out bounds each silence, not the whole."""
        request = self._request(messages, None) | {"stream": True} | ({"tools": list(tools)} if tools else {})
        if max_tokens is None:
            return self._stream(request, on_text)
        try:
            return self._stream(request | {"max_tokens": max_tokens}, on_text)
        except ProviderError as error:
            if "max_completion_tokens" not in str(error):  # what some models call it
                raise
        return self._stream(request | {"max_completion_tokens": max_tokens}, on_text)

    def _stream(self, request: Mapping[str, Any], on_text: Callable[[str], None]) -> Reply:
        assembly = Assembly(on_text)
        with self._endpoint.open(_PATH, request, self._deadline(None)) as response:
            for data in _events(response):
                if data == b"[DONE]":
                    return assembly.reply()
                event = loads(data)
                if isinstance(event, dict) and event.get("error"):
                    raise self._endpoint.fault(event)
                assembly.add(event)
        if not assembly.finish_reason:
            raise ProviderError(f"{self._endpoint.name} broke off before its answer was complete.")
        return assembly.reply()

    def _request(self, messages: Sequence[Message], model: str | None) -> dict[str, Any]:
        if not self.configured:
            raise ProviderError("no LLM is configured. Set llm.base_url and llm.model.")
        return {"model": model or self._settings.model, "messages": _redacted(list(messages))}

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._settings.timeout_ms / 1000 if timeout is None else timeout, "the LLM")


def _events(response: "httpx.Response") -> Iterator[bytes]:
    """The data of each server-sent event, or the whole body from a server that does not stream."""
    if "json" in response.headers.get("content-type", ""):
        yield from (response.read(), b"[DONE]")
        return
    rest = b""
    for chunk in response.iter_bytes():  # not iter_lines, which also breaks at U+2028 inside a string
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line[5:].strip() for line in lines if line.startswith(b"data:"))
    if rest.startswith(b"data:"):
        yield rest[5:].strip()


def _redacted(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value).text
    if isinstance(value, Mapping):
        return {key: part if key in _OPAQUE else _redacted(part) for key, part in value.items()}
    return [_redacted(part) for part in value] if isinstance(value, list | tuple) else value
