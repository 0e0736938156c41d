"""Having the LLM read one round of messages, in as many batches as the gate allows."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

from memora_cli.errors import ModelError
from memora_cli.learning import reflection, topics
from memora_cli.learning.reconcile import known_for
from memora_cli.learning.reflection import Batch, checked, sources
from memora_cli.learning.topics import Part
from memora_cli.models.llm import Gate, Llm, Purpose
from memora_cli.models.replies import chat
from memora_cli.store import conversations
from memora_cli.store.conversations import Conversation, Message, Role
from memora_cli.store.review_queue import Find, FindAction
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import count
from memora_cli.workspace import Workspace

_TOKENS_AROUND_A_MESSAGE = 30
_ASSISTANT_TOKENS = 800
_EARLIER_MESSAGES, _EARLIER_TOKENS = 2, 300
_STATEMENTS_A_TOPIC = 3


def in_rounds(messages: Sequence[Message], budget: int) -> list[Part]:
    """Split messages into rounds that one call can take, keeping a turn together where it fits."""
    limits = {Role.USER: budget, Role.ASSISTANT: min(budget, _ASSISTANT_TOKENS)}
    rounds: list[Part] = []
    room = 0
    for turn in topics.turns([_clipped(message, limits[message.role]) for message in messages]):
        for piece in [turn] if _size(turn) <= budget else [[message] for message in turn]:
            if _size(piece) > room:
                rounds.append([])
                room = budget
            rounds[-1] += piece
            room -= _size(piece)
    return rounds


class Reader:
    """Reads rounds of one conversation under one allowance, and counts its calls."""

    def __init__(self, workspace: Workspace, conversation: Conversation, gate: Gate) -> None:
        self._workspace = workspace
        self._conversation = conversation
        self._gate = gate
        self._llm = Llm(workspace.settings.llm, workspace.environ)
        self._strategy = workspace.settings.topic_segmentation.strategy
        self.base_calls = 0

    def read(self, messages: Part) -> Iterator[tuple[Batch, list[Find] | ModelError]]:
        """Yield each batch with its finds, or with the error that kept it from being read."""
        batches = [self._batch(part) for part in self._affordable(self._parts(messages))]
        parallel = self._workspace.settings.cost_control.max_reflection_parallel_llm_calls
        with ThreadPoolExecutor(parallel) as pool:
            # A lone call stays in this thread, where Ctrl-C ends it at once.
            each = pool.map if len(batches) > 1 else map
            replies = list(each(self._ask, batches, [batch is not batches[0] for batch in batches]))
        for batch, reply in zip(batches, replies, strict=True):
            try:
                yield batch, self._finds(reply, batch) if isinstance(reply, str) else reply
            except ModelError as error:
                yield batch, error

    def _parts(self, messages: Part) -> list[Part]:
        if self._strategy in ("c", "strategy_d") and len(topics.turns(messages)) > 1:
            try:
                if self._strategy == "c":
                    return topics.cut_by_similarity(self._workspace, messages)
                return topics.cut_by_llm(self._llm, self._gate, messages)
            except ModelError as error:
                self._workspace.notify(
                    f"The messages were not divided by topic first: {str(error).rstrip('.')}."
                )
        return [messages]

    def _affordable(self, parts: list[Part]) -> list[Part]:
        """Join the parts that the allowance doesn't reach to the first, which the base call reads."""
        refusal = self._gate.refusal(Purpose.REFLECTION_BATCH)
        affordable = 1 if refusal else 1 + self._gate.remaining
        if folded := parts[affordable:]:
            reason = refusal or "this turn's allowance of extra calls is spent"
            self._workspace.notify(f"{count(len(folded), 'further topic')} joined the first call: {reason}.")
        return [parts[0] + [message for part in folded for message in part], *parts[1:affordable]]

    def _batch(self, part: Part) -> Batch:
        earlier = conversations.before(
            self._workspace.db, self._conversation.id, part[0].number, _EARLIER_MESSAGES
        )
        known = known_for(self._workspace, self._conversation.scope, part)
        return Batch(part, [_clipped(message, _EARLIER_TOKENS) for message in earlier], known)

    def _ask(self, batch: Batch, extra: bool) -> str | ModelError:
        instructions = reflection.instructions(self._most, by_topic=self._strategy != "b")
        try:
            with self._gate.reserve(Purpose.REFLECTION_BATCH) if extra else nullcontext():
                reply = self._llm.complete(chat(instructions, reflection.question(batch)))
        except ModelError as error:
            return error
        if not extra:
            self.base_calls += 1
        return reply

    def _finds(self, reply: str, batch: Batch) -> list[Find]:
        workspace = self._workspace
        found = reflection.finds_in(
            reply, self._conversation, batch, partial(sources, workspace, batch.messages)
        )
        # What rests on the earlier messages alone is the business of the call that read those.
        found = [
            find for find in found if not find.messages or max(find.messages) >= batch.messages[0].number
        ]
        if surplus := [find for find in found if find.action is not FindAction.NOTHING][self._most :]:
            workspace.notify(f"Left out {count(len(surplus), 'memory')} beyond extraction.max_memories.")
        found = [find for find in found if find not in surplus]
        messages = [*batch.earlier, *batch.messages]
        if self._strategy == "a_b_hybrid" and topics.seems_mixed(found):
            found = topics.regrouped(workspace, found, messages)
        found = [checked(workspace, find, messages) for find in found]
        return topics.regrouped(workspace, found, messages) if self._strategy == "b" else found

    @property
    def _most(self) -> int:
        most = self._workspace.settings.extraction.max_memories
        return most * _STATEMENTS_A_TOPIC if self._strategy == "b" else most


def _size(messages: Sequence[Message]) -> int:
    return sum(estimate_tokens(message.content) + _TOKENS_AROUND_A_MESSAGE for message in messages)


def _clipped(message: Message, tokens: int) -> Message:
    """Shorten a long message to its start and end, since the middle is mostly pasted."""
    text = message.content
    if (size := estimate_tokens(text)) <= tokens:
        return message
    half = len(text) * tokens // size // 2
    return message._replace(content=f"{text[:half]} […] {text[len(text) - half :]}")
