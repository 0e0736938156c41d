"""The tools that the MCP server offers. Their docstrings and descriptions are written for a model."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from memora_cli.agents import hosts, loaded, repairs
from memora_cli.agents.event import PROJECT_VARIABLES
from memora_cli.errors import InputError
from memora_cli.facade import Memora
from memora_cli.fields import clean_fields
from memora_cli.memories import writer
from memora_cli.memories.selection import resolve
from memora_cli.memory import Collection, Memory, Status
from memora_cli.repository import repository_root
from memora_cli.text.passages import split
from memora_cli.text.safe import dump_json, one_line, plain

Uri = Annotated[str, Field(description="The memory's URI or id.")]
Uris = Annotated[
    Sequence[str],
    BeforeValidator(lambda given: re.findall(r"[^\s,;，；、]+", given) if isinstance(given, str) else given),
]
Folder = Annotated[
    str | None,
    Field(description="The repository meant. Needed only if the server was started outside one."),
]
Kind = Annotated[
    Literal["FACT", "DECISION", "PREFERENCE", "TASK_PROGRESS", "REFERENCE"],
    BeforeValidator(lambda name: str(name).upper()),  # a block spells them in lower case
]
Trigger = Annotated[str | None, Field(description='When it is needed, such as "before a release".')]
Terms = Annotated[
    list[str] | None,
    Field(description="The few words and names that the user would type for it, in each language they use."),
]
Examples = Annotated[
    list[str | dict[str, str]] | None,
    Field(
        description="About eight requests during which it will be needed, worded as this user would type "
        "them and mostly not in the memory's own words: tasks that run into it, not only questions about it. "
        "If the user writes both Chinese and English, give some in each. For one rule of a long memory: "
        '{"text": the request, "for": words of that rule}.'
    ),
]
Globs = Annotated[
    list[str] | None,
    Field(description='Files that it governs, as globs from the repository\'s top, such as "db/**/*.sql".'),
]
Commands = Annotated[
    list[str] | None, Field(description='Starts of the shell commands that it governs, such as "git commit".')
]
Priority = Annotated[
    int | None,
    Field(ge=0, description="0: given in every session. 1: a key constraint. 2: ordinary. 3: background."),
]

_SNIPPET_CHARS = 300
_PAGE_CHARS = 8000
"""Even in Chinese this stays below the size at which clients cut a result off."""
_NO_PROJECT = "There is no project: the server was started outside a git repository"
_NAME_ONE = "Give `folder` to name a repository."


@dataclass(frozen=True)
class Tools:
    channel: str
    db: Path | None
    config: Path | None
    settings: Mapping[str, str]

    def recall_long_term_memory(
        self,
        query: Annotated[str, Field(description="What you need to know, as a question or a phrase.")] = "",
        file: Annotated[str | None, Field(description="A file that you are about to change.")] = None,
        command: Annotated[str | None, Field(description="A command that you ran or will run.")] = None,
        error: Annotated[str | None, Field(description="What a failed command printed.")] = None,
        folder: Folder = None,
    ) -> str:
        """Get the few saved notes that help with a question, a file, a command or an error: rules, earlier
        decisions, the user's preferences, project facts, and what past sessions and commits said. Use it
        when the user refers to the past, or before deciding something that may be settled already. It gives
        nothing rather than a poor match."""
        if not (query.strip() or file or command or error):
            raise InputError("there is nothing to recall for. Give a query, a file, a command or an error.")
        with self._open(folder) as memora:
            host = hosts.AGENTS.get(self.channel, hosts.Host)(os.environ, memora.workspace.folder)
            texts = loaded.without_session(memora.workspace, host)
            result = memora.recall(query, file=file, command=command, error=error, loaded=texts, asked=True)
            memora.notices += result.notices
            withheld = [candidate for candidate in result.candidates if candidate.reason == "loaded"]
            if result.block:
                return _answer(memora, result.block)
            if withheld:
                best = withheld[0]
                return _answer(memora, f"Nothing new. The best match is {best.uri}: {best.detail}.")
            if not memora.workspace.scope().project:
                memora.notices.append(f"{_NO_PROJECT}, so only global memories were tried. {_NAME_ONE}")
            return _answer(memora, "No saved note is a good match. `search` also lists weaker ones.")

    def search(
        self,
        query: Annotated[str, Field(description="Words, or a description.")],
        limit: Annotated[int, Field(ge=1, le=30)] = 10,
        conversations: Annotated[
            bool, Field(description="Search the messages of past sessions by their words, not the memories.")
        ] = False,
        folder: Folder = None,
    ) -> str:
        """List the memories nearest to a query, best first, weak matches and archived ones included.
        Use it to find a memory's URI, or to check for one before remembering. `get` gives the whole text.
        With `conversations` it answers "how did we do this before?" from what was said in past sessions."""
        with self._open(folder) as memora:
            if conversations:
                matches = memora.conversations.search(query, limit=limit)
                return _answer(memora, [_given(**plain(match)) for match in matches])
            found = memora.memories.search(query, limit=limit)
            briefs = [_brief(memory) | {"content": _snippet(memora, memory)} for memory in found]
            return _answer(memora, briefs)

    def get(
        self,
        uri: Uri,
        query_id: Annotated[
            str | None,
            Field(description="The query_id of the <memora> block that showed it, to record its use."),
        ] = None,
        offset: Annotated[
            int, Field(ge=0, description="For a long memory: the next_offset of the last call.")
        ] = 0,
        folder: Folder = None,
    ) -> str:
        """Open one memory, with its whole text and its fields. A session:// or commit:// URI opens the whole
        exchange or commit message that a recall quoted: what was said then, and not a rule."""
        with self._open(folder) as memora:
            memory, end = memora.get(uri, query_id=query_id), offset + _PAGE_CHARS
            page = replace(memory, content=memory.content[offset:end], examples=()).to_json()
            if memory.collection is Collection.EPISODES:
                page = {name: page[name] for name in ("id", "uri", "content", "event_at", "conversation")}
            page["retired_passages"] = _retired(memora, memory)
            page["next_offset"] = end if end < len(memory.content) else None
            return _answer(memora, {name: value for name, value in page.items() if value not in (None, [])})

    def remember(
        self,
        content: Annotated[
            str,
            Field(description="One point that is clear on its own, with its reason and absolute dates."),
        ],
        type: Kind = "FACT",
        title: str | None = None,
        trigger: Trigger = None,
        terms: Terms = None,
        priority: Priority = None,
        uri: Annotated[
            str | None, Field(description="Such as project://payments/refund_retries. Made up if absent.")
        ] = None,
        scope: Annotated[
            Literal["project", "global"],
            BeforeValidator(lambda name: str(name).lower()),
            Field(description="project: recalled only in the current project. global: true everywhere."),
        ] = "project",
        examples: Examples = None,
        paths: Globs = None,
        commands: Commands = None,
        shared: Annotated[
            bool,
            Field(
                description="Also write it into the repository's .memora/ folder, for the whole team. Only "
                "when the user wants that, and never for anything personal."
            ),
        ] = False,
        folder: Folder = None,
    ) -> str:
        """Save something that later sessions should know: a decision, a preference, a lasting fact, or where
        unfinished work stands. Not for what the code already says, and never for credentials.
        Always give `examples`, in each language that the user writes, and `paths` or `commands` where it
        governs some: they bring it back at the right moment. To change what a memory says, use `update`."""
        fields = _given(type=type, title=title, trigger=trigger, terms=terms, priority=priority, uri=uri)
        fields |= _given(examples=examples, paths=paths, commands=commands)
        with self._open(folder) as memora:
            project = memora.workspace.scope().project if scope == "project" else None
            if shared and not project:
                raise InputError(f"only a project's memory can be shared, so nothing was done. {_NAME_ONE}")
            # Saying a known text again adds to that memory's cues, and makes it active.
            known = _known(memora, content, uri, project)
            _keep_guard(
                known, paths, commands, moves_status=bool(known and known.status is not Status.ACTIVE)
            )
            added = memora.memories.remember(content, project=project, shared=shared, **fields)
            if scope == "project" and not project:
                memora.notices.append(
                    f"{_NO_PROJECT}, so this is stored for all projects. If it holds for only one, archive "
                    "it and remember it again with that repository as `folder`."
                )
            if added.similar:
                text = one_line(added.passage or added.similar.content, _SNIPPET_CHARS)
                what = "this `passage` of it" if added.passage else "it"
                memora.notices.append(f"{added.similar.uri} is similar. If outdated, archive {what}: {text}")
            file = memora.sources.shared_file(added.memory.id)
            return _answer(memora, _brief(added.memory) | _given(outcome=added.outcome, file=file))

    def update(
        self,
        uri: Uri,
        content: Annotated[str | None, Field(description="The whole new text.")] = None,
        type: Kind | None = None,
        title: str | None = None,
        trigger: Trigger = None,
        terms: Terms = None,
        priority: Priority = None,
        examples: Examples = None,
        paths: Globs = None,
        commands: Commands = None,
        folder: Folder = None,
    ) -> str:
        """Correct a memory. The fields given replace the old ones, and the others stay; `examples` are added
        to those that it has. The earlier version is kept, and the user can roll back to it."""
        fields = _given(content=content, type=type, title=title, trigger=trigger, terms=terms)
        fields |= _given(priority=priority, add_examples=examples, paths=paths, commands=commands)
        if not fields:
            raise InputError("nothing to change. Give content or another field.")
        with self._open(folder) as memora:
            _keep_guard(resolve(memora.workspace, uri), paths, commands)
            return _answer(memora, _brief(memora.memories.update(uri, **fields)))

    def archive(
        self,
        uri: Uri,
        passage: Annotated[
            str | None, Field(description="Words of one rule in it, to retire that rule and keep the rest.")
        ] = None,
        folder: Folder = None,
    ) -> str:
        """Retire a memory that is no longer true or needed. It is not recalled again, but `search` finds it
        and the user can bring it back. Nothing is deleted."""
        with self._open(folder) as memora:
            memory = resolve(memora.workspace, uri)
            _keep_guard(memory, moves_status=True)
            if memory.status is Status.ACTIVE:  # to archive a suppressed one would bring it back to light
                memory = memora.memories.set_status(memory.id, Status.ARCHIVED, passage=passage or None)
            return _answer(memora, _brief(memory) | _given(retired_passages=_retired(memora, memory) or None))

    def feedback(
        self,
        query_id: Annotated[str, Field(description="The query_id of the <memora> block.")],
        helped: Annotated[Uris, Field(description="URIs of the memories that helped.")] = (),
        wrong: Annotated[Uris, Field(description="URIs of those that were beside the point.")] = (),
        missed: Annotated[Uris, Field(description="URIs of those that the block should have held.")] = (),
        folder: Folder = None,
    ) -> str:
        """Say what a recall got right or wrong, so that like requests get better notes from now on.
        For a note that is untrue rather than out of place, use `update` or `archive`."""
        with self._open(folder) as memora:
            asker = memora.workspace.scope()
            given = memora.feedback.give(query_id, helped=helped, wrong=wrong, missed=missed, asker=asker)
            return _answer(memora, [{"uri": judged.uri, "verdict": judged.verdict} for judged in given])

    def status(self, folder: Folder = None) -> str:
        """Show the current project, how many memories it sees, and anything that is wrong."""
        with self._open(folder, syncs=False) as memora:
            health = memora.upkeep.status()
            counts = {}
            if health.by_status and not memora.workspace.loaded.problems:
                counts = {name.value: memora.memories.count(statuses=[name]) for name in Status}
            if not health.project:
                memora.notices.append(f"{_NO_PROJECT}. {_NAME_ONE}")
            state = {"project": health.project, "by_status": counts, "tier": health.tier}
            return _answer(memora, state | {"problems": health.problems})

    @contextmanager
    def _open(self, folder: str | None, *, syncs: bool = True) -> Iterator[Memora]:
        """Open memora anew for each call, which so sees changed settings."""
        places: dict[str, Any] = {"db": self.db, "config": self.config, "folder": _own_folder()}
        opened = partial(Memora, **places, settings=self.settings, channel=self.channel)
        with opened(patient=False) as memora:
            # A download would outlast the client's patience, so words must do until it is done.
            if lacks_model := repairs.lacks_model(memora.workspace):
                repairs.mend(memora.workspace)
        with opened(patient=not lacks_model) as memora:
            memora.workspace.confined = True
            if folder:
                _enter(memora, folder)
            if syncs and not memora.workspace.is_off():
                repairs.follow_sources(memora)
            yield memora


def _answer(memora: Memora, result: object) -> str:
    """Return a tool's result as text, and then any notices."""
    notes = [f"note: {notice}" for notice in dict.fromkeys(memora.notices)]
    return "\n".join([result if isinstance(result, str) else dump_json(result), *notes])


def _own_folder() -> Path:
    """Return the project's folder as the agent names it, or else where it started the server."""
    named = (Path(folder) for variable in PROJECT_VARIABLES if (folder := os.environ.get(variable)))
    return next((path for path in named if path.is_absolute() and repository_root(path)), Path())


def _enter(memora: Memora, name: str) -> None:
    """Work in the repository that a call names. A server that has a project never leaves it."""
    workspace = memora.workspace
    own = workspace.scope().project
    folder = (workspace.folder / os.path.expanduser(name)).resolve()  # noqa: PTH111  # this one never raises
    if not folder.exists() or not (named := workspace.project_of(folder)):
        raise InputError(f"{name} is not in a git repository, so nothing was done. Name one, or no folder.")
    if own and named != own:
        raise InputError(f"{name} is outside this server's project, {own}, so nothing was done.")
    workspace.folder = folder if folder.is_dir() else folder.parent


def _known(memora: Memora, content: str, uri: str | None, project: str | None) -> Memory | None:
    """Return the stored memory that remembering this would add to."""
    fields = writer.without_secrets(clean_fields(_given(content=content, uri=uri)), set())
    return writer.existing(memora.workspace.db, replace(writer.draft(fields), project=project))


def _retired(memora: Memora, memory: Memory) -> list[str]:
    """Return the passages that still stand in a memory's text, but no longer hold."""
    if memory.collection is not Collection.MEMORIES:  # a derived summary, or an episode
        return []
    keys = {passage.key for passage in memora.memories.hidden_passages(memory.id)}
    return [passage.text for passage in split(memory.content) if passage.key in keys] if keys else []


def _snippet(memora: Memora, memory: Memory) -> str:
    """Return the start of a memory's text, without the passages that no longer hold."""
    text = memory.content
    if retired := _retired(memora, memory):
        text = " ".join(passage.text for passage in split(text) if passage.text not in retired)
    return one_line(text, _SNIPPET_CHARS)


def _keep_guard(
    memory: Memory | None,
    paths: list[str] | None = None,
    commands: list[str] | None = None,
    *,
    moves_status: bool = False,
) -> None:
    """Refuse to change which actions a guard turns back: only a person decides that."""
    if memory and memory.guard:
        cues = (paths, memory.paths), (commands, memory.commands)
        if moves_status or any(given is not None and set(given) != set(held) for given, held in cues):
            raise InputError(
                f"{memory.uri} is a guard, and only the user changes its paths, commands or status. "
                "Nothing was done."
            )


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _brief(memory: Memory) -> dict[str, Any]:
    names = "id", "uri", "title", "type", "status", "project"
    return _given(**{name: getattr(memory, name) for name in names})
