"""`memora init`: what it finds, what it asks, and what came of it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from memora_cli.agents import setup, undo
from memora_cli.agents.gains import LoadedFile, Proof
from memora_cli.agents.setup import FoundAgent, Setup, Survey
from memora_cli.cli import options
from memora_cli.cli.enrich import what_goes
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, ask, confirm, open_memora, show, wants_json
from memora_cli.errors import InputError, ModelError
from memora_cli.facade import Memora
from memora_cli.learning import background
from memora_cli.sync.trees import TEAM_FOLDER
from memora_cli.text.commands import command
from memora_cli.text.safe import count, one_line, some

app = options.Commands()

_NO_LLM = {
    "llm.provider": "openai",
    "llm.base_url": "",
    "llm.generate_views": False,
    "llm.enrich_in_background": False,
}
"""Whatever the user's settings say, no model is called before they agree to that."""

_SAMPLE_CHARS = 220
_PLANNED = {
    "connected": "to connect",
    "upgraded": "to upgrade",
    "unchanged": "connected",
    "skipped": "skipped",
}
_LABELS = {"prompt": "You said", "file": "An edit of", "command": "The command"}


@app.command()
def init(
    llm: options.Llm = None,
    keep_learning: Annotated[
        bool | None, Option(help="Let the model read each finished session here, in the background.")
    ] = None,
    here: Annotated[bool, Option("--here", help="Connect agents for this repository only.")] = False,
    connect: Annotated[bool, Option(help="Install the hooks and the MCP server in each agent.")] = True,
    dry_run: options.DryRun = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask. It agrees to no use of a model.")] = False,
    run: Annotated[
        str | None,
        Option("--undo", help="Take back what one run stored: the one so named, or `last`.", metavar="RUN"),
    ] = None,
) -> None:
    """Set up this repository, and connect your agents.

    It reads the rule files, past sessions and commit messages, and shows what an agent would be told.
    With --llm, a model writes cues for the rules and learns from the sessions.

    Example: memora init
    """
    if run is not None:
        if llm or here or dry_run or keep_learning is not None:
            raise InputError("--undo takes none of --llm, --keep-learning, --here and --dry-run.")
        _print_undone(answer(undo.undo(open_memora(undo.CHANNEL, settings=_NO_LLM), run)))
        return
    provider = setup.llm_to_offer(open_memora(llm=llm), llm)
    memora = open_memora(undo.CHANNEL, settings=_NO_LLM)
    found = setup.survey(memora, here=here, connects=connect)
    if keep_learning:
        setup.check_learning(found, provider)
    done = Setup(found, dry_run=dry_run)
    if not wants_json():
        _print_survey(found)
    if dry_run:
        show(done, lambda _: terminal.say("\nA dry run. Nothing was changed."))
        return
    confirm("Set this up?", yes=yes, default=True)
    before = setup.bring_in(memora, done)
    with_llm = open_memora(undo.CHANNEL, llm=provider)
    if provider and (llm or not yes):
        _use_model(with_llm, done, yes=yes)
    _settle_learning(with_llm, done, keep_learning, may_ask=bool(provider) and not yes)
    setup.finish(memora, done, before, provider)
    show(done, _print_result)
    if done.llm_error:
        raise ModelError(f"{done.llm_error} All else is set up, and `memora init` goes on from here.")


def _use_model(memora: Memora, done: Setup, *, yes: bool) -> None:
    """Offer each use of the model with what it would send. A failure leaves the finished work in place."""

    def agrees(offer: str, sent: str) -> bool:
        terminal.aside(f"{offer}\nThat sends {sent}")
        return yes or ask("Send it?")

    try:
        cues = memora.enrichment.plan(visible=True)
        offer = "A model can write when each rule is needed, which makes recall far better."
        if cues.memories and agrees(offer, what_goes(cues)):
            done.enriched = memora.enrichment.run(visible=True)
        lessons = memora.conversations.plan_learning() if done.found.sessions else None
        offer = "A model can find your corrections and decisions in past sessions."
        if lessons and lessons.stretches and agrees(offer, str(lessons)):
            done.learned = memora.conversations.learn()
            done.llm_error = done.learned.error
    except ModelError as error:
        done.llm_error = str(error)


def _settle_learning(memora: Memora, done: Setup, agreed: bool | None, *, may_ask: bool) -> None:
    """Keep whether to go on learning: as the flag says, or as the user answers, who is asked only once."""
    workspace, project = memora.workspace, done.found.project
    if not project or (agreed is None and (not may_ask or background.has_answer(workspace))):
        return
    if agreed is not False:
        offer = "A model can go on learning in the background, so that you needn't say things twice."
        terminal.aside(f"{offer}\nThat sends {background.offer(workspace)}")
    if agreed is None:
        agreed = ask("Go on learning?")
    has_sent_past = done.learned is not None and not memora.enrichment.plan(visible=True).memories
    background.save_answer(workspace, project, agreed=agreed, includes_past=has_sent_past)


def _print_survey(found: Survey) -> None:
    """Print what there is, and what will be done with it."""
    root = found.root
    terminal.heading("Found", f"in {_short(root, None)}" if root else "", first=True)
    team = f"{count(found.team_files, 'file')} to read" if found.team_files else "no shared memories yet"
    if found.team_files is None:
        team = "to be made, for what you share"
    sessions = ", ".join(f"{number:,} of {agent}" for agent, number in found.sessions.items())
    history = "sessions and commit messages, to be recalled from, and followed in the background"
    if found.reads_history:
        sessions = sessions and f"{sessions}, to be copied into your store"
    else:
        history = "left alone, because of history.enabled or `memora project off`"
    terminal.pairs(
        [
            ("Project", found.project or "none, since this folder is in no git repository"),
            ("Rule files", _files(found.rule_files, root) or ("none" if root else None)),
            ("Decisions", _records(found.decision_records, root)),
            ("Lessons, notes", _records(found.note_files, root, "file")),
            ("Team folder", f"{TEAM_FOLDER}/: {team}" if root else None),
            ("Your own rules", _files(found.personal_files, root)),
            ("Agents' notes", _records(found.agent_notes, root, "note")),
            ("Past sessions", sessions),
            ("History", history if root else None),
            ("Agents", "\n".join(_agent(agent, root) for agent in found.agents) or "none to connect"),
            ("Model", "the embedder, to be downloaded once" if found.fetches_model else None),
        ]
    )


def _print_result(done: Setup) -> None:
    """Print what was done, the proof, and what to do next."""
    terminal.heading("Done" if done.changed else "Nothing to change")
    for line in _deeds(done):
        terminal.paragraph(line, indent=2)
    _print_added(done)
    if done.proof and done.proof.tried:
        _print_proof(done.proof)
    if done.loaded:
        _print_loaded(done.loaded, done.found.root)
    _print_steps("Not imported", list(_import_steps(done.found)))
    _print_steps("Next", list(_next_steps(done)))
    _print_steps("To undo it", list(_undo_steps(done)))


def _deeds(done: Setup) -> Iterator[str]:
    words = {"created": "new", "updated": "updated", "archived": "archived"}
    counts = [f"{done.imported[name]:,} {word}" for name, word in words.items() if done.imported.get(name)]
    if counts:
        yield f"Memories from files: {', '.join(counts)}. They follow their files from now on."
    else:
        yield f"Recall sees {count(done.memories, 'memory')} here, and no file has a new one."
    for agent in done.agents:
        if agent.outcome != "unchanged":
            yield " ".join([f"{agent.outcome.title()} {agent.title}.", *agent.to_do])
    if done.history:
        rest = "Older and new ones" if done.history.is_partial else "New ones"
        yield f"Past sessions and commits are recalled from now on. {rest} are read in the background."
    if done.enriched:
        examples, memories = count(done.enriched.examples, "example"), count(done.enriched.memories, "memory")
        yield f"Wrote {examples} for {memories}."
    if done.learned and (done.learned.messages or done.learned.finds or done.learned.llm_calls):
        yield str(done.learned)
    if done.learning:
        yield f"Learning goes on in the background: {done.learning}."


def _print_added(done: Setup) -> None:
    terminal.heading("What memora adds", "to what an agent loads by itself")
    if done.episodes:
        terminal.paragraph(f"{count(done.episodes, 'episode')} of past sessions and commits.", indent=2)
        if not done.memories:
            return
    total = count(done.memories, "memory")
    if not (done.memories and done.added):
        said = f"Up to {total}. No agent was found to compare with." if done.memories else "Nothing yet."
        terminal.paragraph(said, indent=2)
        return
    for agent, memories, sources in done.added:
        said = f"{memories:,} of {total}{', from ' if sources else ''}{_files(sources, done.found.root)}."
        if not memories:
            said = f"nothing yet. It already loads all that memora has here, {total}."
        terminal.paragraph((f"{agent}: ", "bold"), said, indent=2)


def _print_proof(proof: Proof) -> None:
    what = "prompts and actions" if proof.source == "sessions" else "commit subjects and files"
    terminal.heading("What it would have said", f"to {proof.answered} of your last {proof.tried} {what}")
    for sample in proof.samples:
        label = "The commit" if (sample.kind, proof.source) == ("prompt", "commits") else _LABELS[sample.kind]
        terminal.paragraph((f"{label} ", "dim"), (one_line(sample.text, 120), "bold"), indent=2)
        terminal.paragraph(one_line(sample.shown[0]["text"], _SAMPLE_CHARS), indent=4)
        terminal.say((f"    {sample.shown[0]['uri']}", "cyan"))
    if not proof.samples:
        terminal.paragraph("None of them called for a memory, and then memora says nothing.", indent=2)


def _print_loaded(loaded: Sequence[LoadedFile], root: Path | None) -> None:
    terminal.heading("Already loaded whole", "so memora doesn't repeat them")
    for file in loaded:
        size = f" by {', '.join(file.agents)}: about {file.tokens:,} tokens a session."
        terminal.paragraph((_short(file.path, root), "bold"), size, indent=2)
        if file.movable:
            titles = some([one_line(title, 40) for title in file.movable])
            terminal.paragraph(f"About {sum(file.movable.values()):,} could move out: {titles}.", indent=4)
    if any(file.movable for file in loaded):
        advice = (
            "Those sections name files or commands. Move them to a file that no agent loads, such as "
            "docs/rules.md, and `memora import` it: they then arrive only when they are needed."
        )
        terminal.paragraph(advice, indent=2)


def _import_steps(found: Survey) -> Iterator[tuple[str, str]]:
    """Yield the command for each link and document that was passed over, as it would be typed here."""
    for link in found.outside_links:
        yield command("import", os.path.relpath(link)), "a link that leads outside the repository"
    for file in found.likely_files:
        yield command("import", os.path.relpath(file)), "may hold rules or lessons"


def _next_steps(done: Setup) -> Iterator[tuple[str, str]]:
    llm = ("--llm", done.provider) if done.provider else ()
    if not done.memories:
        yield 'memora add "TEXT"' + (" --here" if done.found.root else ""), "store a first rule"
    if done.lacking_cues:
        yield command("enrich", *llm), f"have a model write cues for {count(done.lacking_cues, 'memory')}"
    if done.waiting:
        yield "memora review", f"go through {count(done.waiting, 'find')}"
    if done.found.sessions and done.provider and not (done.learned and done.learned.llm_calls):
        yield command("conversation", "learn", *llm), "have a model read past sessions"
    if done.found.project and done.provider and not done.learning:
        yield "memora init --keep-learning", "have a model learn from each new session"
    if not done.agents:
        yield "memora agent connect NAME", "connect an agent"
    yield 'memora trace "PROMPT"', "see what shows, and why"


def _print_undone(undone: undo.Undone) -> None:
    erased = f"{count(undone.memories, 'memory')} and {count(undone.conversations, 'conversation')}"
    terminal.paragraph(f"Erased {erased}, and stopped following {count(undone.sources, 'source')}.")
    if undone.stopped_history:
        terminal.paragraph("Erased the episodes too. No new session or commit is read here.")
    if undone.kept:
        terminal.paragraph(f"Kept what has been changed since: {some(undone.kept)}")
    terminal.say(f"The store was backed up first, to {undone.backup}")


def _undo_steps(done: Setup) -> Iterator[tuple[str, str]]:
    for agent in done.agents:
        if agent.outcome == "connected":
            yield command("agent", "disconnect", agent.name) + (" --here" if agent.here else ""), ""
    if done.undo:
        yield command("init", "--undo", done.undo), "erases what this run stored"
    if done.learning:
        yield "memora init --no-keep-learning", "only stops the learning"
    if done.found.root:
        yield "memora project off", "only silences the hooks here"


def _print_steps(title: str, steps: Sequence[tuple[str, str]]) -> None:
    """Print commands unbroken, each with its remark as a shell comment."""
    if steps:
        terminal.heading(title)
    width = max((len(line) for line, remark in steps if remark), default=0)
    for line, remark in steps:
        fits = len(remark) + width + 6 <= terminal.console().width
        gap = " " * (width - len(line) + 2) if fits else "  " if len(line) < 40 else "\n    "
        terminal.say(f"  {line}", (f"{gap}# {remark}" if remark else "", "dim"))


def _agent(agent: FoundAgent, root: Path | None) -> str:
    level = "for this repository" if agent.here else "for every project"
    detail = f" {level}, in {_files(agent.files, root)}" if agent.files else ""
    return f"{agent.title}: {_PLANNED[agent.outcome]}{detail}"


def _records(files: Sequence[Path], root: Path | None, noun: str = "record") -> str:
    parents = sorted({file.parent for file in files})
    folders = [folder for folder in parents if not set(folder.parents) & {*parents}]
    return f"{count(len(files), noun)} in {_files(folders, root)}" if files else ""


def _files(files: Sequence[Path], root: Path | None) -> str:
    return some([_short(file, root) for file in files])


def _short(path: Path, root: Path | None) -> str:
    """Spell a path from the repository or the home folder where it lies in one."""
    if root and path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    if path.is_relative_to(Path.home()):
        return f"~/{path.relative_to(Path.home()).as_posix()}"
    return str(path)
