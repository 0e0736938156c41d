"""Settings for compiling a model request."""

from memora_cli.settings.fields import Key, Section


class Context(Section):
    """The model that a request is compiled for."""

    window_tokens = Key(32_000, "The model's context window.", between=(1, 10_000_000))


class Knowledge(Section):
    """Automatic recall from the knowledge base."""
