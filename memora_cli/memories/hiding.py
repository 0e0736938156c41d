"""Taking one passage of a memory out of recall, and bringing it back."""

import re

from memora_cli.errors import InputError, NotFound
from memora_cli.memory import Memory, Status
from memora_cli.store import hidden
from memora_cli.store.database import Database
from memora_cli.store.hidden import HiddenPassage
from memora_cli.text import passages
from memora_cli.text.commands import command
from memora_cli.text.passages import Passage
from memora_cli.text.safe import one_line

_QUOTED = 50
_OPENING = 80


def passage_with(memory: Memory, words: str) -> Passage:
    """Return the one passage that has some words. Raise `InputError` if none or several have them."""
    parts = passages.split(memory.content)
    if (found := passages.find(parts, words)) is None:
        raise NotFound(
            f'no passage of {memory.uri} has the words "{one_line(words, _QUOTED)}". '
            f"`{command('get', memory.uri)}` shows its text."
        )
    wanted = _folded(words)
    having = {passage.key: passage for passage in parts if wanted in _folded(passage.text)}
    if len(having) > 1 and wanted != _folded(found.text):
        choices = ", ".join(f'"{one_line(passage.text, _QUOTED)}"' for passage in list(having.values())[:3])
        raise InputError(f"{len(having)} passages have those words, such as {choices}. Give more of one.")
    return found


def set_status(
    db: Database, memory: Memory, passage: Passage, status: Status, successor: str | None = None
) -> None:
    """Archive, suppress or activate one passage. `successor` is the id of a memory that supersedes it."""
    with db.write():
        if status is Status.ACTIVE:
            hidden.reveal(db, memory.id, passage.key)
        else:
            hidden.hide(db, memory.id, HiddenPassage(passage.key, status, passage.text, successor))


def hidden_in(db: Database, memory: Memory) -> list[HiddenPassage]:
    """Return the passages of a memory's present text that recall leaves out, in their order."""
    keys = hidden.passage_keys(db, [memory.id]).get(memory.id, ())
    rows = {row.key: row for row in hidden.passages_of(db, memory.id)}
    return [rows[passage.key] for passage in passages.split(memory.content) if passage.key in keys]


def nearest_passage(db: Database, new: Memory, old: Memory) -> Passage | None:
    """Return the passage of an old memory that a new one is most like in meaning, if it has several."""
    key = hidden.nearest_key(db, new.id, old.id)
    return next((passage for passage in passages.split(old.content) if passage.key == key), None)


def opening(text: str) -> str:
    """Return the first words of a text, enough to find it by."""
    line = " ".join(re.sub(r"^\s*(?:[-*+]|\d+[.)])\s", "", text).split())
    return line if len(line) <= _OPENING else re.sub(r" \S{,20}$", "", line[:_OPENING])


def _folded(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
