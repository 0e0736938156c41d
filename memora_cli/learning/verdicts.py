"""Matching a session's logged recalls to its turns, so that the model that reads it can judge them."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby
from typing import NamedTuple

from memora_cli.learning.backlog import Batch, Item, said_at
from memora_cli.learning.grounds import letters
from memora_cli.store import finds
from memora_cli.store.database import Database
from memora_cli.store.finds import Place, SessionRecall

_COMPARED_LETTERS = 40
_HOOK_DELAY = timedelta(seconds=10)


class Turn(NamedTuple):
    """What memora did from one prompt until the next."""

    query_id: str
    """Of the recall for the prompt."""
    shown: dict[str, str]
    """The id of each memory that showed, with the query id of the recall that showed it."""
    earlier: set[str]
    """The ids of the memories that the session had by then."""

    def recall_judged(self, memory_id: str, verdict: str) -> str | None:
        """Return the query id of the recall that a verdict is about, or None if the log belies it."""
        if verdict != "missed":
            return self.shown.get(memory_id)
        return None if memory_id in self.shown or memory_id in self.earlier else self.query_id


def logged_turns(db: Database, batch: Batch) -> dict[Place, Turn]:
    """Return the turns of a batch for which a hook recalled, by the place of the user's message."""
    turns = {}
    for conversation, items in groupby(batch, key=lambda item: item.conversation):
        recalls = finds.recalls_in(db, conversation.id)
        prompts = [position for position, recall in enumerate(recalls) if not recall.action]
        for item in items:
            matching = [position for position in prompts if _was_for(recalls[position], item)]
            if not matching:
                continue
            own = min(matching, key=lambda position: abs(recalls[position].at - said_at([item])))
            start = 0 if own == prompts[0] else own  # the opening belongs to the first turn
            end = next((position for position in prompts if position > own), len(recalls))
            earlier = set(_shown_by(recalls[:start]))
            turns[item.place] = Turn(recalls[own].query_id, _shown_by(recalls[start:end]), earlier)
    return turns


def _was_for(recall: SessionRecall, item: Item) -> bool:
    """Tell whether a recall was for a message: by its words or, where the log keeps none, by its time."""
    if not (item.typed and item.sent):
        return False
    if recall.prompt is None:
        return abs(recall.at - said_at([item])) <= _HOOK_DELAY
    return letters(recall.prompt)[:_COMPARED_LETTERS] == letters(item.message.content)[:_COMPARED_LETTERS]


def _shown_by(recalls: Sequence[SessionRecall]) -> dict[str, str]:
    return {memory_id: recall.query_id for recall in recalls for memory_id in recall.shown}
