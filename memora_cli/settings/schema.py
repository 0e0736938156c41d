"""Every setting, in one typed tree."""

from collections.abc import Mapping

from memora_cli.errors import SettingsError
from memora_cli.settings.context import ContextSettings, KnowledgeSettings
from memora_cli.settings.fields import Section, Value
from memora_cli.settings.learning import Evolution, ExtractionSettings, HistorySettings, TopicSegmentation
from memora_cli.settings.models import CostControl, Embedding, LlmSettings, WorkerSettings
from memora_cli.settings.recall import (
    PRESETS,
    EngineSettings,
    GraphSettings,
    Log,
    RecallSettings,
    Reranker,
    ScopeSettings,
)
from memora_cli.text.commands import command


class Settings(Section):
    """The settings in force: `settings.recall.display.style`, or `settings["recall.display.style"]`."""

    scope = ScopeSettings()
    recall = RecallSettings()
    recall_engine = EngineSettings()
    reranker = Reranker()
    graph_memory = GraphSettings()
    log = Log()
    embedding = Embedding()
    worker = WorkerSettings()
    llm = LlmSettings()
    cost_control = CostControl()
    history = HistorySettings()
    extraction = ExtractionSettings()
    topic_segmentation = TopicSegmentation()
    memory_evolution = Evolution()
    context = ContextSettings()
    knowledge = KnowledgeSettings()

    @property
    def window_tokens(self) -> int:
        """The LLM's context window. Ollama's is small by default, and it silently drops what is over."""
        return self.context.window_tokens or (4096 if _is_ollama(self.llm) else 32_000)

    @property
    def output_tokens(self) -> int:
        """The part of the window that is kept for the answer: at most a quarter, unless the window is set."""
        if self.context.window_tokens or not _is_ollama(self.llm):
            return self.context.output_tokens
        return min(self.context.output_tokens, self.window_tokens // 4)

    def __getitem__(self, key: str) -> Value:
        default: Value = KEYS[known(key)].default
        return self._values.get(key, default)

    def changed(self, values: Mapping[str, object]) -> "Settings":
        """Return a copy with some values replaced, each of them checked."""
        settings = Settings({**self._values, **{key: parse(key, raw) for key, raw in values.items()}})
        engine = settings.recall_engine
        low, high = engine.injection_hybrid_min_preset, engine.injection_hybrid_max_preset
        base = engine.injection_hybrid_base_preset
        if not PRESETS.index(low) <= PRESETS.index(base) <= PRESETS.index(high):
            raise SettingsError(
                "recall_engine.injection_hybrid_min_preset, _base_preset and _max_preset must keep "
                f"min ≤ base ≤ max, not {low}, {base}, {high}. `memora tier set TIER --auto` sets all three."
            )
        return settings


KEYS = dict(Settings.walk())


def known(key: str) -> str:
    """Return the key itself, or raise an error that suggests what was meant."""
    if key in KEYS:
        return key
    if any(name.startswith(f"{key}.") for name in KEYS):
        raise SettingsError(f"{key} is a group of settings. `{command('config', 'list', key)}` shows them.")
    from difflib import get_close_matches

    last = key.rpartition(".")[2]
    near = get_close_matches(key, KEYS, n=1, cutoff=0.85) or [
        name for name in KEYS if name.endswith(f".{last}")
    ]
    near = near or get_close_matches(key, KEYS, n=1) or [name for name in KEYS if last and last in name]
    hint = f"Did you mean {near[0]}?" if near else "`memora config list` shows them all."
    raise SettingsError(f"there is no setting {key}. {hint}")


def parse(key: str, raw: object) -> Value:
    if key.endswith(".api_key_env") and raw and not str(raw).isidentifier():
        # Most likely the key itself, so it must not be repeated in the message.
        raise SettingsError(f"{key} takes the name of an environment variable, such as OPENAI_API_KEY.")
    return KEYS[known(key)].parse(key, raw)


def _is_ollama(llm: LlmSettings) -> bool:
    if llm.provider == "command":
        return "ollama" in llm.command
    return llm.has_endpoint and (":11434" in llm.base_url or "//ollama/" in llm.base_url)
