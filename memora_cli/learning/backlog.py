"""What there is to read in conversations, and its division into requests. Wording plays no part in either."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, groupby
from typing import Any, NamedTuple

from memora_cli.learning.pasted import with_pasted_cut
from memora_cli.memory import Scope, utc_now
from memora_cli.store import conversations, finds
from memora_cli.store.conversations import Conversation, Incident, IncidentKind, Message, Role
from memora_cli.store.database import Database
from memora_cli.store.finds import Mark, Place
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import dump_json, ends_of, one_line

_GAP = " […] "
_CHARS = {Role.USER: 6000, Role.ASSISTANT: 1500}
"""A longer message is sent by its start and end. The middle of a user's is nearly always pasted."""
_REPORT_CHARS, _LAST_REPORT_CHARS = 120, 300
_ACTION_CHARS, _ERROR_CHARS = 200, 300
_LABEL_TOKENS = 40
"""What `described` adds to a plain message, and a little more."""


class Item(NamedTuple):
    """A message, or a failed command with its fix, which has the role `tool`."""

    conversation: Conversation
    message: Message
    mark: Mark = Mark.READ
    incident: Incident | None = None
    """The fix, or the action that the user stopped with this message."""
    sent: bool = True
    """False for the agent's remarks within a turn, and for a forked session's copy of its history."""

    @property
    def place(self) -> Place:
        return Place(self.conversation.id, self.message.number, self.incident.fix if self.incident else "")

    @property
    def typed(self) -> bool:
        """Whether the user wrote it."""
        return self.message.role is Role.USER

    @property
    def is_stretch(self) -> bool:
        """Whether a lesson can rest on it. The agent's replies only help to understand those."""
        return self.sent and self.message.role is not Role.ASSISTANT


Batch = list[Item]
Unstored = Mapping[str, Sequence[Message | Incident]]
"""By conversation id, what a dry run would have imported."""


def load(db: Database, chosen: Iterable[Conversation], unstored: Unstored | None = None) -> list[Batch]:
    """Return the items of each conversation, read or not, the oldest conversation first."""
    unstored = unstored or {}
    loaded = [_items(db, conversation, unstored.get(conversation.id, ())) for conversation in chosen]
    loaded = [items for items in loaded if items]
    # Of a session and its fork, the one that has been read counts as the original.
    loaded.sort(key=lambda items: (items[0].mark is Mark.UNREAD, items[0].conversation.id))
    histories: set[int] = set()
    loaded = [_without_copied_history(items, histories) for items in loaded]
    return sorted(loaded, key=lambda items: (said_at(items[-1:]), items[0].conversation.id))


def unread(sessions: Iterable[Batch]) -> list[Item]:
    """Return what no model has read. A lone reply of the agent waits for the user's next words."""
    found = []
    for items in sessions:
        own = [item for item in items if item.mark is not Mark.READ]
        if any(item.is_stretch for item in own):
            found += own
    return found


def is_marked(db: Database, batch: Batch, mark: Mark) -> bool:
    """Tell whether any of these items has been deleted since it was loaded, or has got so far."""
    marks: dict[Place, Mark] = {}
    for conversation in {item.conversation for item in batch}:
        marks |= finds.marks(db, conversation.id)
    return any(marks.get(item.place, Mark.READ) in (Mark.READ, mark) for item in batch)


def by_scope(items: Iterable[Item]) -> list[Batch]:
    groups: dict[Scope, Batch] = {}
    for item in items:
        groups.setdefault(item.conversation.scope, []).append(item)
    return list(groups.values())


def in_batches(items: Iterable[Item], room: int) -> list[Batch]:
    """Divide items into batches of at most `room` tokens, each within one scope.

    Small conversations share a batch. Only one that is too long for a batch is divided, and then by turns.
    """
    batches: list[Batch] = []
    for scoped in by_scope(shortened(item, room) for item in items):
        left = -1
        fitted = scoped if tokens_of(scoped) <= room else _with_brief_reports(scoped)
        for piece, size in _pieces(fitted, room):
            if size > left:
                batches.append([])
                left = room
            batches[-1] += piece
            left -= size
    return batches


def turns(items: Iterable[Item]) -> list[Batch]:
    """Split items into turns: a user's message, and what follows it in its conversation until the next."""
    found: list[Batch] = []
    for item in items:
        if not found or (item.typed and item.sent) or item.conversation != found[-1][-1].conversation:
            found.append([])
        found[-1].append(item)
    return found


def shortened(item: Item, tokens: int) -> Item:
    """Return an item whose text is no longer than is ever sent, and fits into so many tokens."""
    message = item.message
    if message.role is Role.TOOL or not item.sent:
        return item
    text = with_pasted_cut(message.content, _GAP)
    text = ends_of(re.sub(r"[ \t]{2,}", " ", text), _CHARS[message.role], _GAP)
    size, room = estimate_tokens(dump_json(text)), max(tokens - _LABEL_TOKENS, _LABEL_TOKENS)
    if size > room:
        text = ends_of(text, len(text) * room // size, _GAP)
    return item._replace(message=message._replace(content=text))


def described(numbered: Mapping[int, Item]) -> list[dict[str, Any]]:
    """Return items as the LLM gets them. The session and the date are given where they change."""
    entries = []
    sessions: dict[str, int] = {}
    previous = None
    for number, item in numbered.items():
        entry: dict[str, Any] = {"number": number}
        session = sessions.setdefault(item.conversation.id, len(sessions) + 1)
        label = {"session": session, "date": f"{said_at([item]).astimezone():%a %Y-%m-%d}"}
        if label != previous:
            entry |= label
        previous = label
        entries.append(entry | _fields(item))
    return entries


def numbered(items: Iterable[Item]) -> dict[int, Item]:
    """Give each item that is sent a number to be cited by: its own, as long as the numbers rise."""
    found, number = {}, 0
    for item in items:
        if item.sent:
            number = max(number + 1, item.message.number)
            found[number] = item
    return found


def tokens_of(items: Iterable[Item]) -> int:
    """Return about the most tokens that items take in a request."""
    entries = described(numbered(items))
    return estimate_tokens(dump_json(entries)) + len(entries) if entries else 0


def said_at(items: Iterable[Item]) -> datetime:
    """Return the time of the latest of these items."""
    return max((item.message.at for item in items if item.message.at), default=utc_now())


def _items(db: Database, conversation: Conversation, unstored: Sequence[Message | Incident]) -> list[Item]:
    marks = finds.marks(db, conversation.id)
    incidents = conversations.incidents(db, conversation.id)
    incidents += [event for event in unstored if isinstance(event, Incident)]
    stops = {incident.number: incident for incident in incidents if not incident.fix}
    fixes: dict[int, dict[str, Incident]] = {}
    for incident in incidents:
        if incident.fix:
            fixes.setdefault(incident.number, {}).setdefault(incident.fix, incident)

    items: list[Item] = []
    last_reply = None  # its position in `items`, while its turn lasts
    new_messages = (event for event in unstored if isinstance(event, Message))
    for message in chain(conversations.stream(db, conversation.id), new_messages):
        if not message.spoken:
            continue
        if message.role is Role.ASSISTANT and last_reply is not None:
            remark = items[last_reply]
            items[last_reply] = remark._replace(message=remark.message._replace(content=""), sent=False)
        last_reply = len(items) if message.role is Role.ASSISTANT else None
        items.append(Item(conversation, message, incident=stops.get(message.number)))
        for fix in fixes.get(message.number, {}).values():
            as_message = Message(Role.TOOL, str(fix), at=fix.at or message.at, number=message.number)
            items.append(Item(conversation, as_message, incident=fix))
    return [item._replace(mark=marks.get(item.place, Mark.UNREAD)) for item in items]


def _without_copied_history(items: list[Item], histories: set[int]) -> list[Item]:
    """Leave unsent the start that an earlier conversation has too, and add this one's to `histories`."""
    history = copied = 0
    for position, item in enumerate(items, 1):
        history = hash((history, item.message.content, item.message.at))
        # Messages that came without times all have the time of their import, so only a second time tells.
        if history in histories and item.message.at != items[0].message.at:
            copied = position
        histories.add(history)
    return [item._replace(sent=False) for item in items[:copied]] + items[copied:]


def _with_brief_reports(items: Sequence[Item]) -> list[Item]:
    """Cut the agent's replies of several paragraphs, which mostly report on work. Its talk stays whole."""
    replies = [item for item in items if item.sent and item.message.role is Role.ASSISTANT]
    limits = {item.place: _REPORT_CHARS for item in replies}
    last_replies = {item.conversation: item.place for item in replies}
    limits |= dict.fromkeys(last_replies.values(), _LAST_REPORT_CHARS)
    brief = []
    for item in items:
        text = item.message.content
        if item.place in limits and "\n\n" in text:
            text = ends_of(one_line(text), limits[item.place], _GAP)
        brief.append(item._replace(message=item.message._replace(content=text)))
    return brief


def _pieces(items: Sequence[Item], room: int) -> Iterator[tuple[Batch, int]]:
    """Yield the largest pieces that fit into a batch, with their tokens: conversations, turns or items."""
    for _, group in groupby(items, key=lambda item: item.conversation):
        whole = list(group)
        if (size := tokens_of(whole)) <= room:
            yield whole, size
            continue
        for turn in turns(whole):
            if (size := tokens_of(turn)) <= room:
                yield turn, size
            else:
                yield from (([item], tokens_of([item])) for item in turn)


def _fields(item: Item) -> dict[str, str]:
    message, incident = item.message, item.incident
    if incident and incident.fix:
        error = ends_of(one_line(incident.error), _ERROR_CHARS, _GAP)
        fix = {"failed": one_line(incident.command, 2 * _ACTION_CHARS), "error": error}
        if incident.file:
            fix["edited"] = incident.file
        if incident.fix != incident.command:
            fix["worked"] = one_line(incident.fix, 2 * _ACTION_CHARS)
        return fix
    fields = {}
    if message.speaker:
        fields["speaker"] = message.speaker
    if incident and str(incident):
        name = "refused" if incident.kind is IncidentKind.REFUSAL else "interrupted"
        fields[name] = one_line(str(incident), _ACTION_CHARS)
    return fields | {"user" if item.typed else "agent": message.content}
