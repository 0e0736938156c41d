"""`memora mcp`: the tools, served over standard input and output."""

import json
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import wraps
from typing import Any, cast

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from mcp.types import ToolAnnotations

from memora_cli.agents.tools import Tools
from memora_cli.errors import MemoraError
from memora_cli.sync.formats.records import with_lists
from memora_cli.text.safe import encodable, one_line
from memora_cli.version import __version__

_INSTRUCTIONS = (
    "Long-term memory that lasts from session to session. recall_long_term_memory finds what was decided or "
    "learned before, and remember saves what should last. A <memora> block in the conversation holds saved "
    "notes and rules, quoted as they were written. A reply that uses one cites its URI, and feedback reports "
    "one that was beside the point or missing."
)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class _Server(MCPServer):
    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        """Take a null as absent and a text as a list, but refuse an unknown argument.

        The SDK would drop that, and the model would believe that it took effect.
        """
        arguments = {key: value for key, value in arguments.items() if value is not None}
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := arguments.keys() - known):
                raise ToolError(
                    f"{name} has no parameter {min(unknown)!r}, so nothing was done. "
                    f"It takes {', '.join(known) or 'none'}."
                )
        return await super().call_tool(name, _cleaned(with_lists(arguments)), context)

    async def run_stdio_async(self) -> None:
        server = self._lowlevel_server
        async with stdio_server(cast("anyio.AsyncFile[str]", _requests())) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


def serve(tools: Tools) -> None:
    """Serve until the client hangs up. Meanwhile the SDK sends any stray output to standard error."""
    server = _Server("memora", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING")
    reading = tools.recall_long_term_memory, tools.search, tools.get, tools.status
    replacing = tools.update, tools.archive  # to the protocol, all that does more than add is destructive
    tool: Callable[..., str]
    for tool in (*reading, tools.remember, *replacing, tools.feedback):
        hints = ToolAnnotations(
            read_only_hint=tool in reading, destructive_hint=tool in replacing, open_world_hint=False
        )
        description = one_line(tool.__doc__ or "")
        server.add_tool(_explained(tool), description=description, annotations=hints, structured_output=False)
    server.run("stdio")


async def _requests() -> AsyncIterator[str]:
    """Yield the client's lines. JavaScript writes half an emoji into JSON, which the SDK's parser refuses."""
    async for data in anyio.wrap_file(sys.stdin.buffer):
        line = data.decode(errors="replace")
        if _SURROGATE.search(line):
            with suppress(ValueError, RecursionError):
                line = encodable(json.dumps(json.loads(line), ensure_ascii=False))
        yield line


def _cleaned(value: Any) -> Any:
    """Return arguments without the nulls inside them, and with every text fit to store."""
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_cleaned(item) for item in value if item is not None]
    return encodable(value) if isinstance(value, str) else value


def _explained(tool: Callable[..., str]) -> Callable[..., str]:
    """Return a tool whose errors reach the model. The SDK hides the words of any but its own."""

    @wraps(tool)
    def call(**arguments: Any) -> str:
        try:
            return tool(**arguments)
        except (MemoraError, OSError) as error:
            raise ToolError(str(error)) from error

    return call
