"""The tools that the MCP server offers. Their docstrings and descriptions are written for a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from memora_cli.agents import background
from memora_cli.api import Memora
from memora_cli.errors import InputError
from memora_cli.memory import Memory, Status
from memora_cli.text.safe import dump_json, one_line

Uri = Annotated[str, Field(description="The memory's URI or id.")]
Kind = Annotated[
    Literal["FACT", "DECISION", "PREFERENCE", "TASK_PROGRESS", "REFERENCE"],
    BeforeValidator(lambda name: str(name).upper()),  # a block spells them in lower case
]
Trigger = Annotated[str | None, Field(description='When it is needed, such as "before a release".')]
Terms = Annotated[
    list[str] | None,
    Field(description="The few words and names that the user would type for it, in each language they use."),
]
Priority = Annotated[
    int | None,
    Field(
        ge=0,
        description="0: given in every session. 1: a key constraint. 2: ordinary. 3: background.",
    ),
]

_SNIPPET_CHARS = 300
_PAGE_CHARS = 8000
"""Even in Chinese this stays below the size at which clients cut a result off."""


@dataclass(frozen=True)
class Tools:
    channel: str
    db: Path | None
    config: Path | None
    settings: Mapping[str, str]

    def recall_long_term_memory(
        self, query: Annotated[str, Field(description="What you need to know, as a question or a phrase.")]
    ) -> str:
        """Get the few saved notes that help with a question: earlier decisions, the user's preferences,
        project facts. Use it when the user refers to the past, or before deciding something that may be
        settled already. It gives nothing rather than a poor match."""

        def recall(memora: Memora) -> str:
            result = memora.recall(query, asked=True)
            memora.notices += result.notices
            return result.block or "No saved note is a good match. `search` also lists weaker ones."

        return self._answer(recall)

    def search(
        self,
        query: Annotated[str, Field(description="Words, or a description.")],
        limit: Annotated[int, Field(ge=1, le=30)] = 10,
    ) -> str:
        """List the memories nearest to a query, best first, weak matches and archived ones included.
        Use it to find a memory's URI, or to check for one before remembering. `get` gives the whole text."""

        def search(memora: Memora) -> list[dict[str, Any]]:
            found = memora.memories.search(query, limit=limit, visible=True)
            return [_brief(one) | {"content": one_line(one.content, _SNIPPET_CHARS)} for one in found]

        return self._answer(search)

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
    ) -> str:
        """Open one memory, with its whole text and its fields."""

        def get(memora: Memora) -> dict[str, Any]:
            memory, end = memora.get(uri, query_id=query_id), offset + _PAGE_CHARS
            page = replace(memory, content=memory.content[offset:end]).to_json()
            page["next_offset"] = end if end < len(memory.content) else None
            return {name: value for name, value in page.items() if value not in (None, [])}

        return self._answer(get)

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
            Field(description="project: recalled only in the current project. global: true everywhere."),
        ] = "project",
    ) -> str:
        """Save something that later sessions should know: a decision, a preference, a lasting fact, or where
        unfinished work stands. Not for what the code already says, and never for credentials.
        To change what a memory says, use `update`."""
        fields = _given(type=type, title=title, trigger=trigger, terms=terms, priority=priority, uri=uri)

        def remember(memora: Memora) -> dict[str, Any]:
            project = memora.workspace.scope().project if scope == "project" else None
            added = memora.memories.remember(content, project=project, **fields)
            if added.similar:
                text = one_line(added.similar.content, _SNIPPET_CHARS)
                memora.notices.append(
                    f"{added.similar.uri} is similar. If it is outdated, archive it: {text}"
                )
            return _brief(added.memory) | {"outcome": added.outcome}

        return self._answer(remember)

    def update(
        self,
        uri: Uri,
        content: Annotated[str | None, Field(description="The whole new text.")] = None,
        type: Kind | None = None,
        title: str | None = None,
        trigger: Trigger = None,
        terms: Terms = None,
        priority: Priority = None,
    ) -> str:
        """Correct a memory. The fields given replace the old ones, and the others stay.
        The earlier version is kept, and the user can roll back to it."""
        fields = _given(
            content=content, type=type, title=title, trigger=trigger, terms=terms, priority=priority
        )
        if not fields:
            raise InputError("nothing to change. Give content or another field.")
        return self._answer(lambda memora: _brief(memora.memories.update(uri, **fields)))

    def archive(self, uri: Uri) -> str:
        """Retire a memory that is no longer true or needed. It is not recalled again, but `search` finds it
        and the user can bring it back. Nothing is deleted."""

        def archive(memora: Memora) -> dict[str, Any]:
            memory = memora.get(uri)
            if memory.status is Status.ACTIVE:  # to archive a suppressed one would bring it back to light
                memory = memora.memories.set_status(memory.id, Status.ARCHIVED)
            return _brief(memory)

        return self._answer(archive)

    def status(self) -> str:
        """Show the current project, how many memories there are, and anything that is wrong."""

        def status(memora: Memora) -> dict[str, Any]:
            health = memora.upkeep.status()
            return {name: getattr(health, name) for name in ("project", "by_status", "tier", "problems")}

        return self._answer(status)

    def _answer(self, work: Callable[[Memora], object]) -> str:
        """The result, then any notices. Each call opens memora anew, and so sees changed settings."""
        opened = partial(Memora, db=self.db, config=self.config, settings=self.settings, channel=self.channel)
        with opened(patient=False) as memora:
            # A download would outlast the client's patience, so words must do until it is done.
            if lacks_model := background.lacks_model(memora.workspace):
                background.mend(memora.workspace, self.settings)
        with opened(patient=not lacks_model) as memora:
            result = work(memora)
        notes = [f"note: {notice}" for notice in dict.fromkeys(memora.notices)]
        return "\n".join([result if isinstance(result, str) else dump_json(result), *notes])


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _brief(memory: Memory) -> dict[str, Any]:
    names = "id", "uri", "title", "type", "status", "project"
    return _given(**{name: getattr(memory, name) for name in names})
