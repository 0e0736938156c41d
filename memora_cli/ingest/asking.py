"""Putting a question about users' text to the LLM."""

from memora_cli.text.safe import dump_json


def chat(instructions: str, data: object) -> list[dict[str, str]]:
    """The data travels as JSON in a message of its own, so that it cannot pass for instructions."""
    return [{"role": "system", "content": instructions}, {"role": "user", "content": dump_json(data)}]
