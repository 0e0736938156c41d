"""Turning stored conversations into episodes, and keeping the episodes in step with their source."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from memora_cli.memories import indexing
from memora_cli.memory import Collection, Memory, MemoryType, Scope, new_id, utc_now
from memora_cli.recall import outcome
from memora_cli.recall.action import Action
from memora_cli.recall.outcome import Exchange
from memora_cli.recall.query import assents
from memora_cli.store import conversations, erasing, memories, sketches
from memora_cli.store.conversations import Conversation, Incident, Message, Role
from memora_cli.store.database import Database
from memora_cli.store.filters import Filter
from memora_cli.text.digests import digest
from memora_cli.text.safe import ends_of, one_line
from memora_cli.workspace import Workspace

EPISODES = Filter(collections=(Collection.EPISODES,))

_BATCH = 64
_TURN_CHARS = 4000
_TITLE_CHARS = 100
_MOST_EXCHANGES = 16
_SAME_SUBJECT = 0.4
"""A request with this share of its words in a thread belongs to it."""
_NEAR_SUBJECT = 0.15
"""So does one with this share, if that is more than one word."""
_WORK_MESSAGES = 3
"""An agent that said so much in a row has done a piece of work, rather than proposed one."""
_LONG_TURN = 700
_OPENING_CHARS = 100
_CORRECTS = re.compile(
    r"(?i)^\W*(?:no|nope)\b|\b(?:instead|rather|actually|revert|undo)\b|^不|改成|改回|还是"
)
_ANSWERS = re.compile(
    r"(?i)\W*(?:(?:but|no|yes|actually|almost|close|not|don'?t|right|exactly|agreed|too|that'?s)\b"
    "|不|别|对|是的|改成|还是|其实|太|就这)"
)
_ASKS = re.compile(r"(?i)[?？]|\b(?:can (?:we|you)|could you|let'?s|please|now|next)\b|帮我|请|接下来|再")


@dataclass
class _Thread:
    """Consecutive exchanges on one subject."""

    number: int
    """Of its first message."""
    at: datetime | None = None
    """When the user last spoke."""
    exchanges: list[Exchange] = field(default_factory=list)
    replies: int = 0
    """How many messages the agent has sent since then."""

    def add_request(self, request: str, at: datetime | None) -> None:
        if not self.exchanges or self.exchanges[-1].request != request:  # it may have been sent again
            self.exchanges.append(Exchange(request))
        self.at, self.replies = at, 0

    def add_reply(self, reply: str) -> None:
        """Keep the agent's last message that says anything."""
        self.replies += 1
        if outcome.points(reply):
            self.exchanges[-1] = self.exchanges[-1]._replace(reply=reply)

    def is_continued_by(self, request: str) -> bool:
        last = self.exchanges[-1]
        if outcome.is_routine(request) or request == last.request:
            return True
        is_concluded = self.replies >= _WORK_MESSAGES or len(last.reply) > _LONG_TURN
        is_new_request = _ASKS.search(request) or len(request) > _LONG_TURN
        if len(self.exchanges) >= _MOST_EXCHANGES or (
            is_concluded and is_new_request and not _CORRECTS.search(request[:_OPENING_CHARS])
        ):
            return False
        words = outcome.subject_words(request)
        recent = (self.exchanges[0], *self.exchanges[-2:])
        shared = {word for exchange in recent for text in exchange for word in outcome.subject_words(text)}
        shared &= words
        if last.reply.endswith(("?", "？")) or assents(request) or _ANSWERS.match(request):
            return bool(shared) or not is_new_request
        return len(shared) / len(words) >= (_NEAR_SUBJECT if len(shared) > 1 else _SAME_SUBJECT)


def index_conversations(workspace: Workspace, conversation_ids: Iterable[str]) -> int:
    """Bring the episodes of some conversations up to date, and return how many were written.

    A conversation that belongs to no project has none.
    """
    db = workspace.db
    changed: list[Memory] = []
    outdated: list[Memory] = []
    for conversation_id in conversation_ids:
        conversation = conversations.find(db, conversation_id)
        if not (conversation and conversation.project):
            continue
        stored = {episode.uri: episode for episode in of_conversation(db, conversation.id)}
        for episode in _episodes(db, conversation):
            old = stored.pop(episode.uri, None)
            if old is None or old.content != episode.content:
                changed.append(replace(episode, id=old.id) if old else episode)
        outdated += stored.values()
    remove(workspace, outdated)
    return store(workspace, changed, "Indexing sessions")


def of_conversation(db: Database, conversation_id: str) -> list[Memory]:
    """Return the episodes that were made from a conversation."""
    return list(memories.matching(db, EPISODES._replace(conversation=conversation_id)))


def forget(workspace: Workspace, project: str, *, before: datetime | None = None) -> int:
    """Erase a project's episodes, or only those of sessions before a time. Return how many there were."""
    filter = EPISODES._replace(owner=Scope(project=project))
    if before:
        filter = filter._replace(
            domain="session", happened=(datetime.fromtimestamp(0, before.tzinfo), before)
        )
    if doomed := list(memories.matching(workspace.db, filter)):
        erasing.erase(workspace.db, doomed, channel=workspace.channel)
    return len(doomed)


def new_episode(uri: str, content: str, scope: Scope, at: datetime, title: str) -> Memory:
    """Return an episode that is not stored yet."""
    return Memory(
        id=new_id(),
        uri=uri,
        content=content,
        title=one_line(title, _TITLE_CHARS),
        type=MemoryType.DECISION,
        agent=scope.agent,
        user=scope.user,
        project=scope.project,
        event_at=at,
        created_at=at,
        updated_at=at,
        collection=Collection.EPISODES,
    )


def store(workspace: Workspace, episodes: Sequence[Memory], task: str) -> int:
    """Write and index episodes, and return their number. Each batch lands by itself."""
    db = workspace.db
    for start in range(0, len(episodes), _BATCH):
        workspace.progress(task, start, len(episodes))
        batch = episodes[start : start + _BATCH]
        prepared = indexing.prepare(workspace, batch)
        with db.write():
            batch = [episode for episode in batch if _is_still_wanted(db, episode)]
            for episode in batch:
                memories.put(db, episode, channel=workspace.channel, action="indexed")
            prepared.store(db, [episode.id for episode in batch])
    return len(episodes)


def remove(workspace: Workspace, episodes: Sequence[Memory]) -> None:
    """Drop episodes that their source no longer holds."""
    if episodes:
        with workspace.db.write():
            for episode in episodes:
                memories.remove(workspace.db, episode, channel=workspace.channel)
            sketches.complete(workspace.db)


def _is_still_wanted(db: Database, episode: Memory) -> bool:
    """Tell whether, while it was embedded, nobody stored the same episode or deleted its conversation."""
    stored = memories.by_uri(db, episode.uri, episode.scope, Collection.EPISODES)
    if stored and stored.id != episode.id:
        return False
    return not episode.conversation or conversations.find(db, episode.conversation) is not None


def _episodes(db: Database, conversation: Conversation) -> Iterator[Memory]:
    """Yield an episode for each thread that came to something, and for each failure that was fixed."""
    session = f"session://{digest(conversation.id, 4).hex()}"
    scope = conversation.scope
    for thread in _threads(conversations.stream(db, conversation.id)):
        exchanges = thread.exchanges
        if len(exchanges) > 1 or outcome.last_statement(exchanges):
            uri, at = f"{session}/{thread.number}", thread.at or utc_now()
            episode = new_episode(uri, outcome.transcribe(exchanges), scope, at, exchanges[0].request)
            yield replace(episode, conversation=conversation.id)
    for number, incident in enumerate(conversations.incidents(db, conversation.id), 1):
        edited = incident.file.rpartition("/")[2]
        if not incident.fix or (edited and edited in incident.error):  # then the error itself says what to do
            continue
        title = Action(command=incident.command, error=incident.error, kind="command").summary()
        at = incident.at or utc_now()
        episode = new_episode(f"{session}/fix{number}", _account(incident), scope, at, title)
        yield replace(episode, conversation=conversation.id, type=MemoryType.FACT)


def _account(incident: Incident) -> str:
    edit = f" after an edit of {incident.file}" if incident.file else ""
    command, fix = one_line(incident.command, 200), one_line(incident.fix, 200)
    return f"Failed: {command}\n{ends_of(incident.error, 500, ' … ')}\nWorked{edit}: {fix}"


def _threads(messages: Iterable[Message]) -> list[_Thread]:
    """Divide a conversation where its subject changes. A routine request never starts a thread."""
    threads: list[_Thread] = []
    for message in messages:
        text = ends_of(message.content.strip(), _TURN_CHARS, "\n…\n")
        # An agent may start a fresh session with the plan that the user has just approved.
        is_plan = message.role is Role.ASSISTANT and message.number == 1 and text.startswith("#")
        if not message.spoken:
            continue
        if message.role is Role.USER or is_plan:
            request = f"(approved a plan) {text.lstrip('# ')}" if is_plan else text
            if not (threads and threads[-1].is_continued_by(request)):
                if outcome.is_routine(request):
                    continue
                threads.append(_Thread(message.number))
            threads[-1].add_request(request, message.at)
        elif threads:
            threads[-1].add_reply(text)
    return threads
