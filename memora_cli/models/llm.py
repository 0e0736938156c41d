"""The optional LLM (an endpoint, the user's own agent, or a command), and the gate on what it may cost."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

from memora_cli.deadline import Deadline
from memora_cli.errors import ModelError, ProviderError
from memora_cli.models.replies import Reply, ReplyStream, first_choice, strip_reasoning, text_of
from memora_cli.settings.models import AGENT_PROVIDERS, CostControl, LlmSettings, public_address
from memora_cli.text.secrets import redact, redact_values

if TYPE_CHECKING:
    from memora_cli.models.endpoint import Endpoint

Message = Mapping[str, Any]

LONG_CALL = 5
"""How many times `llm.timeout_ms` a program or a long answer may take."""

NOT_CONFIGURED = (
    "no LLM is configured. Set llm.provider to claude-code, codex or gemini to use an agent that you are "
    "logged in to, or set llm.base_url and llm.model."
)

_PATH = "/chat/completions"
_OPAQUE = ("id", "tool_call_id", "image_url", "extra_content")
"""Ids, images and signatures, which may look like secrets and are useless once changed."""


class Llm:
    """The configured LLM. Every fault is a `ProviderError` or `ModelLate`. Messages are redacted."""

    def __init__(self, settings: LlmSettings, environ: Mapping[str, str] = os.environ) -> None:
        self._settings = settings
        self._environ = environ

    @property
    def configured(self) -> bool:
        return self._settings.configured

    def problem(self) -> str | None:
        """Return what is plainly wrong with the chosen provider, without calling it."""
        provider = self._settings.provider
        if provider == "command" and not self.configured:
            return "llm.provider is command, so set llm.command."
        if provider in AGENT_PROVIDERS:
            from memora_cli.models.programs import EXECUTABLES, installed_agents

            if provider not in installed_agents(self._environ):
                return (
                    f"llm.provider is {provider}, but `{EXECUTABLES[provider]}` is not on the PATH. "
                    f"Install {AGENT_PROVIDERS[provider]}, or choose another provider."
                )
        return None

    def recipient(self, model: str | None = None) -> str:
        """Say who gets a request, in words for the user who is asked to agree."""
        settings, model = self._settings, model or self._settings.model
        if settings.provider == "command":
            return f"the command `{redact(settings.command).text}`"
        if agent := AGENT_PROVIDERS.get(settings.provider):
            return f"{agent} ({model}) under your login" if model else f"{agent} under your login"
        return f"{model} at {public_address(settings.base_url)}"

    def complete(
        self, messages: Sequence[Message], *, model: str | None = None, timeout: float | None = None
    ) -> str:
        """Return the answer without its reasoning, or "" if an endpoint answered with nothing usable."""
        request = self._request(messages, model)
        if self._settings.has_endpoint:
            choice = first_choice(self._endpoint.post(_PATH, request, self._deadline(timeout)))
            answer = strip_reasoning(text_of(choice.get("message")))
            if not answer and choice.get("finish_reason") == "length":
                raise ProviderError(
                    f"{request['model']} reached its token limit before it gave any answer, most likely by "
                    "reasoning. Raise max_tokens or lower reasoning_effort in llm.extra_body."
                )
            return answer
        from memora_cli.models import programs

        seconds = LONG_CALL * self._settings.timeout_ms / 1000 if timeout is None else timeout
        instructions = [text_of(message) for message in request["messages"] if message["role"] == "system"]
        data = [text_of(message) for message in request["messages"] if message["role"] != "system"]
        call = programs.ProgramCall(
            "\n\n".join(instructions), "\n\n".join(data), request["model"], seconds, self._environ
        )
        return strip_reasoning(programs.answer(self._settings, call))

    def stream(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        on_text: Callable[[str], None],
        max_tokens: int | None = None,
    ) -> Reply:
        """Return an endpoint's answer, passed to `on_text` as it comes. The time-out bounds each silence."""
        request = self._request(messages, None) | {"stream": True}
        if tools:
            request["tools"] = list(tools)
        if max_tokens is None or request.keys() & {"max_tokens", "max_completion_tokens"}:
            return self._stream(request, on_text)
        try:
            return self._stream(request | {"max_tokens": max_tokens}, on_text)
        except ProviderError as error:
            if "max_completion_tokens" not in str(error):  # what some models call it
                raise
        return self._stream(request | {"max_completion_tokens": max_tokens}, on_text)

    @cached_property
    def _endpoint(self) -> "Endpoint":
        from memora_cli.models.endpoint import Endpoint

        settings = self._settings
        return Endpoint("llm", settings.base_url, settings.api_key_env, settings.max_retries, self._environ)

    def _stream(self, request: Mapping[str, Any], on_text: Callable[[str], None]) -> Reply:
        from memora_cli.models.endpoint import DONE

        stream = ReplyStream(on_text)
        for event in self._endpoint.events(_PATH, request, self._deadline(None)):
            if event == DONE:
                return stream.reply()
            stream.add(event)
        if not stream.finish_reason:
            raise ProviderError(f"{self._endpoint.name} broke off before its answer was complete.")
        return stream.reply()

    def _request(self, messages: Sequence[Message], model: str | None) -> dict[str, Any]:
        settings = self._settings
        if (problem := self.problem()) or not self.configured:
            raise ProviderError(problem or NOT_CONFIGURED)
        extra: dict[str, Any] = json.loads(settings.extra_body or "{}")
        extra.pop("stream", None)
        return extra | {"model": model or settings.model, "messages": redact_values(messages, skip=_OPAQUE)}

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._settings.timeout_ms / 1000 if timeout is None else timeout, "the LLM")


class Purpose(StrEnum):
    REWRITE = "rewrite"
    RERANK = "rerank"
    TOPIC_STRATEGY_D = "topic_strategy_d"
    REFLECTION_BATCH = "reflection_batch"
    PERSONA = "persona"


class Denied(ModelError):
    """The mode or the turn's allowance forbids an extra call."""


_BALANCED_SWITCHES = {
    Purpose.RERANK: "allow_llm_reranker_in_passive_recall",
    Purpose.TOPIC_STRATEGY_D: "allow_llm_topic_strategy_d",
    Purpose.REFLECTION_BATCH: "allow_llm_topic_strategy_d",
}


class Gate:
    """The extra calls of one turn. A call needs both the mode's permission and a free slot."""

    def __init__(self, cost_control: CostControl) -> None:
        self._settings = cost_control
        self._allowance = cost_control.max_extra_llm_calls_per_turn
        self._lock = threading.Lock()
        self._taken = 0
        self.used = 0
        """The calls that a provider has answered."""

    @property
    def remaining(self) -> int:
        """The slots that are neither used nor reserved."""
        return self._allowance - self._taken

    def refusal(self, purpose: Purpose) -> str | None:
        """Return why a call would be denied now, or None if it would pass."""
        mode, switch = self._settings.mode, _BALANCED_SWITCHES.get(purpose)
        if mode == "low_cost" or (mode == "balanced" and switch is None):
            return f"cost_control.mode is {mode}"
        if mode == "balanced" and switch and not getattr(self._settings, switch):
            return f"cost_control.mode is balanced and cost_control.{switch} is off"
        if self.remaining <= 0:
            spent = ", and this turn has spent that" if self._allowance else ""
            return f"cost_control.max_extra_llm_calls_per_turn is {self._allowance}{spent}"
        return None

    @contextmanager
    def reserve(self, purpose: Purpose) -> Iterator[None]:
        """Hold a slot for one call. It is spent if the block ends normally, and freed otherwise.

        Parse the reply after the block, so that an unusable answer still counts.
        """
        with self._lock:
            if reason := self.refusal(purpose):
                raise Denied(reason)
            self._taken += 1
        try:
            yield
        except BaseException:
            with self._lock:
                self._taken -= 1
            raise
        with self._lock:
            self.used += 1
