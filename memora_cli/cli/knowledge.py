"""The `memora knowledge` commands, for documents and facts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, confirm, open_memora, show, text_or_stdin
from memora_cli.context.knowledge import DocumentAdded
from memora_cli.errors import InputError
from memora_cli.facade import Memora
from memora_cli.text.commands import command
from memora_cli.text.safe import count

app = options.Commands()
knowledge = app.group(
    "knowledge",
    "Keep documents and facts, apart from memories.",
    example="memora knowledge doc add handbook.md",
)
doc = knowledge.group("doc", "Store text and Markdown files.", example="memora knowledge doc list")
fact = knowledge.group("fact", "Store facts that hold for a time.", example="memora knowledge fact list")

Name = Annotated[str, Argument(help="Its URI or id.")]
NewUri = Annotated[str | None, Option("--uri", help="Its address, as domain://path.")]


class NewDocument(options.ScopeOrHere, total=False):
    """How to store a file, and for whom."""

    uri: NewUri
    title: Annotated[str, Option(help="A short title.")]
    summary: Annotated[str, Option(help="What it covers. The default is its opening.")]
    summarize: Annotated[bool, Option("--summarize", help="Have the LLM write the summary.")]
    encoding: options.Encoding


class NewFact(options.ScopeOrHere, total=False):
    """When a fact holds, and for whom."""

    valid_from: Annotated[str, Option(help="When it starts to hold.", metavar="DATE")]
    expires: Annotated[
        str, Option("--expires", "--valid-until", help="A date, a span like 30d, or never.", metavar="WHEN")
    ]
    uri: NewUri
    terms: Annotated[list[str], options.repeated("--term", "WORD", "A word that people type for it.")]


@doc.command("add")
def add_documents(
    files: Annotated[list[Path], Argument(help="Text or Markdown files.")], given: NewDocument
) -> None:
    """Store documents. Adding a file again replaces it.

    Example: memora knowledge doc add docs/refunds.md
    """
    if len(files) > 1 and given.keys() & {"uri", "title", "summary"}:
        raise InputError("--uri, --title and --summary describe one document. Give one file with them.")
    added: list[DocumentAdded] = []
    memora = open_memora()
    try:
        for file in files:
            added.append(memora.knowledge.add_document(file, **given))
    finally:
        if added:  # those before a faulty file are stored
            show(added, _print_added)
    _mention_if_off(memora, "documents")


@doc.command("list")
def list_documents(scope: options.ScopeOrHere) -> None:
    """List the documents with their summaries.

    Example: memora knowledge doc list
    """
    documents = answer(open_memora().knowledge.documents(**scope))
    for document in documents:
        terminal.say(
            (document.uri, "bold"), (f"  {count(document.passages, 'passage')} · {document.scope}", "dim")
        )
        terminal.paragraph(f"{document.title}: {document.summary}", indent=2)
    if not documents:
        terminal.say("There are no documents. `memora knowledge doc add FILE` stores one.")


@doc.command("remove")
def remove_document(
    name: Annotated[str, Argument(help="Its file, URI or id.")], yes: options.Yes = False
) -> None:
    """Delete a document and its passages for good.

    Example: memora knowledge doc remove docs/refunds.md --yes
    """
    memora = open_memora()
    found = memora.knowledge.document(name)
    confirm(f"Delete {found.uri} and its {count(found.passages, 'passage')}?", yes=yes)
    terminal.say("Deleted ", (answer(memora.knowledge.remove_document(found.id)).uri, "bold"))


@fact.command("add")
def add_fact(
    text: Annotated[str, Argument(help="The fact, or - to read it from standard input.")], given: NewFact
) -> None:
    """Store a fact. Adding its text or URI again changes it.

    Example: memora knowledge fact add "Shipping is free over 50 euros." --expires 90d
    """
    memora = open_memora()
    added = memora.knowledge.add_fact(text_or_stdin(text), **given)
    show(added, lambda stored: terminal.say("Stored ", (stored.uri, "bold"), f" ({stored.state})"))
    _mention_if_off(memora, "facts")


@fact.command("list")
def list_facts(scope: options.ScopeOrHere) -> None:
    """List the facts, and whether each holds now.

    Example: memora knowledge fact list
    """
    facts = answer(open_memora().knowledge.facts(**scope))
    for fact in facts:
        dates = {"from": fact.valid_from, "expires": fact.expires_at}
        validity = [f"{word} {terminal.utc(moment)}" for word, moment in dates.items() if moment]
        terminal.say((fact.uri, "bold"), ("  " + " · ".join([fact.state, *validity, str(fact.scope)]), "dim"))
        terminal.paragraph(fact.content, indent=2)
    if not facts:
        terminal.say("There are no facts. `memora knowledge fact add TEXT` stores one.")


@fact.command("remove")
def remove_fact(name: Name, yes: options.Yes = False) -> None:
    """Delete a fact for good.

    Example: memora knowledge fact remove fact://shop/shipping --yes
    """
    memora = open_memora()
    found = memora.knowledge.fact(name)
    confirm(f"Delete {found.uri}?", yes=yes)
    terminal.say("Deleted ", (answer(memora.knowledge.remove_fact(found.id)).uri, "bold"))


def _mention_if_off(memora: Memora, kind: str) -> None:
    key = f"knowledge.{kind}.auto_recall"
    if not memora.config.get(key):
        terminal.notice(
            f"Compiled requests leave {kind} out until `{command('config', 'set', key, 'true')}`."
        )


def _print_added(added: list[DocumentAdded]) -> None:
    verbs = {"created": "Stored", "updated": "Replaced", "unchanged": "Already stored:"}
    for document, outcome in added:
        terminal.say(
            f"{verbs[outcome]} ", (document.uri, "bold"), f" ({count(document.passages, 'passage')})"
        )
