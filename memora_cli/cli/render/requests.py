"""Printing a compiled request and its manifest."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Cell, Part
from memora_cli.context.arrange import Manifest, ManifestEntry
from memora_cli.memory import Scope
from memora_cli.text.safe import count, one_line

_BAR_CELLS = 30
_VERDICT_STYLES = {"selected": "green", "empty": "dim", "budget_exceeded": "red"}
_ROLE_STYLES = {"system": "magenta", "user": "cyan", "assistant": "green", "tool": "yellow"}
_BUDGET_SOURCES = {
    "window": "the window less the output reserve",
    "conversation": "the conversation's limit",
    "overflow": "lowered after the provider refused more",
}


def version_name(version: int | None) -> str:
    return "the draft" if version is None else f"version {version}" if version else "the built-in default"


def summary(manifest: Manifest) -> str:
    """Say in one line how full a request is, and what it lacks."""
    dropped = []
    for entry in manifest.regions:
        if entry.verdict not in ("selected", "empty"):
            name = entry.source if entry.name in ("extra", "tool") else entry.name
            dropped.append(f"{name} ({_in_words(entry.verdict)})")
    sentences = [f"Manifest {manifest.id}: about {manifest.tokens:,} of {manifest.budget:,} tokens."]
    if dropped:
        sentences.append(f"Left out: {one_line(', '.join(dict.fromkeys(dropped)), 400)}.")
    if manifest.delivery.reason:
        sentences.append(f"Delivery is {manifest.delivery.resolved}, since {manifest.delivery.reason}.")
    return " ".join(sentences)


def print_messages(messages: Sequence[Mapping[str, Any]]) -> None:
    for message in messages:
        terminal.say((message["role"], f"bold {_ROLE_STYLES[message['role']]}"))
        content = message["content"]
        lines = [content] if isinstance(content, str) else [part.get("text", "[image]") for part in content]
        functions = [call["function"] for call in message.get("tool_calls", ())]
        lines += [f"→ {function['name']} {function['arguments']}" for function in functions]
        terminal.paragraph("\n".join(filter(None, lines)), indent=2)


def print_manifest(manifest: Manifest) -> None:
    delivery = manifest.delivery
    downgrade = f", not {delivery.configured}: {delivery.reason}" if delivery.reason else ""
    terminal.heading(f"Manifest {manifest.id}", terminal.when(manifest.at), first=True)
    terminal.pairs(
        [
            ("For", str(Scope(manifest.agent, manifest.user, manifest.project))),
            ("Conversation", f"{manifest.conversation or 'none'} ({manifest.scene})"),
            ("Model", manifest.model),
            ("Framework", version_name(manifest.framework_version)),
            ("Request", f"{count(manifest.messages, 'message')}, {count(manifest.tools, 'tool')}"),
            ("Recall", manifest.query_id and f"{manifest.preset}, query {manifest.query_id}"),
            ("Hits", terminal.counts(manifest.hits._asdict()) or "none"),
            ("Delivery", delivery.resolved + downgrade),
            ("Compression", "applied" if manifest.compression_applied else None),
            ("Budget", usage_bar(manifest.tokens, manifest.budget)),
            ("", (_BUDGET_SOURCES[manifest.budget_source], "dim")),
        ]
    )
    terminal.say()
    terminal.table(
        ["Region", "Priority", "Tokens", "Verdict", "Source"], map(_row, _folded(manifest.regions))
    )


def usage_bar(tokens: int, budget: int) -> list[Part]:
    share = tokens / budget
    filled = max(1, round(share * _BAR_CELLS))
    return [
        ("█" * filled, "yellow" if share > 0.9 else "green"),
        ("░" * (_BAR_CELLS - filled), "dim"),
        f" {tokens:,} of {budget:,} ({share:.0%})",
    ]


def _folded(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    """Merge each run of turns with one verdict into one row."""
    rows: list[ManifestEntry] = []
    for (name, *_), group in groupby(entries, lambda entry: (entry.name, entry.priority, entry.verdict)):
        run = list(group)
        if name == "history" and len(run) > 1:
            # The newest turn comes first, and each source reads "messages 3–4".
            first = run[-1].source.split()[1].split("–")[0]
            last = run[0].source.split()[1].split("–")[-1]
            source = f"messages {first}–{last} ({len(run)} turns)"
            run = [run[0]._replace(source=source, tokens=sum(entry.tokens for entry in run))]
        rows += run
    return rows


def _in_words(verdict: str) -> str:
    return "over budget" if verdict == "budget_exceeded" else verdict


def _row(entry: ManifestEntry) -> list[Cell]:
    if entry.verdict == "empty":
        source: Cell = (entry.detail or "", "dim")
    else:
        source = [entry.source, (f": {entry.detail}" if entry.detail else "", "dim")]
    return [
        entry.name,
        "required" if entry.required else str(entry.priority),
        entry.tokens or "",
        (_in_words(entry.verdict), _VERDICT_STYLES.get(entry.verdict, "yellow")),
        source,
    ]
