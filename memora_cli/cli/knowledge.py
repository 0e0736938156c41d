"""The `memora knowledge` commands, for documents and facts."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.render.terminal import Column, Part
from memora_cli.cli.shared import command_group, confirm, open_memora, show, text_or_stdin
from memora_cli.errors import InputError
from memora_cli.memory import Scope, iso
from memora_cli.text.commands import command
from memora_cli.text.safe import count

if TYPE_CHECKING:
    from memora_cli.context.knowledge import Document, DocumentAdded, Fact
    from memora_cli.facade import Memora

app = typer.Typer()
knowledge = command_group(
    app,
    "knowledge",
    "Keep documents and facts, apart from memories.",
    example="memora knowledge doc add handbook.md",
)
doc = command_group(
    knowledge,
    "doc",
    "Text and Markdown files, in passages, with summaries.",
    example="memora knowledge doc list",
)
fact = command_group(
    knowledge, "fact", "Statements that hold for a time.", example="memora knowledge fact list"
)

Name = Annotated[str, Argument(help="Its URI or id.")]
NewUri = Annotated[str | None, Option("--uri", help="Its address, as domain://path.")]

_STATE_STYLES = {"valid": "green", "upcoming": "yellow", "expired": "dim"}


@doc.command("add")
@options.grouped
def add_documents(
    ctx: typer.Context,
    files: Annotated[list[Path], Argument(help="Text or Markdown files.")],
    uri: NewUri = None,
    title: Annotated[str | None, Option(help="A short title.")] = None,
    summary: Annotated[str | None, Option(help="What it covers. The default is its opening.")] = None,
    summarize: Annotated[bool, Option("--summarize", help="Have the LLM write the summary.")] = False,
    encoding: Annotated[str | None, Option(help="The files' encoding, if the guess is wrong.")] = None,
    *,
    scope: options.ScopeOrHere,
) -> None:
    """Store documents. Adding a file again replaces it.

    Example: memora knowledge doc add docs/refunds.md
    """
    if len(files) > 1 and (uri or title or summary):
        raise InputError("--uri, --title and --summary describe one document. Give one file with them.")
    added: list[DocumentAdded] = []
    with open_memora(ctx) as memora:
        try:
            for file in files:
                added.append(
                    memora.knowledge.add_document(
                        file,
                        uri=uri,
                        title=title,
                        summary=summary,
                        summarize=summarize,
                        encoding=encoding,
                        **scope,
                    )
                )
        finally:
            if added:  # those before a faulty file are stored
                show(ctx, added, _print_added)
        _mention_if_off(memora, "documents")


@doc.command("list")
@options.grouped
def list_documents(ctx: typer.Context, *, scope: options.ScopeOrHere) -> None:
    """List the documents with their summaries.

    Example: memora knowledge doc list
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.knowledge.documents(**scope), _print_documents)


@doc.command("remove")
def remove_document(
    ctx: typer.Context, name: Annotated[str, Argument(help="Its file, URI or id.")], yes: options.Yes = False
) -> None:
    """Delete a document and its passages for good.

    Example: memora knowledge doc remove docs/refunds.md --yes
    """
    with open_memora(ctx) as memora:
        found = memora.knowledge.document(name)
        confirm(f"Delete {found.uri} and its {count(found.passages, 'passage')}?", yes=yes)
        show(ctx, memora.knowledge.remove_document(found.id), _print_removed)


@fact.command("add")
@options.grouped
def add_fact(
    ctx: typer.Context,
    text: Annotated[str, Argument(help="The fact, or - to read it from standard input.")],
    valid_from: Annotated[str | None, Option(help="When it starts to hold.", metavar="DATE")] = None,
    expires: Annotated[
        str | None,
        Option(
            "--expires",
            "--valid-until",
            help="When it stops holding: a date, a span like 30d, or never.",
            metavar="WHEN",
        ),
    ] = None,
    uri: NewUri = None,
    term: Annotated[list[str] | None, Option(help="A word that people type for it.")] = None,
    *,
    scope: options.ScopeOrHere,
) -> None:
    """Store a fact. Adding its text or URI again changes it.

    Example: memora knowledge fact add "Shipping is free over 50 euros." --expires 90d
    """
    with open_memora(ctx) as memora:
        added = memora.knowledge.add_fact(
            text_or_stdin(text), valid_from=valid_from, expires=expires, uri=uri, terms=term, **scope
        )
        show(ctx, added, lambda stored: terminal.say("Stored ", (stored.uri, "bold"), f" ({stored.state})"))
        _mention_if_off(memora, "facts")


@fact.command("list")
@options.grouped
def list_facts(ctx: typer.Context, *, scope: options.ScopeOrHere) -> None:
    """List the facts, and whether each holds now.

    Example: memora knowledge fact list
    """
    with open_memora(ctx) as memora:
        show(ctx, memora.knowledge.facts(**scope), _print_facts)


@fact.command("remove")
def remove_fact(ctx: typer.Context, name: Name, yes: options.Yes = False) -> None:
    """Delete a fact for good.

    Example: memora knowledge fact remove fact://shop/shipping --yes
    """
    with open_memora(ctx) as memora:
        found = memora.knowledge.fact(name)
        confirm(f"Delete {found.uri}?", yes=yes)
        show(ctx, memora.knowledge.remove_fact(found.id), _print_removed)


def _mention_if_off(memora: "Memora", kind: str) -> None:
    key = f"knowledge.{kind}.auto_recall"
    if not memora.config.get(key):
        terminal.notice(
            f"Compiled requests leave {kind} out until `{command('config', 'set', key, 'true')}`."
        )


def _print_added(added: list["DocumentAdded"]) -> None:
    verbs = {"created": "Stored", "updated": "Replaced", "unchanged": "Already stored:"}
    for document, outcome in added:
        terminal.say(
            f"{verbs[outcome]} ", (document.uri, "bold"), f" ({count(document.passages, 'passage')})"
        )


def _print_removed(removed: "Document | Fact") -> None:
    terminal.say("Deleted ", (removed.uri, "bold"))


def _print_documents(found: list["Document"]) -> None:
    if not found:
        terminal.say(("No documents. `memora knowledge doc add FILE` stores one.", "dim"))
        return
    terminal.table(
        [Column("Passages", right=True), "Document"],
        [
            (
                str(document.passages),
                [*_named(document.uri, document.scope), f"{document.title}: {document.summary}"],
            )
            for document in found
        ],
    )


def _print_facts(found: list["Fact"]) -> None:
    if not found:
        terminal.say(("No facts. `memora knowledge fact add TEXT` stores one.", "dim"))
        return
    terminal.table(
        ["State", "From", "Expires", "Fact"],
        [
            (
                (row.state, _STATE_STYLES[row.state]),
                _when(row.valid_from),
                _when(row.expires_at),
                [*_named(row.uri, row.scope), row.content],
            )
            for row in found
        ],
    )


def _named(uri: str, scope: Scope) -> list[Part]:
    return [(uri, "bold"), (f"  {scope}" if any(scope) else "", "dim"), "\n"]


def _when(moment: datetime | None) -> str:
    return iso(moment).removesuffix("T00:00:00Z").replace("T", "\n") if moment else ""
