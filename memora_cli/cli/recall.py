"""`memora recall` and `trace`."""

from collections.abc import Sequence
from typing import Annotated, Literal

from typer import Argument, Option

from memora_cli.cli import options
from memora_cli.cli.render import terminal
from memora_cli.cli.shared import answer, open_memora, text_or_stdin, wants_json
from memora_cli.diagnosis.reasons import out_of_order, why_nothing
from memora_cli.errors import CheckFailed, InputError, ModelError
from memora_cli.facade import Memora
from memora_cli.memory import Collection
from memora_cli.recall.block import pointer
from memora_cli.recall.result import Candidate, Recall
from memora_cli.settings.schema import Settings
from memora_cli.text.safe import dump_json, one_line

app = options.Commands()

_STALE_SOURCES = (
    "A source has changed or gone since it was read. `memora sync` brings its memories up to date."
)

Prompt = Annotated[str | None, Argument(help="The prompt, or - to read it from standard input.")]
RequireModel = Annotated[bool, Option("--require-model", help="Exit 3 if the embedding model fails.")]


class Caller(options.Scope, total=False):
    """Who recalls, from which memories, and with what room."""

    from_conversation: Annotated[str, Option(help="Only memories from this conversation.", metavar="ID")]
    types: options.Types
    as_of: options.AsOf
    session: Annotated[str, Option(help="The caller's session, for its recent turns.", metavar="ID")]
    tools: options.Tools
    headroom: options.Headroom


OutputFormat = Literal["table", "block", "pointers"]
Stage = Literal[
    "query", "exact", "glossary", "semantic", "lexical", "expanded", "merged", "shown", "episodes"
]


@app.command()
def recall(
    action: options.Action,
    caller: Caller,
    prompt: Prompt = None,
    format: Annotated[
        OutputFormat | None, Option(help="A table (the default), the text for a model, or only pointers.")
    ] = None,
    batch: Annotated[str | None, Option(help='Answer each {"prompt": …} line.', metavar="FILE")] = None,
    channel: options.Channel = "cli",
    no_log: Annotated[bool, Option("--no-log", help="Leave it out of the log and analytics.")] = False,
    expect: Annotated[
        list[str] | None, Option(help="Exit 1 unless this memory shows.", metavar="URI")
    ] = None,
    fail_empty: Annotated[bool, Option("--fail-empty", help="Exit 1 if nothing shows.")] = False,
    require_model: RequireModel = False,
) -> None:
    """Show what an agent would be given for a prompt.

    That is a few memories and episodes, or nothing. For a tool call, use --file, --command or --error.

    Example: memora recall "how do we retry refund callbacks?"
    """
    _require_one_query(prompt, action, batch, '--batch FILE, as in: memora recall "how do we deploy?"')
    if batch is not None:
        from memora_cli.sync.formats.json_records import read_prompt_records

        prompts = [record["prompt"] for _, record in read_prompt_records(batch, terminal.notice)]
    else:
        prompts = [text_or_stdin(prompt or "")]
    failures = []
    memora = open_memora(channel)
    settings = memora.workspace.settings
    if memora.sources.may_be_behind():
        terminal.notice(_STALE_SOURCES)
    for text in prompts:
        result = memora.recall(text, **action, **caller, log=not no_log)
        _check(memora, result, must_be_whole=bool(require_model or expect or fail_empty))
        if wants_json() or (batch is not None and format is None):
            print(dump_json(result), flush=True)
        else:
            _print_answer(result, format or "table", settings, in_batch=batch is not None)
        failures += _failures(result, expect or (), fail_empty)
    if failures:
        raise CheckFailed("\n".join(failures))


@app.command()
def trace(
    action: options.Action,
    caller: Caller,
    prompt: Prompt = None,
    k: Annotated[int | None, Argument(min=1, max=100, help="How many candidates to choose from.")] = None,
    stage: Annotated[Stage | None, Option(case_sensitive=False, help="Only this stage, in full.")] = None,
    query_id: Annotated[
        str | None, Option(help="Replay a logged recall: its id, the start of it, or last.", metavar="ID")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Add the raw figures.")] = False,
    as_agent: options.AsAgent = None,
    require_model: RequireModel = False,
) -> None:
    """See how a recall got its result, stage by stage.

    It is not logged.

    Example: memora trace "退款回调怎么重试" 8
    """
    from memora_cli.cli.render.trace import print_trace

    _require_one_query(prompt, action, query_id, "--query-id ID, as in: memora trace --query-id last")
    memora = open_memora()
    if query_id is not None:
        result = memora.replay(query_id)
    else:
        loaded = options.loaded_by(memora, as_agent, action)
        result = memora.trace(text_or_stdin(prompt or ""), top_k=k, loaded=loaded, **action, **caller)
    _check(memora, result, must_be_whole=require_model)
    print_trace(answer(result), memora.workspace.settings, stage, k, verbose=verbose)


def _require_one_query(prompt: str | None, action: options.Action, other: str | None, usage: str) -> None:
    if (prompt is None and not any(action.values())) == (other is None):
        raise InputError(f"give either a prompt, an action (--file, --command or --error) or {usage}")


def _check(memora: Memora, result: Recall, *, must_be_whole: bool) -> None:
    """Print a recall's notices or, for a check that must not judge a partial recall, raise with them."""
    if must_be_whole and result.outcome != "complete":
        raise ModelError(f"this needs the whole pipeline, and it did not run. {' '.join(result.notices)}")
    for notice in result.notices:
        memora.workspace.notify(notice)


def _print_answer(result: Recall, format: OutputFormat, settings: Settings, *, in_batch: bool) -> None:
    """Print one answer. In a batch each ends with an empty line, so that silent ones can be counted."""
    if in_batch and format == "table":
        terminal.say((one_line(result.prompt, 76), "bold cyan"))
    if format == "block":
        print(result.block, end="\n" if result.block else "")
    elif format == "pointers":
        print("".join(f"{pointer(memory)}\n" for memory in (*result.shown, *result.episodes)), end="")
    elif result.shown or result.episodes:
        _print_given("Memory", result.shown)
        _print_given("Episode: what was said, not a rule", result.episodes)
        if remark := out_of_order(result, settings):
            terminal.paragraph((remark, "dim"))
        terminal.say((f"{result.preset} · {result.elapsed_ms:.0f} ms · query {result.query_id}", "dim"))
    else:
        terminal.paragraph((why_nothing(result), "dim"))
    if in_batch:
        print(flush=True)


def _print_given(heading: str, candidates: Sequence[Candidate]) -> None:
    if candidates:
        terminal.say((f"Score  {heading}", "bold"))
    for candidate in candidates:
        source = candidate.source
        date = f"  {terminal.when(source.event_at)}" if source.collection is Collection.EPISODES else ""
        terminal.say((f"{candidate.score:5.2f}", "green"), "  ", (candidate.uri, "bold"), (date, "dim"))
        terminal.paragraph(candidate.text, indent=7)


def _failures(result: Recall, expect: Sequence[str], fail_empty: bool) -> list[str]:
    query = one_line(result.prompt or str(result.action or ""), 60)
    asked = f'"{query}"'
    failures = [f"nothing shows for {asked}."] if fail_empty and not result.block else []
    found = (*result.candidates, *result.episode_candidates)
    for name in expect:
        named = [candidate for candidate in found if name in (candidate.id, candidate.uri)]
        if not any(candidate.status == "shown" for candidate in named):
            cause = named[0].detail if named else "no stage found it"
            failures.append(f"{name} does not show for {asked}: {cause}. `memora why` proposes a fix.")
    return failures
