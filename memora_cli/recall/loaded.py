"""Which passages a model has already, because a file that it has loaded says the same."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath

from memora_cli.memory import Memory
from memora_cli.recall.action import Action, matches
from memora_cli.recall.request import RecallState
from memora_cli.recall.result import Candidate
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.text.claims import document
from memora_cli.text.passages import Passage, split

_AGENTS = ("CLAUDE", "GEMINI", "QWEN", "AGENTS")
"""Their rule files are often copies of each other with the name changed."""


def mark_loaded(state: RecallState, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates, with the loaded passages noted on each one that could show."""
    db, request = state.workspace.db, state.request
    display = state.settings.recall.display
    if display.remind_of_loaded or not request.loaded:
        return list(candidates)
    marked = []
    for candidate in candidates:
        if candidate.score >= display.min_display_score:
            loaded = loaded_passages(db, request.loaded, candidate.source)
            if loaded and not (request.action and _is_asked_for(db, candidate, request.action)):
                shown = {key: path for key, path in loaded.items() if key not in candidate.hidden}
                candidate = replace(candidate, loaded=shown)
        marked.append(candidate)
    return marked


def has_every_memory(state: RecallState) -> bool:
    """Tell whether the loaded texts hold all the memories in scope word for word, so that none could show."""
    texts = tuple(state.request.loaded.values())
    if state.settings.recall.display.remind_of_loaded or not texts:
        return False
    for memory in memories.matching(state.workspace.db, state.request.filter, order="stored"):
        # A path or command that a person set fires though its memory is loaded.
        if memory.paths or memory.commands or not _is_quoted(memory.content, texts):
            return False
    return True


@lru_cache(maxsize=1024)  # in the worker, every event of a session asks the same
def _is_quoted(content: str, texts: tuple[str, ...]) -> bool:
    return all(any(document(text).quotes(passage) for text in texts) for passage in split(content))


def loaded_passages(db: Database, texts: Mapping[str, str], memory: Memory) -> dict[str, str]:
    """Return, by a passage's key, the path of the loaded text that says the same."""
    base = origins.base_of(db, memory.id)
    written = base.fields.get("content", "") if base else memory.content
    uncorrected = {passage.key for passage in split(written)}
    own_name = PurePath(origins.files_of(db, [memory.id]).get(memory.id, "")).stem
    found = {}
    for passage in split(memory.content):
        path = next((path for path, text in texts.items() if document(text).quotes(passage)), None)
        if not path and passage.key in uncorrected:
            path = next((path for path in texts if _is_twin(passage, own_name, path, texts[path])), None)
        if path:
            found[passage.key] = path
    return found


def _is_twin(passage: Passage, own_name: str, path: str, text: str) -> bool:
    """Tell whether a text says the same in other words, or with Claude where GEMINI.md has Gemini."""
    if own_name in _AGENTS and PurePath(path).stem in _AGENTS:
        renamed = re.sub(rf"(?i)\b{own_name}\b", PurePath(path).stem.title(), passage.text)
        if renamed != passage.text and document(text).says(passage._replace(text=renamed)):
            return True
    return document(text).says(passage)


def _is_asked_for(db: Database, candidate: Candidate, action: Action) -> bool:
    """Tell whether an action meets a path or command that a person set, and not a rule file or a model."""
    cues = matches(candidate.source, action)
    if not cues or candidate.source.guard:
        return bool(cues)
    added_by: dict[str, str] = {}
    for version in versions.history(db, candidate.id):
        for cue in (*version.memory.paths, *version.memory.commands):
            added_by.setdefault(cue, version.action)
    ways = {added_by.get(cue) for cue in cues}
    return "updated" in ways if candidate.is_rule else ways != {"enriched"}
