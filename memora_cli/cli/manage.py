"""`memora update`, `archive`, `suppress`, `activate` and `delete`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.history import print_change
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import confirm, open_memora, show, text_or_stdin
from memora_cli.errors import InputError, MemoraError
from memora_cli.memories.hiding import passage_with
from memora_cli.memory import Memory, Status
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.facade import Memora
    from memora_cli.memories.memories import Deleted

app = typer.Typer()

Passage = Annotated[
    str | None,
    Option(help="Only the passage that has these words. The rest stays as it is.", metavar="WORDS"),
]

_MEANINGS = {
    Status.ACTIVE: "it can be recalled",
    Status.ARCHIVED: "search finds it, and recall doesn't",
    Status.SUPPRESSED: "neither search nor recall finds it",
}


@app.command()
def update(
    ctx: typer.Context,
    name: Annotated[str, Argument(help="A memory's URI or id.", metavar="URI")],
    text: Annotated[str | None, Argument(help="Its new text, or - to read it from standard input.")] = None,
    content: Annotated[str | None, Option(help="The same as TEXT.", metavar="TEXT")] = None,
    uri: options.NewUri = None,
    title: options.Title = None,
    type: options.Type = None,
    trigger: options.Trigger = None,
    terms: options.Terms = None,
    examples: options.Examples = None,
    paths: options.Globs = None,
    commands: options.Commands = None,
    guard: options.Guard = None,
    tags: options.Tags = None,
    priority: options.Priority = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
    facts: options.Facts = None,
    topics: options.Topics = None,
    conversation: options.OfConversation = None,
    participants: options.Participants = None,
    event_at: options.EventAt = None,
    expires_at: options.Expires = None,
    add_terms: Annotated[
        list[str] | None, Option("--add-term", help="One more term.", metavar="WORD")
    ] = None,
    remove_terms: Annotated[
        list[str] | None, Option("--remove-term", help="One term fewer.", metavar="WORD")
    ] = None,
    add_tags: Annotated[list[str] | None, Option("--add-tag", help="One more tag.", metavar="TAG")] = None,
    remove_tags: Annotated[
        list[str] | None, Option("--remove-tag", help="One tag fewer.", metavar="TAG")
    ] = None,
    add_examples: Annotated[
        list[str] | None, Option("--add-example", help="One more example.", metavar="TEXT")
    ] = None,
    remove_examples: Annotated[
        list[str] | None, Option("--remove-example", help="One example fewer.", metavar="TEXT")
    ] = None,
    add_paths: Annotated[
        list[str] | None, Option("--add-path", help="One more path.", metavar="GLOB")
    ] = None,
    remove_paths: Annotated[
        list[str] | None, Option("--remove-path", help="One path fewer.", metavar="GLOB")
    ] = None,
    add_commands: Annotated[
        list[str] | None, Option("--add-command", help="One more command.", metavar="TEXT")
    ] = None,
    remove_commands: Annotated[
        list[str] | None, Option("--remove-command", help="One command fewer.", metavar="TEXT")
    ] = None,
    edit: Annotated[bool, Option("--edit", help="Change it in $EDITOR.")] = False,
    shared: Annotated[
        bool,
        Option("--shared", help="Write it to .memora/ for the team; for a rule file's memory, its cues."),
    ] = False,
    keep_secrets: options.KeepSecrets = False,
    channel: options.Channel = "cli",
) -> None:
    """Change a memory, as a new version. A flag replaces its field, and an empty value clears it.

    Example: memora update team://ci/cache --priority 1 --add-term ccache
    """
    edits = {key: items for key, items in ctx.params.items() if items and key.startswith(("add_", "remove_"))}
    changes = options.given(ctx.params) | edits
    if text is not None and content is not None:
        raise InputError("the new text is given twice. Give TEXT or --content.")
    if (new_text := content if text is None else text) is not None:
        changes["content"] = text_or_stdin(new_text)
    if bool(changes) == edit and (edit or not shared):
        raise InputError("say what to change: give a new text or flags such as --title, or else --edit.")
    with open_memora(ctx, channel) as memora:
        before = memora.get(name)
        if edit:
            after = _update_in_editor(memora, before, keep_secrets)
        if shared or not edit:
            after = memora.memories.update(before.id, shared=shared, keep_secrets=keep_secrets, **changes)
        file = memora.sources.shared_file(after.id) if shared else None

    def render(after: Memory) -> None:
        if after != before or not shared:
            print_change("Updated", before, after)
        if file:
            terminal.say(f"Shared in {file}")

    show(ctx, after, render)


@app.command()
def archive(
    ctx: typer.Context, uris: options.Uris, passage: Passage = None, channel: options.Channel = "cli"
) -> None:
    """Keep memories out of recall, but searchable.

    Example: memora archive project://pay/old_gateway
    """
    _set_status(ctx, uris, Status.ARCHIVED, passage, channel)


@app.command()
def suppress(
    ctx: typer.Context, uris: options.Uris, passage: Passage = None, channel: options.Channel = "cli"
) -> None:
    """Keep memories out of recall and search, even if they are imported or learned again.

    Example: memora suppress user://wrong_guess
    """
    _set_status(ctx, uris, Status.SUPPRESSED, passage, channel)


@app.command()
def activate(
    ctx: typer.Context, uris: options.Uris, passage: Passage = None, channel: options.Channel = "cli"
) -> None:
    """Bring back archived or suppressed memories.

    Example: memora activate project://pay/old_gateway
    """
    _set_status(ctx, uris, Status.ACTIVE, passage, channel)


@app.command()
def delete(
    ctx: typer.Context,
    uris: Annotated[list[str] | None, Argument(help="The URI or id of each memory.")] = None,
    types: options.Types = None,
    statuses: options.WithStatus = None,
    agent: options.Agent = None,
    user: options.User = None,
    project: options.Project = None,
    here: options.Here = False,
    conversation: options.WithConversation = None,
    domain: options.WithDomain = None,
    tag: options.WithTag = None,
    days: options.WithinDays = None,
    backup: Annotated[bool, Option(help="Back up first, when there are several.")] = True,
    yes: options.Yes = False,
    channel: options.Channel = "cli",
) -> None:
    """Erase memories for good, with their history and their traces in the log.

    Name them, or choose them with the filters of `list`.

    Example: memora delete user://home_address --yes
    """
    where = options.filters(ctx.params)
    if not uris and not where:
        raise InputError("say what to delete: give URIs, or filters such as --user NAME.")
    with open_memora(ctx, channel) as memora:
        doomed = {memory.id: memory.uri for memory in memora.memories.select(*uris or (), **where)}
        if not doomed:
            show(ctx, memora.memories.delete(), lambda _: terminal.notice("No memory passes these filters."))
            return
        what = count(len(doomed), "memory") if len(doomed) > 1 else next(iter(doomed.values()))
        confirm(f"Delete {what} for good?", yes=yes)
        done = memora.memories.delete(*doomed, backup=backup)
    show(ctx, done, _print_deleted)
    terminal.notice("Backups and exports made before now still hold the text.")


def _set_status(
    ctx: typer.Context, uris: list[str], status: Status, passage: str | None, channel: str
) -> None:
    """Change all of them or, where a name is unknown, none. JSON is a list only for several names."""
    with open_memora(ctx, channel) as memora:
        chosen = memora.memories.select(*uris)
        texts = {one.id: passage_with(one, passage).text for one in chosen if passage is not None}
        changed = [memora.memories.set_status(one.id, status, passage=passage) for one in chosen]

    def render(_: object) -> None:
        for memory in changed:
            if text := texts.get(memory.id):
                terminal.paragraph(
                    "One passage of ", (memory.uri, "bold"), f" is {status}: {one_line(text, 100)}"
                )
            else:
                terminal.say((memory.uri, "bold"), f" is {status}: {_MEANINGS[status]}.")

    show(ctx, changed if len(uris) > 1 else changed[0], render)


def _update_in_editor(memora: "Memora", memory: Memory, keep_secrets: bool) -> Memory:
    from shutil import rmtree
    from tempfile import mkdtemp

    from memora_cli.cli.shared import edit_file
    from memora_cli.sync.formats.memory_file import changes_in, form_of

    draft, form = Path(mkdtemp(prefix="memora-"), "memory.md"), form_of(memory).encode()
    draft.write_bytes(form)
    try:
        edit_file(draft)
        after = memora.memories.update(memory.id, keep_secrets=keep_secrets, **changes_in(draft, memory))
    except MemoraError as error:
        if draft.exists() and draft.read_bytes() != form:
            raise type(error)(f"{error} Nothing was changed. Your edit is in {draft}.") from None
        rmtree(draft.parent)
        raise
    rmtree(draft.parent)
    return after


def _print_deleted(done: "Deleted") -> None:
    for memory in done.deleted:
        terminal.say("Deleted ", (memory["uri"], "bold"))
    if done.backup:
        terminal.say(f"They were backed up first, to {done.backup}")
