"""Settings for the embedder, the LLM and what they may cost."""

from memora_cli.settings.fields import Key, Section

DEFAULT_EMBEDDER = "ibm-granite/granite-embedding-97m-multilingual-r2"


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


class WorkerSettings(Section):
    """The background process that keeps models loaded between commands."""

    enabled = Key(True, "Use the worker. Off by default where the CI variable is set.")
    idle_seconds = Key(900, "The worker leaves after this long without a request.", between=(1, 86_400))


class LlmSettings(Section):
    """An optional OpenAI-compatible chat model."""

    base_url = Key("", "The endpoint, such as http://localhost:11434/v1. Empty means no LLM.")
    model = Key("", "The model's name at the endpoint.")
    api_key_env = Key("", "The name of the environment variable that holds the endpoint's key.")
    timeout_ms = Key(60_000, "How long one call may take, retries included.", between=(1, 3_600_000))
    max_retries = Key(2, "Further tries after a busy or failing endpoint.", between=(0, 10))
    recall_timeout_ms = Key(
        8000, "How long recall waits for a rewrite or a rerank by the LLM.", between=(1, 600_000)
    )
    generate_views = Key(False, "Have the LLM write a gist and questions for each memory as it is stored.")
    view_model = Key("", "The model that writes views. Empty means llm.model.")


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
