"""Building a find, which is an extracted memory, from its fields and their source messages."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from memora_cli.fields import clean_fields
from memora_cli.learning.backlog import Item, said_at
from memora_cli.memories import writer
from memora_cli.memory import new_id, union
from memora_cli.store.conversations import Conversation
from memora_cli.store.finds import Find
from memora_cli.text.periods import Period, find_period
from memora_cli.text.safe import one_line

BY_RULE = "only a rule found it"
REPEATED = "it came up repeatedly, but no model has judged it"
BY_RULES = (BY_RULE, REPEATED)
"""The doubts of the finds that no model has judged. They are stored, so their words must stay."""
EDITED = "you edited it, and have yet to accept it"

_TITLE_CHARS = 60
_YEAR = r"(?<!\d)(?:19|20)\d\d(?:-\d\d|年)"
_RELATIVE = (
    r".* ago|.*前|(?:last|this|next) [a-z]+|(?:day before )?yesterday|to(?:day|night|morrow)"
    r"|大?[前昨今明去][天日早晚年]|[上本这這下]\D*"
)


def draft_find(fields: Mapping[str, object], cited: Sequence[Item], conversation: Conversation) -> Find:
    """Build a find in the conversation's scope. Raise InputError if the fields don't make a memory."""
    cleaned = writer.without_secrets(clean_fields(fields), set())
    at = said_at(cited)
    content = writer.draft(cleaned).content
    speakers = [item.message.speaker for item in cited if item.message.speaker and item.typed]
    cleaned |= conversation.scope._asdict() | {
        "id": new_id(),
        "content": _dated(content, at),
        "title": one_line(cleaned["title"], _TITLE_CHARS) if cleaned.get("title") else None,
        "facts": tuple(_dated(fact, at) for fact in cleaned.get("facts", ())),
        "conversation": conversation.id,
        "participants": union(speakers, cleaned.get("participants", ())),
        "event_at": cleaned.get("event_at") or at,
    }
    return Find(writer.draft(cleaned), {item.place: "" for item in cited})


def title_of(text: str) -> str:
    """Return the first clause that is long enough to say something."""
    return one_line(re.split(r"(?<=.{12})(?:[,;:.!]\s|[，；：。！])", text)[0].rstrip(".。!！"), _TITLE_CHARS)


def _dated(text: str, at: datetime) -> str:
    """Follow words like "tomorrow" with the date that they meant when they were said."""
    done = ""
    while not re.search(_YEAR, text) and (period := find_period(text, at.astimezone())):
        before, phrase, text = text.partition(period.phrase)
        mark = f" ({_spelled(period)})" if phrase.isascii() else f"（{_spelled(period)}）"
        done += _dated(before, at) + phrase
        # "Today's date" and "the last day" of a month mean no particular day.
        is_general = text.startswith(("'s", "’s")) or re.search(r"(?i)\b(?:the|its|their) $", before)
        if re.fullmatch(_RELATIVE, phrase.lower()) and not is_general:
            done += mark
    return done + text


def _spelled(period: Period) -> str:
    first, last = period.start.date(), (period.end - timedelta(days=1)).date()
    if first.day == 1 and period.end.day == 1:
        return f"{first:%Y-%m}" if first.month == last.month else f"{first:%Y}"
    return str(first) if first == last else f"{first} – {last}"
