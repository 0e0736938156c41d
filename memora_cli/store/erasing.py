"""Taking a deleted memory's text out of the recall log and out of the file's unused space."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memora_cli.memory import Memory
from memora_cli.store import feedback, log, memories, sketches, versions
from memora_cli.store.database import Database, json_list

_KEY_CHARS = 4
_TELLING_BYTES = 12
"""A shorter sentence, such as "Yes.", gives nothing away."""
_READER_WAIT_MS = 3000
_COMPILED_FROM = """SELECT r.key, ifnull(region.value ->> 'source', '')
    FROM manifests JOIN recalls AS r ON r.query_id = manifest ->> 'query_id',
    json_each(manifest, '$.regions') AS region"""
"""Only its manifest knows which facts and documents a compiled request's prompt brought up."""


class Quotations:
    """Tells whether a text quotes any of many, in one pass over it."""

    def __init__(self, passages: Iterable[str]) -> None:
        self._lengths: dict[str, set[int]] = {}
        self._all = {folded for passage in passages if len(folded := _folded(passage)) >= _KEY_CHARS}
        for passage in self._all:
            self._lengths.setdefault(passage[:_KEY_CHARS], set()).add(len(passage))

    def found_in(self, text: str) -> bool:
        text = _folded(text)
        return any(
            text[start : start + length] in self._all
            for start in range(len(text))
            for length in self._lengths.get(text[start : start + _KEY_CHARS], ())
        )


def erase(db: Database, doomed: Sequence[Memory], *, channel: str) -> None:
    """Delete memories with all their versions, and what the log knows of their text."""
    with db.write():
        states = [version.memory for memory in doomed for version in versions.history(db, memory.id)]
        for memory in doomed:
            memories.remove(db, memory, channel=channel)
        sketches.complete(db)
        _scrub_log(db, {memory.id for memory in doomed}, [*doomed, *states])


def sweep(db: Database) -> bool:
    """Rewrite the file and empty its WAL. Return False if a reader kept the old pages in use.

    `secure_delete` clears freed space, but not the stale copies that moving a row between pages leaves.
    """
    db.rows("VACUUM")
    with db.waiting(_READER_WAIT_MS):
        return not db.value("PRAGMA wal_checkpoint(TRUNCATE)")


def _scrub_log(db: Database, ids: set[str], states: Sequence[Memory]) -> None:
    """Drop the prompts that quote the deleted memories or asked for them, and the memories' URIs and cues."""
    quotations = Quotations(passage for state in states for passage in _passages(state))
    feedback.scrub(db, quotations.found_in)
    prompts = db.stream("SELECT key, prompt FROM recalls WHERE prompt IS NOT NULL")
    telling = {key for key, prompt in prompts if quotations.found_in(prompt)}
    telling |= {key for key, sources in db.stream(_COMPILED_FROM) if not ids.isdisjoint(sources.split())}
    traces = ((key, log.unpacked(trace)) for key, trace in db.stream("SELECT recall, trace FROM traces"))
    naming = {key for key, trace in traces if not ids.isdisjoint(re.findall(r'"id": ?"([^"]+)"', trace))}
    for key in telling | naming:
        trace = json.loads(log.unpacked(db.value("SELECT trace FROM traces WHERE recall = ?", (key,))))
        candidates = trace["candidates"] + trace.get("episode_candidates", [])
        loses_prompt = key in telling or _was_asked_for(candidates, ids)
        if loses_prompt:
            db.run("UPDATE recalls SET prompt = NULL WHERE key = ?", (key,))
            trace["reading"] = {"intent": trace["reading"]["intent"]}
            trace["action"] = trace.get("action") and {"kind": trace["action"]["kind"]}
        uris = {}
        for candidate in candidates:
            if candidate["id"] in ids:
                uris[candidate["uri"]] = f"deleted://{candidate['id']}"
            if candidate["id"] in ids or loses_prompt:
                for holder in (candidate, *candidate["stages"].values()):
                    holder["cues"] = []
        scrubbed = json.dumps(_renamed(trace, uris), ensure_ascii=False, separators=(",", ":"))
        db.run("UPDATE traces SET trace = ? WHERE recall = ?", (log.packed(scrubbed), key))
    db.run(
        """UPDATE shown SET uri = 'deleted://' || memory_id
        WHERE memory_id IN (SELECT value FROM json_each(?))""",
        (json_list(ids),),
    )


def _passages(memory: Memory) -> list[str]:
    """Return the texts that would give a memory away: its URI, its content and each longer sentence."""
    examples = [example.text for example in memory.examples]
    text = "\n".join([memory.content, memory.title or "", *memory.facts, *examples])
    sentences = re.split(r"[\n。！？；]|[.!?;](?:\s|$)", text)
    telling = [sentence for sentence in sentences if len(sentence.encode()) >= _TELLING_BYTES]
    return [memory.uri, memory.content, *telling]


def _was_asked_for(candidates: Sequence[Mapping[str, Any]], ids: set[str]) -> bool:
    """Tell whether the prompt brought up a deleted memory, or has a word that only deleted ones matched."""
    cues_of_deleted, cues_of_others = set(), set()
    for candidate in candidates:
        if candidate["id"] not in ids:
            cues_of_others.update(candidate["cues"])
        elif candidate["status"] == "withheld":
            cues_of_deleted.update(candidate["cues"])
        else:
            return True
    return not cues_of_deleted <= cues_of_others


def _renamed(value: Any, uris: Mapping[str, str]) -> Any:
    """Replace URIs throughout a trace, since a neighbour's cue or reason may name the memory too."""
    if isinstance(value, dict):
        return {name: _renamed(item, uris) for name, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, uris) for item in value]
    if isinstance(value, str) and "://" in value:
        return re.sub(
            r"\S+", lambda word: uris.get(word[0]) or uris.get(word[0].strip("().,:;"), word[0]), value
        )
    return value


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
