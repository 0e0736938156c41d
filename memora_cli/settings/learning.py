"""Settings for learning from conversations."""

from memora_cli.settings.fields import Key, Section


class Extraction(Section):
    """Turning conversations into memories."""

    auto = Key(False, "Extract without being asked, every few turns.")
    every_turns = Key(4, "The turns between two automatic extractions.", between=(1, 1000))
    capture_turns = Key(False, "Have an agent's stop hook store each turn as a conversation.")


class TopicSegmentation(Section):
    """How a conversation is divided into topics."""

    strategy = Key("a_b_hybrid", "The method.", choices=("a", "b", "c", "strategy_d", "a_b_hybrid"))


class Evolution(Section):
    """Relations and summaries derived from memories."""

    enabled = Key(False, "Derive them.")
    mode = Key(
        "disabled",
        "readonly shows in the trace what would change; active lets accepted ones take part in recall.",
        choices=("disabled", "readonly", "active"),
    )
