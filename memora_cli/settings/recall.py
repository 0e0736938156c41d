"""Settings for recall: scoring, display, presets, reranking and the graph."""

from memora_cli.settings.fields import Key, Section

DEFAULT_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
PRESETS = ("tool_first", "low_cost", "balanced", "quality")
"""From the least injected to the most."""

_UNIT = (0, 1)


class Display(Section):
    """Which candidates show."""

    min_display_score = Key(0.60, "Candidates that score lower are withheld.", between=_UNIT)
    max_display_items = Key(0, "A cap below the preset's own. 0 means no further cap.", between=(0, 100))
    style = Key("bodies", "Give a model the memories' text, or pointers.", choices=("bodies", "pointers"))
    remind_of_loaded = Key(False, "Also recall what an agent has loaded from its own rule files.")
    habit_chars = Key(
        -1, "Characters of habits at a session's start. -1 is the preset's.", between=(-1, 6000)
    )


class Safety(Section):
    """Bounds on the work that one prompt can cause."""

    max_query_chars = Key(200, "A prompt is read in windows of this length.", between=(10, 10_000))
    max_query_windows = Key(3, "Windows read from a long prompt, first and last included.", between=(1, 20))
    timeout_ms = Key(2000, "The deadline. A late embedder is left out.", between=(1, 600_000))


class Weights(Section):
    """How much each stage's evidence counts. 0 turns a stage off."""

    w_exact = Key(0.30, "A URI, term or identifier that is in the prompt.", between=_UNIT)
    w_glossary_semantic = Key(0.25, "A term that means what the prompt means.", between=_UNIT)
    w_dense = Key(0.30, "A view that means what the prompt means.", between=_UNIT)
    w_lexical = Key(0.15, "Words that the prompt and the memory share.", between=_UNIT)


class Bonus(Section):
    """The priority bonus: base less step times priority, never below 0."""

    priority_base = Key(0.05, "The bonus at priority 0.", between=_UNIT)
    priority_step = Key(0.01, "What each further priority level loses.", between=_UNIT)


class Recency(Section):
    """The bonus for recently changed memories."""

    enabled = Key(True, "Give the bonus.")
    half_life_days = Key(180.0, "The bonus halves in this time.", between=(1, 36_500))
    max_bonus = Key(0.04, "The bonus of a memory changed just now.", between=_UNIT)
    priority_exempt = Key(1, "Priorities up to this keep the whole bonus.", between=(-1, 100))


class Fusion(Section):
    """How the stages' results are merged."""

    strategy = Key("weighted", "Order by score, or by reciprocal rank.", choices=("weighted", "rrf"))
    rrf_k = Key(60, "Under rrf, higher values flatten the lead of top ranks.", between=(1, 200))


class Similarity(Section):
    """An optional floor on raw cosine."""

    enabled = Key(False, "Withhold candidates below the floor.")
    threshold = Key(0.65, "The floor. Unrelated texts reach 0.70 with the default model.", between=_UNIT)


class RecallSettings(Section):
    display = Display()
    safety = Safety()
    weights = Weights()
    bonus = Bonus()
    recency = Recency()
    fusion = Fusion()
    similarity = Similarity()


class EngineSettings(Section):
    """Query rewriting, chains, and how much is injected. `memora tier set` writes most of these."""

    top_k = Key(5, "Candidates that go to selection, at least the preset's. 0 shows none.", between=(0, 100))
    query_rewrite_enabled = Key(True, "Read intent and dates from a prompt; ask the LLM if the gate allows.")
    inject_with_recent_context = Key(False, 'Resolve "that one" from the last two turns of the session.')
    max_chain_hops = Key(3, "How far a chain may lead from the best matches.", between=(0, 5))
    chain_hop_decay = Key(0.7, "The share of its evidence that a chain keeps at each hop.", between=_UNIT)
    chain_graph_expansion_enabled = Key(True, "Chains follow links, terms and participants.")
    chain_topic_expansion_enabled = Key(True, "Chains follow topics.")
    injection_routing_mode = Key(
        "manual",
        "Use one preset, choose one per prompt, or choose within a range.",
        choices=("manual", "auto", "hybrid"),
    )
    injection_manual_preset = Key("balanced", "The preset under manual routing.", choices=PRESETS)
    injection_auto_fallback_preset = Key(
        "balanced", "The preset under auto routing when its signals are unreliable.", choices=PRESETS
    )
    injection_hybrid_min_preset = Key("low_cost", "The least that hybrid routing gives.", choices=PRESETS)
    injection_hybrid_base_preset = Key(
        "balanced", "What hybrid routing gives an ordinary prompt with a reliable match.", choices=PRESETS
    )
    injection_hybrid_max_preset = Key("quality", "The most that hybrid routing gives.", choices=PRESETS)
    injection_delivery_override = Key(
        "auto",
        "Where a compiled request carries the memories.",
        choices=("auto", "extra_user_content", "user_message_before", "user_message_after", "fake_tool_call"),
    )
    injection_preset_overrides_enabled = Key(False, "Let the four settings below replace the preset's.")
    injection_budget_chars = Key(
        0, "The block's budget, up to the preset's ceiling. 0 keeps the preset's.", between=(0, 10_000)
    )
    injection_episode_chars = Key(0, "The episodes' budget. 0 keeps the preset's.", between=(0, 6000))
    injection_max_items = Key(0, "Memories in the block. 0 keeps the preset's.", between=(0, 100))
    injection_body_chars = Key(0, "Text of one memory. 0 keeps the preset's.", between=(0, 10_000))


class Reranker(Section):
    """The last ordering of the best candidates."""

    enabled = Key(True, "Rerank.")
    strategy = Key(
        "mmr",
        "How. A strategy that lacks its model falls back to mmr.",
        choices=("mmr", "embedding_similarity", "cross_encoder", "llm", "hybrid"),
    )
    model = Key(DEFAULT_RERANKER, "The cross-encoder: a fastembed model, hub repository or local folder.")
    candidates = Key(30, "How many of the best candidates are reranked.", between=(1, 500))
    timeout_ms = Key(5000, "How long recall waits for the cross-encoder.", between=(1, 600_000))


class GraphSettings(Section):
    """Memories that share a term, topic or participant, or that are linked."""

    enabled = Key(True, "Let strong matches lend evidence to their neighbours.")
    expansion_hops = Key(1, "How far from a match the graph is followed.", between=(0, 2))
    second_hop_weight = Key(0.4, "What a neighbour's neighbour gets. A neighbour gets 0.7.", between=_UNIT)


class ScopeSettings(Section):
    """Who is asking, unless a flag says otherwise."""

    agent = Key("", "Also recall the memories of this agent.")
    user = Key("", "Also recall the memories of this user.")
    project = Key("", "Also recall the memories of this project. Empty means the current git repository.")


class Log(Section):
    """The recall log, which analytics reads."""

    retention_days = Key(90, "Older recalls are dropped.", between=(1, 36_500))
    max_candidates = Key(20, "Candidates kept per recall. Shown ones are always kept.", between=(1, 500))
    keep_prompts = Key(True, "Keep the text of prompts. Off, only their results are kept.")
