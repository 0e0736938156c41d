"""The commands that write memories, from `memora add` to `delete`, and their history."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, confirm, edited, open_memora, show, text_or_stdin
from memora_cli.errors import InputError
from memora_cli.memories.hiding import opening, passage_with
from memora_cli.memories.memories import Added, Deleted
from memora_cli.memory import Memory, Status
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line

app = options.Commands()

_OUTCOMES = {"created": "Stored ", "updated": "Known already, and updated: ", "unchanged": "Known already: "}

Passage = Annotated[str | None, Option(help="Only the passage that has these words.", metavar="WORDS")]

_MEANINGS = {
    Status.ACTIVE: "it can be recalled",
    Status.ARCHIVED: "search finds it, and recall doesn't",
    Status.SUPPRESSED: "neither search nor recall finds it",
}


class NewMemory(options.Fields, options.ScopeOrHere, total=False):
    """A new memory's fields, what it replaces, and where it goes."""

    supersedes: Annotated[str, Option(help="Archive this older memory, and link the two.", metavar="URI")]
    passage: Annotated[str, Option(help="Supersede only its passage that has these words.", metavar="WORDS")]
    shared: Annotated[bool, Option("--shared", help="Keep it to this project, in .memora/ for the team.")]
    keep_secrets: options.KeepSecrets


class Changes(options.Fields, options.ScopeOrHere, total=False):
    """The fields to replace, and single items to add to a memory's lists or to take out."""

    content: Annotated[str, Option(help="The same as TEXT.", metavar="TEXT")]

    add_terms: Annotated[list[str], Option("--add-term", help="One more term.", metavar="WORD")]
    remove_terms: Annotated[list[str], Option("--remove-term", help="One term fewer.", metavar="WORD")]
    add_tags: Annotated[list[str], Option("--add-tag", help="One more tag.", metavar="TAG")]
    remove_tags: Annotated[list[str], Option("--remove-tag", help="One tag fewer.", metavar="TAG")]
    add_examples: Annotated[list[str], Option("--add-example", help="One more example.", metavar="TEXT")]
    remove_examples: Annotated[
        list[str], Option("--remove-example", help="One example fewer.", metavar="TEXT")
    ]
    add_paths: Annotated[list[str], Option("--add-path", help="One more path.", metavar="GLOB")]
    remove_paths: Annotated[list[str], Option("--remove-path", help="One path fewer.", metavar="GLOB")]
    add_commands: Annotated[list[str], Option("--add-command", help="One more command.", metavar="TEXT")]
    remove_commands: Annotated[
        list[str], Option("--remove-command", help="One command fewer.", metavar="TEXT")
    ]


_NOT_A_FIELD_LINE = ("id", "content", "examples", "created_at", "updated_at")
_DIFF_STYLES = {"+": "green", "-": "red"}


@app.command()
def add(
    given: NewMemory,
    text: Annotated[str | None, Argument(help="What to remember, or - for standard input.")] = None,
    episode: Annotated[
        str | None, Option("--from", help="Make a memory of this episode. TEXT rewords it.", metavar="URI")
    ] = None,
    channel: options.Channel = "cli",
) -> None:
    """Store a decision, fact or preference.

    Example: memora add "We use pnpm, not npm." --type decision --term pnpm
    """
    memora = open_memora(channel)
    if episode is not None:
        added = memora.memories.from_episode(episode, text and text_or_stdin(text), **given)
    elif text is not None:
        added = memora.memories.remember(text_or_stdin(text), **given)
    else:
        raise InputError('give the TEXT to remember, as in: memora add "We use pnpm.", or --from URI.')
    file = memora.sources.shared_file(added.memory.id) if given.get("shared") else None
    show(added.memory, lambda _: _print_added(added, given.get("passage"), file))
    is_global = added.outcome == "created" and added.memory.project is None
    if is_global and "project" not in given and memora.projects.here():
        keep_here = command("update", added.memory.id, "--here")
        terminal.notice(f"It is global: every project sees it. To keep it to this one: {keep_here}")
    if similar := added.similar:
        words = ("--passage", opening(added.passage)) if added.passage else ()
        terminal.notice(
            f'A similar memory says "{one_line(added.passage or similar.content, 100)}"\n'
            f"If that is out of date: {command('archive', similar.uri, *words)}"
        )


@app.command()
def update(
    name: Annotated[str, Argument(help="A memory's URI or id.", metavar="URI")],
    changes: Changes,
    text: Annotated[str | None, Argument(help="Its new text, or - to read it from standard input.")] = None,
    edit: Annotated[bool, Option("--edit", help="Change it in $EDITOR.")] = False,
    shared: Annotated[bool, Option("--shared", help="Write it to .memora/ for the team.")] = False,
    keep_secrets: options.KeepSecrets = False,
    channel: options.Channel = "cli",
) -> None:
    """Change a memory. The old version stays in its history.

    A flag replaces its field, and an empty value clears it.

    Example: memora update team://ci/cache --priority 1 --add-term ccache
    """
    if text is not None and "content" in changes:
        raise InputError("the new text is given twice. Give TEXT or --content.")
    if (content := changes.get("content", text)) is not None:
        changes["content"] = text_or_stdin(content)
    if (changes and edit) or not (changes or edit or shared):
        raise InputError("say what to change: give a new text or flags such as --title, or else --edit.")
    memora = open_memora(channel)
    before = memora.get(name)
    if edit:
        from memora_cli.sync.formats.memory_file import changes_in, form_of

        with edited(form_of(before), "memory.md") as draft:
            after = memora.memories.update(before.id, keep_secrets=keep_secrets, **changes_in(draft, before))
    if shared or not edit:
        after = memora.memories.update(before.id, shared=shared, keep_secrets=keep_secrets, **changes)
    answer(after)
    if after != before or not shared:
        _print_change("Updated", before, after)
    if shared and (file := memora.sources.shared_file(after.id)):
        terminal.say(f"Shared in {file}")


@app.command()
def archive(uris: options.Uris, passage: Passage = None, channel: options.Channel = "cli") -> None:
    """Keep memories out of recall, but searchable.

    Example: memora archive project://pay/old_gateway
    """
    _set_status(uris, Status.ARCHIVED, passage, channel)


@app.command()
def suppress(uris: options.Uris, passage: Passage = None, channel: options.Channel = "cli") -> None:
    """Keep memories out of recall and search.

    They stay out even if they are imported or learned again.

    Example: memora suppress user://wrong_guess
    """
    _set_status(uris, Status.SUPPRESSED, passage, channel)


@app.command()
def activate(uris: options.Uris, passage: Passage = None, channel: options.Channel = "cli") -> None:
    """Bring back archived or suppressed memories.

    Example: memora activate project://pay/old_gateway
    """
    _set_status(uris, Status.ACTIVE, passage, channel)


@app.command()
def delete(
    where: options.Filters,
    uris: Annotated[list[str] | None, Argument(help="The URI or id of each memory.")] = None,
    backup: Annotated[bool, Option(help="Back up first, when there are several.")] = True,
    yes: options.Yes = False,
    channel: options.Channel = "cli",
) -> None:
    """Erase memories for good, with their history.

    Name them, or choose them with the filters of `list`. Their traces in the log go too.

    Example: memora delete user://home_address --yes
    """
    if not uris and not where:
        raise InputError("say what to delete: give URIs, or filters such as --user NAME.")
    memora = open_memora(channel)
    doomed = {memory.id: memory.uri for memory in memora.memories.select(*uris or (), **where)}
    if doomed:
        what = count(len(doomed), "memory") if len(doomed) > 1 else next(iter(doomed.values()))
        confirm(f"Delete {what} for good?", yes=yes)
    done = memora.memories.delete(*doomed, backup=backup)
    show(done, _print_deleted)
    still_held = "Backups and exports made before now still hold the text."
    terminal.notice(still_held if doomed else "No memory passes these filters.")


@app.command()
def history(uri: options.Uri) -> None:
    """Show how a memory changed, version by version.

    Example: memora history team://ci/cache
    """
    versions = answer(open_memora().memories.history(uri))
    before = Memory(content="")
    for version in versions:
        remark = f"{terminal.utc(version.at)} · {version.action} · via {version.channel}"
        terminal.heading(f"Version {version.number}", remark, first=version is versions[0])
        _print_diff(before, version.memory)
        before = version.memory


@app.command()
def rollback(
    uri: options.Uri,
    version: Annotated[
        int | None, Argument(help="Its number in `history`. By default the one before the last.")
    ] = None,
    channel: options.Channel = "cli",
) -> None:
    """Go back to an earlier version of a memory.

    The later versions stay in its history.

    Example: memora rollback team://ci/cache 1
    """
    memora = open_memora(channel)
    before = memora.get(uri)
    _print_change("Rolled back", before, answer(memora.memories.rollback(before.id, version)))


def _print_added(added: Added, passage: str | None, file: str | None) -> None:
    scope = added.memory.scope
    remark = f"  {scope}" if any(scope) or added.outcome == "created" else ""
    terminal.say(_OUTCOMES[added.outcome], (added.memory.uri, "bold"), (remark, "dim"))
    if added.superseded and passage:
        terminal.paragraph(f"It supersedes one passage of {added.superseded.uri}. The rest stays.")
    elif added.superseded:
        terminal.say(f"It supersedes {added.superseded.uri}, which is {added.superseded.status}.")
    if file:
        terminal.say(f"Shared in {file}")


def _set_status(uris: list[str], status: Status, passage: str | None, channel: str) -> None:
    """Change all of them or, where a name is unknown, none. JSON is a list only for several names."""
    memora = open_memora(channel)
    chosen = memora.memories.select(*uris)
    texts = {memory.id: passage_with(memory, passage).text for memory in chosen if passage is not None}
    changed = [memora.memories.set_status(memory.id, status, passage=passage) for memory in chosen]
    answer(changed if len(uris) > 1 else changed[0])
    for memory in changed:
        if text := texts.get(memory.id):
            terminal.paragraph(
                "One passage of ", (memory.uri, "bold"), f" is {status}: {one_line(text, 100)}"
            )
        else:
            terminal.say((memory.uri, "bold"), f" is {status}: {_MEANINGS[status]}.")


def _print_deleted(done: Deleted) -> None:
    for memory in done.deleted:
        terminal.say("Deleted ", (memory["uri"], "bold"))
    if done.backup:
        terminal.say(f"They were backed up first, to {done.backup}")


def _print_change(verb: str, before: Memory, after: Memory) -> None:
    terminal.say(f"{verb} " if before != after else "Nothing to change in ", (after.uri, "bold"))
    _print_diff(before, after)


def _print_diff(before: Memory, after: Memory) -> None:
    for line in _diff(before, after):
        terminal.say((f"  {line[0]} {line[1:]}".rstrip(), _DIFF_STYLES.get(line[0], "dim")))


def _diff(before: Memory, after: Memory) -> Iterator[str]:
    """Yield lines that start with +, - or a space: the text's, then the other fields'."""
    lines = unified_diff(before.content.splitlines(), after.content.splitlines(), n=1, lineterm="")
    yield from (" …" if line.startswith("@@") else line for line in islice(lines, 3, None))
    old, new = before.to_json(), after.to_json()
    sides = {"-": old, "+": new} if before.content else {"+": new}  # a first version has no old fields
    for name in new:
        if name in _NOT_A_FIELD_LINE or old[name] == new[name]:
            continue
        for sign, fields in sides.items():
            value = fields[name]
            if value not in (None, []):
                yield f"{sign}{name}: {', '.join(value) if isinstance(value, list) else value}"
    yield from (f"-example: {example}" for example in before.examples if example not in after.examples)
    yield from (f"+example: {example}" for example in after.examples if example not in before.examples)
