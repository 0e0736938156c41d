"""Settings for compiling a model request."""

from memora_cli.settings.fields import Key, Section

_TURNS = "The latest turns of the conversation that a request may hold."
_RECALL = "Recall memories for each prompt."
_OTHER_SCENE = "The same agent's latest messages in the other scene to add. 0 adds none."


class DirectSettings(Section):
    """Conversations between an agent and one user."""

    recent_turns = Key(20, _TURNS, between=(0, 10_000))
    auto_recall = Key(True, _RECALL)
    other_scene_messages = Key(12, _OTHER_SCENE, between=(0, 1000))


class GroupSettings(Section):
    """Conversations among several people."""

    recent_turns = Key(30, _TURNS, between=(0, 10_000))
    auto_recall = Key(True, _RECALL)
    other_scene_messages = Key(12, _OTHER_SCENE, between=(0, 1000))


class ContextSettings(Section):
    """The model that a request is compiled for, and what goes into one."""

    window_tokens = Key(
        0,
        "The model's context window. 0 means 4,096 where the LLM is Ollama, and otherwise 32,000.",
        between=(0, 10_000_000),
    )
    output_tokens = Key(
        4096, "The part of the window kept for the answer. 0 sets no limit on it.", between=(0, 1_000_000)
    )
    provider = Key(
        "auto",
        "Whose API gets the request, which decides how memories can be delivered. "
        "auto goes by llm.base_url and llm.model.",
        choices=("auto", "openai", "deepseek", "gemini", "other"),
    )
    supports_tools = Key(True, "The model can call tools.")
    supports_images = Key(False, "The model takes images. Otherwise it gets their names.")
    timeline = Key(
        "with_hits",
        "When to add the latest event, and the event before each one recalled.",
        choices=("with_hits", "always", "off"),
    )
    other_scene_hours = Key(72, "How old a message from the other scene may be.", between=(1, 876_000))
    max_tool_result_chars = Key(
        128_000,
        "A longer tool result becomes a reference, as does one that would take a quarter of the budget.",
        between=(1000, 100_000_000),
    )
    max_tool_rounds = Key(8, "The rounds of tool calls that `ask` serves in one turn.", between=(1, 100))
    direct = DirectSettings()
    group = GroupSettings()

    def of_scene(self, scene: str) -> DirectSettings | GroupSettings:
        return self.group if scene == "group" else self.direct


class Documents(Section):
    """The knowledge base's documents."""

    auto_recall = Key(False, "Add matching passages and their documents' summaries to a compiled request.")


class Facts(Section):
    """The knowledge base's facts."""

    auto_recall = Key(False, "Add matching facts that are valid now to a compiled request.")


class KnowledgeSettings(Section):
    documents = Documents()
    facts = Facts()
