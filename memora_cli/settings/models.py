"""Settings for the embedder, the LLM and what they may cost."""

import json
import re

from memora_cli.settings.fields import Key, Section, Value

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-97m-multilingual-r2"

AGENT_PROVIDERS = {"claude-code": "Claude Code", "codex": "Codex", "gemini": "Gemini CLI"}
"""The values of `llm.provider` that run the user's own agent, with each agent's name."""


def public_address(url: str) -> str:
    """Return an endpoint's address without any credentials that it holds."""
    return re.sub(r"[^/]*@|\?.*", "", url.strip()).rstrip("/")


class _JsonObject(Key[str]):
    """A table in the file, or JSON anywhere. It is kept as JSON text."""

    @property
    def allowed(self) -> str:
        return "a JSON object or a table"

    def _convert(self, raw: object) -> Value:
        text = json.dumps(raw, ensure_ascii=False, default=str) if isinstance(raw, dict) else str(raw).strip()
        if text and not isinstance(json.loads(text), dict):
            raise ValueError(raw)
        return text


class Embedding(Section):
    """The model that turns text into vectors. After changing it, run `memora reindex`."""

    provider = Key(
        "local",
        "Run the model here, call an OpenAI-compatible endpoint, or recall from words alone.",
        choices=("local", "openai", "none"),
    )
    model = Key(
        DEFAULT_EMBEDDER,
        "A fastembed model, a hub repository with ONNX, a local folder, or the endpoint's model name.",
    )
    base_url = Key("", "The endpoint for the openai provider, such as http://localhost:11434/v1.")
    api_key_env = Key("", "The name of the environment variable that holds the endpoint's key.")
    batch_size = Key(
        32, "The most texts in one request to the endpoint. A refused batch is halved.", between=(1, 2048)
    )


class WorkerSettings(Section):
    """The background process that keeps models loaded between commands."""

    enabled = Key(True, "Use the worker. Off by default where the CI variable is set.")
    idle_seconds = Key(900, "The worker leaves after this long without a request.", between=(1, 86_400))


class LlmSettings(Section):
    """An optional language model: an OpenAI-compatible endpoint, your own agent, or a command."""

    provider = Key(
        "openai",
        "Call llm.base_url, run an agent that you are logged in to, or run llm.command. "
        "Only an endpoint serves recall and `ask`.",
        choices=("openai", *AGENT_PROVIDERS, "command"),
    )
    command = Key("", "A shell command that reads a request on stdin and prints the answer.")
    base_url = Key("", "The endpoint, such as http://localhost:11434/v1. Empty means no LLM.")
    model = Key("", "The model's name. With an agent, empty means the agent's own choice.")
    api_key_env = Key("", "The name of the environment variable that holds the endpoint's key.")
    extra_body = _JsonObject("", 'Further fields of each request to the endpoint, such as {"top_p": 0.9}.')
    timeout_ms = Key(
        60_000,
        "How long one call may take, retries included. An agent, a command and `enrich` get five times this.",
        between=(1, 3_600_000),
    )
    max_retries = Key(2, "Further tries after a busy or failing endpoint.", between=(0, 10))
    recall_timeout_ms = Key(
        8000, "How long recall waits for a rewrite or a rerank by the LLM.", between=(1, 600_000)
    )
    enrich_in_background = Key(False, "Enrich each new or edited memory in the background, without asking.")
    generate_views = Key(False, "Enrich each new or edited memory as it is stored, and wait for that.")
    view_model = Key("", "The model that enriches. Empty means llm.model.")
    enrich_parallel_calls = Key(2, "Calls of `enrich` that may run at once.", between=(1, 16))

    @property
    def has_endpoint(self) -> bool:
        """Whether the LLM is an endpoint, the only kind that recall and `ask` use."""
        return self.provider == "openai" and bool(self.base_url and self.model)

    @property
    def configured(self) -> bool:
        """Whether there is an LLM of any kind."""
        has_command = self.provider == "command" and bool(self.command.strip())
        return self.has_endpoint or has_command or self.provider in AGENT_PROVIDERS

    @property
    def why_no_endpoint(self) -> str:
        """Say why recall has no LLM to call, where `has_endpoint` is false."""
        if self.configured:
            return f"llm.provider is {self.provider}, and recall calls only an endpoint"
        return "no LLM is configured"

    @property
    def name(self) -> str | None:
        """What `status` calls the LLM, or None where there is none."""
        if not self.configured:
            return None
        if self.provider in AGENT_PROVIDERS and self.model:
            return f"{self.provider} ({self.model})"
        return self.model if self.has_endpoint else self.provider


class CostControl(Section):
    """The gate on extra LLM calls. The mode and the allowance must both let a call pass."""

    mode = Key(
        "balanced",
        "low_cost permits no extra call, quality all kinds, balanced those allowed below.",
        choices=("low_cost", "balanced", "quality"),
    )
    max_extra_llm_calls_per_turn = Key(0, "The allowance of extra calls in one turn.", between=(0, 10))
    allow_llm_reranker_in_passive_recall = Key(False, "In balanced mode, let the LLM rerank.")
    allow_llm_topic_strategy_d = Key(
        False, "In balanced mode, let the LLM find topics and extract them in separate batches."
    )
    max_reflection_parallel_llm_calls = Key(2, "Extraction calls that may run at once.", between=(1, 16))
