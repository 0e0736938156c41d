"""Settings for learning from conversations."""

from memora_cli.settings.fields import Key, Section


class ExtractionSettings(Section):
    """Turning conversations into memories."""

    auto = Key(False, "Extract without being asked, every few turns.")
    every_turns = Key(4, "The turns between two automatic extractions.", between=(1, 1000))
    capture_turns = Key(False, "Have an agent's stop hook store each turn as a conversation.")
    max_memories = Key(5, "The most memories that an LLM call may yield for a conversation.", between=(1, 50))
    max_input_tokens = Key(
        36_000, "The tokens of messages in one LLM call. More are read in rounds.", between=(200, 1_000_000)
    )
    learning_budget_tokens = Key(
        750_000,
        "The most tokens that one `conversation learn` sends to the LLM.",
        between=(2000, 100_000_000),
    )
    review_all = Key(False, "Keep every lesson for review. None becomes active by itself.")
    retire_after_days = Key(
        90, "Archive a lesson that stays unused for this long. 0 never does.", between=(0, 36_500)
    )
    daily_budget_tokens = Key(
        200_000,
        "The most tokens that learning in the background sends in a day, for all projects. 0 stops it.",
        between=(0, 100_000_000),
    )
    persona_interpretation = Key(
        False, "Have the LLM say what a shared memory means to each agent with a persona. An extra call."
    )


class HistorySettings(Section):
    """A project's past sessions and commits."""

    enabled = Key(True, "Read new sessions and commits in the background, where `memora init` was run.")
    retention_days = Key(
        1095,
        "The days for which a past session can be recalled. 0 is for ever. Commits stay while git has them.",
        between=(0, 36_500),
    )


class TopicSegmentation(Section):
    """How a conversation is divided into topics for the LLM."""

    strategy = Key(
        "a_b_hybrid",
        "a: the LLM divides as it extracts. b: its facts are clustered. c: the messages are cut where the "
        "subject changes. strategy_d: an extra call finds the cuts. a_b_hybrid: a, then b if needed.",
        choices=("a", "b", "c", "strategy_d", "a_b_hybrid"),
    )
    threshold = Key(
        0.2,
        "Facts or turns that are less alike than this are on different topics. 0 is unrelated, 1 identical.",
        between=(0, 1),
    )


class Evolution(Section):
    """Relations and summaries derived from memories."""

    enabled = Key(False, "Allow `memora evolve`. The mode must be set too.")
    mode = Key(
        "disabled",
        "readonly shows in the trace what would change; active lets accepted ones take part in recall.",
        choices=("disabled", "readonly", "active"),
    )

    @property
    def on(self) -> bool:
        return self.enabled and self.mode != "disabled"
