"""`memora conversation`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.review import print_find
from memora_cli.cli.shared import answer, confirm, open_memora, show, text_or_stdin
from memora_cli.errors import InputError, ProviderError, SettingsError
from memora_cli.history.conversations import MessagesAdded
from memora_cli.learning import background
from memora_cli.learning.conversations import Learned
from memora_cli.models.llm import NOT_CONFIGURED
from memora_cli.store.finds import Extraction
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line

app = options.Commands()
conversation = app.group(
    "conversation",
    "Search past sessions, add others, and learn from them.",
    example="memora conversation learn",
)

Id = Annotated[str, Argument(help="The conversation's id.", metavar="ID")]
Text = Annotated[str | None, Argument(help="The message, or - to read it from standard input.")]

_TOOL_CHARS = 160
_LISTED_FINDS = 10


class NewMessage(options.Scope, total=False):
    """Who says a message, and the settings of its conversation."""

    role: Annotated[str, Option("--role", help="user, the default, or assistant.", metavar="ROLE")]
    speaker: Annotated[str, Option(help="The speaker's name, in a group.", metavar="NAME")]
    at: Annotated[str, Option(help="When it was said, if not now.", metavar="DATE")]
    scene: options.Scene
    token_limit: Annotated[int, Option(help="The most tokens for its compiled context.", metavar="N")]


class Reading(options.Scope, total=False):
    """How to read a file of messages, and into which conversation."""

    conversation: options.Conversation
    last_reply: Annotated[
        str, Option(help="The assistant's last message, if the file may lack it; - reads it.", metavar="TEXT")
    ]
    keep_tools: Annotated[bool, Option("--keep-tools", help="Keep OpenAI-style tool calls and results.")]
    skip_deleted: Annotated[bool, Option("--skip-deleted", help="Don't restore a deleted conversation.")]
    encoding: options.Encoding
    scene: options.Scene


@conversation.command()
def add(name: Id, message: NewMessage, text: Text = None) -> None:
    """Add a message to a conversation, which is created if it is new.

    Example: memora conversation add standup "We decided to ship on Tuesdays."
    """
    _print_added(answer(open_memora().conversations.add(name, text and text_or_stdin(text), **message)))


@conversation.command("import")
def import_(file: Annotated[str, Argument(help="The file, or - for standard input.")], how: Reading) -> None:
    """Add what is new in a file of messages, an agent's transcript or a chat export.

    Example: memora conversation import session.jsonl --conversation refunds
    """
    if how.get("last_reply") == "-":
        if file == "-":
            raise InputError("standard input can give the messages or the last reply, not both.")
        how["last_reply"] = text_or_stdin("-")
    _print_added(
        answer(open_memora().conversations.import_(sys.stdin.buffer if file == "-" else file, **how))
    )


@conversation.command("list")
def list_(scope: options.ScopeOrHere, scene: options.Scene = None, limit: options.Limit = 20) -> None:
    """List conversations, the latest first.

    Example: memora conversation list --scene group
    """
    found = answer(open_memora().conversations.list(**scope, scene=scene, limit=limit))
    for listed, messages, pending, at in found:
        terminal.say((listed.id, "bold"), (f"  {terminal.when(at)}", "dim"))
        size = f"{count(messages, 'message')}, {pending:,} pending"
        terminal.paragraph(size, (f"  {listed.scene}, {listed.scope}", "dim"), indent=2)
    if not found:
        terminal.say("No conversations. `memora conversation import FILE` reads one.")


@conversation.command("show")
def show_(name: Id, limit: options.Limit = 0) -> None:
    """Print a conversation's latest messages, and the memories that rest on each.

    Example: memora conversation show standup --limit 10
    """
    shown, messages, memories = answer(open_memora().conversations.show(name, limit=limit))
    most = f", at most {shown.token_limit:,} tokens" if shown.token_limit else ""
    terminal.heading(shown.id, f"{shown.scene}, {shown.scope}{most}", first=True)
    for message in messages:
        who, when = message.speaker or message.role, terminal.when(message.at)
        terminal.say((f"\n{message.number} ", "dim"), (who, "bold"), (f"  {when}", "dim"))
        text = one_line(message.content, _TOOL_CHARS) if message.tool_call_id else message.content
        calls = [f"calls {call.get('function', {}).get('name', 'a tool')}" for call in message.tool_calls]
        terminal.paragraph("\n".join(filter(None, [text, *calls])), indent=2)
        for uri in memories.get(message.number, ()):
            terminal.say((f"  → {uri}", "green"))


@conversation.command()
def search(
    query: Annotated[str, Argument(help="Some words of the message.")],
    scope: options.Scope,
    limit: options.Limit = 10,
) -> None:
    """Find past messages by their words, within your scope.

    Example: memora conversation search "index.lock during rebase"
    """
    found = answer(open_memora().conversations.search(text_or_stdin(query), **scope, limit=limit))
    for match in found:
        said = f"{match.speaker or match.role}  {terminal.when(match.at)}"
        terminal.heading(f"{match.conversation} #{match.number}", said, first=match is found[0])
        terminal.paragraph(match.excerpt, indent=2)
        if match.outcome:
            terminal.paragraph((f"→ {match.outcome}", "dim"), indent=2)
    if not found:
        terminal.say("No message in this scope has these words.")


@conversation.command()
def delete(name: Id, yes: options.Yes = False) -> None:
    """Delete a conversation for good. The memories that came from it stay.

    Example: memora conversation delete standup --yes
    """
    stored = open_memora().conversations
    messages = sum(last.number for last in stored.show(name, limit=1).messages)
    confirm(f"Delete {name} with its {count(messages, 'message')}?", yes=yes)
    deleted = answer(stored.delete(name))
    terminal.say(f"Deleted {deleted.conversation} with {count(deleted.messages, 'message')}.")
    if deleted.memories_kept:
        listing = command("list", "--from-conversation", deleted.conversation)
        terminal.say(f"Kept {count(deleted.memories_kept, 'memory')}: {listing}")


@conversation.command()
def extract(
    name: Id,
    dry_run: options.DryRun = False,
    again: Annotated[bool, Option("--again", help="Also the messages that were read before.")] = False,
) -> None:
    """Turn the messages that have not been read yet into memories.

    Example: memora conversation extract standup --dry-run
    """
    done = open_memora().conversations.extract(name, dry_run=dry_run, again=again)
    show(done, _print_extraction)
    if done.error:
        pending = count(done.pending, "message")
        raise ProviderError(f"{done.error} Still pending: {pending}. Extract again later.")


@conversation.command()
def update() -> None:
    """Read this project's new sessions and commits. After `init`, hooks do so in the background.

    Example: memora conversation update
    """
    memora = open_memora()
    done = memora.conversations.update()
    background.start_if_due(memora.workspace)
    if not answer(done).followed:
        terminal.paragraph(
            "No history is followed here. `memora init` starts that; `memora status` has more."
        )
        return
    read = f"{count(done.messages, 'new message')} in {count(done.sessions, 'session')}"
    indexed = f"{count(done.session_episodes, 'episode')} of sessions and {done.commit_episodes:,} of commits"
    expired = f" {count(done.expired, 'old episode')} expired." if done.expired else ""
    terminal.paragraph(f"Read {read}, and indexed {indexed}.{expired}")


@conversation.command()
def learn(
    files: Annotated[
        list[Path] | None,
        Argument(help="Transcripts or their folders. By default, this project's.", metavar="PATH..."),
    ] = None,
    llm: options.Llm = None,
    budget: Annotated[int | None, Option(help="The most tokens to send to the LLM.", metavar="N")] = None,
    dry_run: options.DryRun = False,
    yes: options.Yes = False,
    in_background: Annotated[bool, Option("--in-background", hidden=True)] = False,
) -> None:
    """Learn from this project's past sessions with coding agents.

    With --llm none, rules do the reading, even if an LLM is configured.

    Example: memora conversation learn --llm claude-code
    """
    paths, memora = files or [], open_memora(llm=None if llm == "none" else llm)
    if in_background:
        background.run(memora.workspace)
        return
    use_llm = llm != "none" and memora.workspace.settings.llm.configured
    if llm not in (None, "none") and not use_llm:
        raise SettingsError(NOT_CONFIGURED)
    if dry_run:
        plan = memora.conversations.plan_learning(*paths, budget=budget)
        plan = answer(plan if use_llm else plan._replace(recipient=None))
        would = "Would" if use_llm else "Without an LLM nothing is sent. With --llm NAME this would"
        nothing = "Nothing to send: no session here has an unread message."
        terminal.paragraph(f"{would} send {plan}" if plan.stretches or plan.left else nothing)
        return
    if use_llm and (plan := memora.conversations.plan_learning(*paths, budget=budget)).stretches:
        terminal.notice(f"This sends {plan}")
        confirm("Send them?", yes=yes)
    done = memora.conversations.learn(*paths, budget=budget, use_llm=use_llm)
    show(done, lambda _: _print_learned(done, use_llm))
    if done.error:
        raise ProviderError(f"{done.error} What was found so far is kept. Run this again to go on.")


def _print_learned(done: Learned, used_llm: bool) -> None:
    if not done.sessions:
        terminal.paragraph("Found no past session of this project.")
        return
    terminal.paragraph(str(done))
    if done.finds:
        terminal.say()
        rows = []
        for find in done.finds[:_LISTED_FINDS]:
            state = "waits" if find.doubt else "active"
            rows.append(((find.memory.id, "bold"), state, one_line(find.memory.content, 120)))
        terminal.table(["", "", ""], rows)
        rest = f"{len(done.finds) - len(rows):,} more. " if len(done.finds) > len(rows) else ""
        terminal.say(f"\n{rest}To keep, edit or reject them: memora review")
    if done.left and not done.error:
        terminal.paragraph(f"The budget left {count(done.left, 'older message')}. Run this again to go on.")
    if not used_llm:
        terminal.paragraph(("A model finds far more: add --llm claude-code, codex or gemini.", "dim"))


def _print_added(added: MessagesAdded) -> None:
    many = len(added.conversations)
    where = count(many, "conversation") if many > 1 else added.conversation
    skipped = "other entry skipped" if added.skipped == 1 else "other entries skipped"
    others = terminal.counts({"already there": added.known, skipped: added.skipped})
    terminal.say(f"Added {count(added.added, 'message')} to {where}", f" ({others})." if others else ".")
    if added.extraction:
        _print_extraction(added.extraction)


def _print_extraction(done: Extraction) -> None:
    if done.read:
        how = f"in {count(done.llm_calls, 'LLM call')}" if done.llm_calls else "by rules"
        terminal.say(f"Found {count(len(done.memories), 'memory')} in {count(done.read, 'message')} {how}.")
    elif not done.error:
        terminal.say(f"Found 0 memories: {done.conversation} has no unread message. --again reads them all.")
    would_be = "would be " if done.dry_run else ""
    waits = "" if done.dry_run else "not recalled until: memora review accept ID, or --all"
    for finds, fate, remark in ((done.stored, "stored", ""), (done.waiting, "for review", waits)):
        if finds:
            terminal.heading(f"{len(finds):,} {would_be}{fate}", remark)
        for find in finds:
            terminal.say()
            print_find(find, "" if done.dry_run else find.memory.uri or find.memory.id)
    if known := dict.fromkeys(find.target.uri for find in done.known if find.target):
        terminal.say()
        terminal.pairs([("Already known", "\n".join(known))])
