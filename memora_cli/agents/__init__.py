"""Hooks, the MCP server, and connecting both to coding agents."""
