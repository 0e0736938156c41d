"""`memora conversation`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.review import print_find
from memora_cli.cli.shared import confirm, invocation, open_memora, show, text_or_stdin
from memora_cli.errors import InputError, ProviderError, SettingsError
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line

if TYPE_CHECKING:
    from memora_cli.history.conversations import ConversationDeleted, ConversationRecord, MessagesAdded
    from memora_cli.history.updating import HistoryUpdate
    from memora_cli.learning.conversations import Learned, LearningPlan
    from memora_cli.store.conversations import ConversationSummary, Message
    from memora_cli.store.finds import Extraction, Find
    from memora_cli.store.message_search import MessageMatch

app = options.Commands()
conversation = app.group(
    "conversation",
    "Search past sessions, add others, and learn from them.",
    example="memora conversation learn",
)

Id = Annotated[str, Argument(help="The conversation's id.", metavar="ID")]
Scene = Annotated[str | None, Option("--scene", help="The scene: direct or group.", metavar="SCENE")]

_TOOL_CHARS = 160
_LISTED_FINDS = 10


@conversation.command()
def add(
    name: Id,
    text: Annotated[str | None, Argument(help="The message, or - to read it from standard input.")] = None,
    role: Annotated[str, Option("--role", help="Who says it: user or assistant.", metavar="ROLE")] = "user",
    speaker: Annotated[str | None, Option(help="The speaker's name, in a group.", metavar="NAME")] = None,
    at: Annotated[str | None, Option(help="When it was said, if not now.", metavar="DATE")] = None,
    *,
    scope: options.Scope,
    scene: Scene = None,
    token_limit: Annotated[
        int | None, Option(help="The most tokens for its compiled context.", metavar="N")
    ] = None,
) -> None:
    """Add a message to a conversation, which is created if it is new.

    Example: memora conversation add standup "We decided to ship on Tuesdays."
    """
    memora = open_memora()
    added = memora.conversations.add(
        name,
        text and text_or_stdin(text),
        role=role,
        speaker=speaker,
        at=at,
        **scope,
        scene=scene,
        token_limit=token_limit,
    )
    show(added, _print_added)


@conversation.command("import")
def import_(
    file: Annotated[str, Argument(help="The file, or - for standard input.")],
    name: Annotated[str | None, Option("--conversation", help="The conversation.", metavar="ID")] = None,
    last_reply: Annotated[
        str | None,
        Option(help="The assistant's last message, if the file may lack it; - reads it.", metavar="TEXT"),
    ] = None,
    keep_tools: Annotated[
        bool, Option("--keep-tools", help="Keep OpenAI-style tool calls and results.")
    ] = False,
    skip_deleted: Annotated[
        bool, Option("--skip-deleted", help="Don't restore a conversation that was deleted.")
    ] = False,
    encoding: Annotated[str | None, Option(help="The file's encoding, if not UTF-8.", metavar="NAME")] = None,
    *,
    scope: options.Scope,
    scene: Scene = None,
) -> None:
    """Add what is new in a file of messages, an agent's transcript or a chat export.

    Example: memora conversation import session.jsonl --conversation refunds
    """
    if file == last_reply == "-":
        raise InputError("standard input can give the messages or the last reply, not both.")
    memora = open_memora()
    added = memora.conversations.import_(
        sys.stdin.buffer if file == "-" else file,
        name,
        last_reply=last_reply and text_or_stdin(last_reply),
        keep_tools=keep_tools,
        skip_deleted=skip_deleted,
        encoding=encoding,
        **scope,
        scene=scene,
    )
    show(added, _print_added)


@conversation.command("list")
def list_(*, scope: options.ScopeOrHere, scene: Scene = None, limit: options.Limit = 20) -> None:
    """List conversations, the latest first.

    Example: memora conversation list --scene group
    """
    memora = open_memora()
    found = memora.conversations.list(**scope, scene=scene, limit=limit)
    show(found, _print_list)


@conversation.command("show")
def show_(name: Id, limit: options.Limit = 0) -> None:
    """Print a conversation's latest messages, and the memories that rest on each.

    Example: memora conversation show standup --limit 10
    """
    memora = open_memora()
    show(memora.conversations.show(name, limit=limit), _print_record)


@conversation.command()
def search(
    query: Annotated[str, Argument(help="Some words of the message.")],
    *,
    scope: options.Scope,
    limit: options.Limit = 10,
) -> None:
    """Find past messages by their words, within your scope.

    Example: memora conversation search "index.lock during rebase"
    """
    memora = open_memora()
    found = memora.conversations.search(text_or_stdin(query), **scope, limit=limit)
    show(found, _print_matches)


@conversation.command()
def delete(name: Id, yes: options.Yes = False) -> None:
    """Delete a conversation for good. The memories that came from it stay.

    Example: memora conversation delete standup --yes
    """
    memora = open_memora()
    messages = sum(last.number for last in memora.conversations.show(name, limit=1).messages)
    confirm(f"Delete {name} with its {count(messages, 'message')}?", yes=yes)
    show(memora.conversations.delete(name), _print_deleted)


@conversation.command()
def extract(
    name: Id,
    dry_run: options.DryRun = False,
    again: Annotated[bool, Option("--again", help="Also the messages that were read before.")] = False,
) -> None:
    """Turn the messages that have not been read yet into memories.

    Example: memora conversation extract standup --dry-run
    """
    memora = open_memora()
    done = memora.conversations.extract(name, dry_run=dry_run, again=again)
    show(done, _print_extraction)
    if done.error:
        raise ProviderError(
            f"{done.error} Still pending: {count(done.pending, 'message')}. Extract again later."
        )


@conversation.command()
def update() -> None:
    """Read this project's new sessions and commits. After `init`, hooks do so in the background.

    Example: memora conversation update
    """
    from memora_cli.learning import background

    memora = open_memora()
    done = memora.conversations.update()
    background.start_if_due(memora.workspace)
    show(done, _print_update)


@conversation.command()
def learn(
    files: Annotated[
        list[Path] | None,
        Argument(
            help="Transcripts, or folders of them. By default, this project's sessions.", metavar="PATH..."
        ),
    ] = None,
    llm: Annotated[
        str | None,
        Option(
            "--llm", help="claude-code, codex, gemini, openai, command or none, for this run.", metavar="NAME"
        ),
    ] = None,
    budget: Annotated[int | None, Option(help="The most tokens to send to the LLM.", metavar="N")] = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    in_background: Annotated[bool, Option("--in-background", hidden=True)] = False,
) -> None:
    """Learn from this project's past sessions with coding agents.

    Example: memora conversation learn --llm claude-code
    """
    from memora_cli.learning import background
    from memora_cli.models.llm import NOT_CONFIGURED

    if llm and llm != "none":
        invocation.get().settings["llm.provider"] = llm
    paths = files or []
    memora = open_memora()
    if in_background:
        background.run(memora.workspace)
        return
    use_llm = llm != "none" and memora.workspace.settings.llm.configured
    if llm not in (None, "none") and not use_llm:
        raise SettingsError(NOT_CONFIGURED)
    if dry_run:
        plan = memora.conversations.plan_learning(*paths, budget=budget)
        show(plan if use_llm else plan._replace(recipient=None), _print_plan)
        return
    if use_llm and (plan := memora.conversations.plan_learning(*paths, budget=budget)).stretches:
        terminal.notice(f"This sends {plan}")
        confirm("Send them?", yes=yes)
    done = memora.conversations.learn(*paths, budget=budget, use_llm=use_llm)
    show(done, lambda _: _print_learned(done, use_llm))
    if done.error:
        raise ProviderError(f"{done.error} What was found so far is kept. Run this again to go on.")


def _print_update(done: "HistoryUpdate") -> None:
    if not done.followed:
        terminal.paragraph(
            "No history is followed here. `memora init` starts that, and `memora status` tells more."
        )
        return
    read = f"{count(done.messages, 'new message')} in {count(done.sessions, 'session')}"
    indexed = f"{count(done.session_episodes, 'episode')} of sessions and {done.commit_episodes:,} of commits"
    expired = f" {count(done.expired, 'old episode')} expired." if done.expired else ""
    terminal.paragraph(f"Read {read}, and indexed {indexed}.{expired}")


def _print_plan(plan: "LearningPlan") -> None:
    if not (plan.stretches or plan.left):
        terminal.say("Nothing to send: no session here has an unread message.")
    elif plan.recipient:
        terminal.paragraph(f"Would send {plan}")
    else:
        terminal.paragraph(f"Without an LLM nothing is sent. With --llm NAME this would send {plan}")


def _print_learned(done: "Learned", used_llm: bool) -> None:
    if not done.sessions:
        terminal.paragraph("Found no past session of this project.")
        return
    terminal.paragraph(str(done))
    if done.finds:
        terminal.say("")
        rows = [
            (
                (find.memory.id, "bold"),
                "waits" if find.doubt else "active",
                one_line(find.memory.content, 120),
            )
            for find in done.finds
        ]
        terminal.table(["", "", ""], rows[:_LISTED_FINDS])
        rest = f"{len(rows) - _LISTED_FINDS:,} more. " if len(rows) > _LISTED_FINDS else ""
        terminal.say(f"\n{rest}To keep, edit or reject them: memora review")
    if done.left and not done.error:
        terminal.paragraph(f"The budget left {count(done.left, 'older message')}. Run this again to go on.")
    if not used_llm:
        terminal.paragraph(("A model finds far more: add --llm claude-code, codex or gemini.", "dim"))


def _print_added(added: "MessagesAdded") -> None:
    where = (
        count(len(added.conversations), "conversation")
        if len(added.conversations) > 1
        else added.conversation
    )
    others = []
    if added.known:
        others.append(f"{added.known:,} already there")
    if added.skipped:
        others.append(f"{count(added.skipped, 'other entry')} skipped")
    terminal.say(
        f"Added {count(added.added, 'message')} to {where}",
        f" ({', '.join(others)})." if others else ".",
    )
    if added.extraction:
        _print_extraction(added.extraction)


def _print_list(found: list["ConversationSummary"]) -> None:
    if not found:
        terminal.say("No conversations. `memora conversation import FILE` reads one.")
        return
    for listed, messages, pending, at in found:
        terminal.say((listed.id, "bold"), (f"  {at.astimezone():%Y-%m-%d %H:%M}" if at else "", "dim"))
        terminal.paragraph(
            f"{count(messages, 'message')}, {pending:,} pending",
            (f"  {listed.scene}, {listed.scope}", "dim"),
            indent=2,
        )


def _print_record(record: "ConversationRecord") -> None:
    shown = record.conversation
    limit = f", at most {shown.token_limit:,} tokens" if shown.token_limit else ""
    terminal.heading(shown.id, f"{shown.scene}, {shown.scope}{limit}", first=True)
    for message in record.messages:
        when = f"  {message.at.astimezone():%Y-%m-%d %H:%M}" if message.at else ""
        terminal.say(
            "\n", (f"{message.number} ", "dim"), (message.speaker or message.role, "bold"), (when, "dim")
        )
        terminal.paragraph(_body(message), indent=2)
        for uri in record.memories.get(message.number, ()):
            terminal.say((f"  → {uri}", "green"))


def _print_matches(found: list["MessageMatch"]) -> None:
    if not found:
        terminal.say("No message in this scope has these words.")
    for place, match in enumerate(found):
        terminal.say(
            "\n" if place else "",
            (f"{match.conversation} #{match.number}", "bold"),
            (f"  {match.speaker or match.role}", "cyan"),
            (f"  {match.at.astimezone():%Y-%m-%d %H:%M}", "dim"),
        )
        terminal.paragraph(match.excerpt, indent=2)
        if match.outcome:
            terminal.paragraph((f"→ {match.outcome}", "dim"), indent=2)


def _body(message: "Message") -> str:
    if message.tool_call_id:
        return one_line(message.content, _TOOL_CHARS)
    calls = [f"calls {call.get('function', {}).get('name', 'a tool')}" for call in message.tool_calls]
    return "\n".join(filter(None, [message.content, *calls]))


def _print_deleted(deleted: "ConversationDeleted") -> None:
    terminal.say(f"Deleted {deleted.conversation} with {count(deleted.messages, 'message')}.")
    if deleted.memories_kept:
        listing = command("list", "--from-conversation", deleted.conversation)
        terminal.say(f"Kept {count(deleted.memories_kept, 'memory')}: {listing}")


def _print_extraction(done: "Extraction") -> None:
    if not done.read:
        if not done.error:
            terminal.say(
                f"Found 0 memories: {done.conversation} has no unread message. --again reads them all."
            )
        return
    how = f"in {count(done.llm_calls, 'LLM call')}" if done.llm_calls else "by rules"
    terminal.say(f"Found {count(len(done.memories), 'memory')} in {count(done.read, 'message')} {how}.")
    if done.stored:
        terminal.heading(f"{len(done.stored):,} {'would be stored' if done.dry_run else 'stored'}")
        _print_finds(done.stored, done.dry_run)
    if done.waiting:
        advice = "" if done.dry_run else "not recalled until: memora review accept ID, or --all"
        terminal.heading(
            f"{len(done.waiting):,} {'would be for review' if done.dry_run else 'for review'}", advice
        )
        _print_finds(done.waiting, done.dry_run)
    if known := dict.fromkeys(find.target.uri for find in done.known if find.target):
        terminal.say("")
        terminal.pairs([("Already known", "\n".join(known))])


def _print_finds(found: list["Find"], dry_run: bool) -> None:
    for find in found:
        terminal.say("")
        print_find(find, "" if dry_run else find.memory.uri or find.memory.id)
