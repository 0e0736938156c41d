"""The tools that memora offers a model."""

from memora_cli.context.regions import Json

RECALL = "recall_long_term_memory"
READ = "read_reference"


def _tool(name: str, description: str, properties: Json) -> Json:
    """The first property is the required one."""
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


RECALL_TOOL = _tool(
    RECALL,
    "Search long-term memory for earlier decisions, facts, preferences and events. "
    "Use it when the answer may depend on something from before this conversation.",
    {"query": {"type": "string", "description": "What to look for, in words that stand alone."}},
)
READ_TOOL = _tool(
    READ,
    "Read a page of text that this conversation gives only as a reference.",
    {
        "reference": {"type": "string"},
        "offset": {"type": "integer", "description": "The character to start at."},
        "limit": {"type": "integer", "description": "At most this many characters."},
    },
)


def name_of(tool: Json) -> str:
    return str(tool["function"]["name"])
