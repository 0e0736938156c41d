"""Google's Gemini CLI."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from memora_cli.agents.hosts.base import Host, Payload, existing, read
from memora_cli.text.digests import digest

_EVENTS = {
    "SessionStart": "SessionStart",
    "PreCompress": "PreCompact",
    "BeforeAgent": "UserPromptSubmit",
    "BeforeTool": "PreToolUse",
    "AfterTool": "PostToolUse",
    "AfterAgent": "Stop",
    "SessionEnd": "SessionEnd",
}
_FILE_NAME_SETTING = r'"(?:fileName|contextFileName)"\s*:\s*("[^"]*"|\[[^]]*])'
_TAG = re.compile(r"<(/?memora\b[^<>]*)>")
_LIKE_A_TAG = re.compile(r"\[(?=\s*/?\s*memora)", re.IGNORECASE)


class Gemini(Host):
    name, title, programs = "gemini", "Gemini CLI", ("gemini",)
    events = _EVENTS
    tools = "^(run_shell_command|read_file|write_file|replace|grep_search|invoke_agent)$"
    fails_closed = follows_imports = True
    names_subagents = False
    unheard_starts = ("clear",)
    rule_names = ("GEMINI.md",)

    @property
    def user_folder(self) -> Path:
        return Path(self.environ.get("GEMINI_CLI_HOME") or self.home) / ".gemini"

    def handler(self, words: list[str], seconds: int) -> dict[str, Any]:
        return {"name": "memora"} | super().handler(words, seconds * 1000)

    def matcher(self, event: str) -> str | None:
        """Leave out the automatic PreCompress, which comes before every request, compressed or not."""
        return "manual" if event == "PreCompress" else super().matcher(event)

    def project_files(self) -> list[Path]:
        return [file for folder in self.folders() for file in self.nested_files(folder)]

    def nested_files(self, folder: Path) -> list[Path]:
        """Return a folder's GEMINI.md, or the files that `context.fileName` names in its place."""
        for settings in (self.root / ".gemini", self.user_folder):
            if chosen := re.search(_FILE_NAME_SETTING, read(settings / "settings.json")):
                return existing(folder / name for name in re.findall(r'"([^"]+)"', chosen[1]))
        return existing(folder / name for name in self.rule_names)

    def memory_files(self) -> list[Path]:
        folders = self.user_folder.glob("tmp/*/memory")
        own = (
            folder for folder in folders if read(folder.parent / ".project_root").strip() == str(self.root)
        )
        return existing(file for folder in own for file in sorted(folder.glob("*.md")))

    def loaded_notes(self) -> dict[Path, str]:
        return self.texts_of(file for file in self.memory_files() if file.name in ("MEMORY.md", "GEMINI.md"))

    def steps(self, hooks: Payload, servers: Payload) -> Iterator[str]:
        if isinstance(switches := hooks.get("hooksConfig"), Mapping) and switches.get("enabled") is False:
            yield f"hooksConfig.enabled is false in {self.hooks_file}. Turn it on."
        yield "Restart Gemini CLI in a folder that it trusts. /hooks and /mcp then list memora."

    def translate(self, payload: Payload, hook: str) -> Payload | None:
        if payload.get("trigger") == "auto":
            return None
        reply = {"last_assistant_message": payload["prompt_response"]} if "prompt_response" in payload else {}
        return super().translate({**payload, **reply}, hook)

    def context(self, payload: Payload, event: str, text: str) -> Payload:
        own_name = str(payload.get("hook_event_name") or event)
        return super().context(payload, own_name, without_angle_brackets(text))

    def unannounced_compaction(self, transcript: str) -> str:
        """Name an automatic compression by the summary that it has left in the transcript."""
        text = read(Path(transcript)) if transcript else ""
        if (start := text.rfind("<state_snapshot>")) < 0:
            return ""
        return f"compaction {digest(text[start : text.find('</state_snapshot>', start)]).hex()}"

    def refusal(self, payload: Payload, reason: str) -> Payload:
        return {"decision": "deny", "reason": reason}


def without_angle_brackets(text: str) -> str:
    """Return a block for an agent that escapes every `<` and `>`, so that `2>&1` would arrive as `2&gt;&1`.

    The block's tags become `[memora]` and `[/memora]`, and other angle brackets their full-width forms.
    """
    text = _TAG.sub(r"[\1]", _LIKE_A_TAG.sub("&#91;", text))
    widened = text.replace("<", "＜").replace(">", "＞")
    if widened == text:
        return text
    return widened.removesuffix("[/memora]") + "＜ and ＞ stand for the ASCII angle brackets.\n[/memora]"
