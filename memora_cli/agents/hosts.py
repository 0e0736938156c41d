"""The coding agents that memora connects to, and where each keeps its settings."""

import os
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import InputError

AGENTS = ("claude-code", "codex")


class Host(NamedTuple):
    """One agent's settings, for every project or for one."""

    name: str
    root: Path | None
    """The project's folder. None means every project."""
    hooks_file: Path
    servers_file: Path
    servers_keys: tuple[str, ...]
    """Where in that file the MCP servers stand."""

    @property
    def files_in_project(self) -> list[Path]:
        folder = self.hooks_file.parent
        return [file for file in (self.hooks_file, self.servers_file) if self.root and file.parent == folder]


def host(name: str, root: Path | None = None) -> Host:
    if name == "claude-code":
        moved = os.environ.get("CLAUDE_CONFIG_DIR")
        state = Path(moved or Path.home()) / ".claude.json"
        if root is None:
            return Host(
                name, root, Path(moved or Path.home() / ".claude") / "settings.json", state, ("mcpServers",)
            )
        keys = "projects", root.as_posix(), "mcpServers"
        return Host(name, root, root / ".claude" / "settings.local.json", state, keys)
    if name == "codex":
        folder = root / ".codex" if root else Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        return Host(name, root, folder / "hooks.json", folder / "config.toml", ("mcp_servers",))
    raise InputError(
        f"memora connects to {' and '.join(AGENTS)}, not {name!r}. "
        "`memora agent connect --print` gives the MCP settings for any other client."
    )
