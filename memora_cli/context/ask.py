"""One whole turn with the configured LLM: compile, answer, serve tools, store and learn."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from memora_cli.context import history, provider
from memora_cli.context.arrange import Compiled, Manifest, arrange, store_manifest
from memora_cli.context.gather import TurnInputs, gather
from memora_cli.context.recalled import Recaller
from memora_cli.context.regions import Budget, Priority, Region, TooLarge
from memora_cli.errors import InputError, MemoraError, ProviderError
from memora_cli.learning.conversations import extract_if_due
from memora_cli.models.endpoint import ContextOverflow
from memora_cli.models.llm import Llm
from memora_cli.models.replies import Reply, ToolCall, parse_json
from memora_cli.recall.block import cited
from memora_cli.recall.request import Request
from memora_cli.recall.result import Recall
from memora_cli.store import conversations, feedback, requests
from memora_cli.store.conversations import Message, Role
from memora_cli.store.finds import Extraction
from memora_cli.text.citations import relied_on
from memora_cli.workspace import Workspace

_SHARE_AFTER_OVERFLOW = 0.8
_UNSTORED = 10**9
"""Numbers this turn's exchanges after every stored message, until they are stored themselves."""


class Answer(NamedTuple):
    """The LLM's answer to one turn, with what it cost and what was learned from it."""

    text: str
    conversation: str
    tool_calls: int
    extra_llm_calls: int
    """Of the turn's allowance. The answer's own calls are not counted."""
    extraction: Extraction | None
    manifest: Manifest
    """Of the last request."""


class ToolResult(NamedTuple):
    sent: str
    stored: str
    """What the conversation keeps. It has no memory's text, which would outlive a delete there."""


class Turn:
    """One turn. Nothing of it is stored unless the answer is complete."""

    def __init__(self, workspace: Workspace, inputs: TurnInputs, on_text: Callable[[str], None]) -> None:
        self._workspace = workspace
        self._gathered, self._recaller = gather(workspace, inputs)
        self._gate = self._recaller.gate
        self._llm = Llm(workspace.settings.llm, workspace.environ)
        self._on_text = on_text
        self._recalls: list[Recall] = []
        asked = self._gathered.window.asked
        if names := ", ".join(region.source for region in inputs.attachments):
            asked = asked._replace(content=f"{asked.content}\n\n(attached: {names})")
        self._messages = [] if asked.number else [asked]
        """What the conversation gains."""
        self._reasoning: dict[int, str] = {}
        """By the place in `_messages` of the one that it led to."""
        self._log(self._recaller)

    def run(self) -> Answer:
        """Get the answer, store the turn, and learn from the conversation if that is due."""
        conversation = self._gathered.inputs.conversation.id
        reply, compiled = self._answer()
        self._store()
        store_manifest(self._workspace, compiled.manifest)
        self._mark_cited(reply.text)
        extraction = extract_if_due(self._workspace, conversation, self._gate)
        calls = sum(len(message.tool_calls) for message in self._messages)
        return Answer(reply.text, conversation, calls, self._gate.used, extraction, compiled.manifest)

    def _answer(self) -> tuple[Reply, Compiled]:
        """Serve tool calls until the model answers. After the last round allowed, it gets no tools."""
        for rounds_left in range(self._gathered.settings.context.max_tool_rounds, -1, -1):
            reply, compiled = self._send(with_tools=rounds_left > 0)
            if not (reply.tool_calls and rounds_left):
                break
            self._serve(reply)
        if reply.finish_reason == "length":
            if not reply.text.strip():
                raise ProviderError(
                    "the LLM reached its token limit before it gave any answer. Raise context.output_tokens."
                )
            self._workspace.notify("The answer was cut off at its limit. context.output_tokens raises it.")
        if not reply.text.strip():
            raise ProviderError("the LLM gave no answer. The turn was not stored; try again.")
        self._add_reply(reply, ())
        return reply, compiled

    def _store(self) -> None:
        db, conversation = self._workspace.db, self._gathered.inputs.conversation
        with db.write():
            stored = conversations.append(db, conversation, self._messages)
            texts = {stored[at].number: conversations.storable(text) for at, text in self._reasoning.items()}
            requests.put_reasoning(db, conversation.id, self._gathered.settings.llm.model, texts)

    def _mark_cited(self, answer: str) -> None:
        for recall in self._recalls:
            given = (*recall.shown, *recall.episodes)
            uris = relied_on(answer, cited(answer, [shown.uri for shown in given]))
            if used := [shown.id for shown in given if shown.uri in uris]:
                keep_prompt = self._workspace.settings.log.keep_prompts
                feedback.infer_use(self._workspace.db, recall.query_id, used, keep_prompt=keep_prompt)

    def _send(self, *, with_tools: bool) -> tuple[Reply, Compiled]:
        """Send the request, and again under a smaller budget if the provider finds it too long."""
        gathered = self._gathered
        compiled = arrange(gathered, self._recaller.recall)
        while True:
            try:
                reply = self._llm.stream(
                    compiled.messages,
                    tools=compiled.tools if with_tools else (),
                    on_text=self._on_text,
                    max_tokens=gathered.settings.output_tokens or None,
                )
            except ContextOverflow as overflow:
                advice = "Check context.window_tokens and context.output_tokens."
                gathered.budget = Budget(int(compiled.manifest.tokens * _SHARE_AFTER_OVERFLOW), "overflow")
                try:
                    compiled = arrange(gathered, self._recaller.recall)
                except TooLarge:
                    raise ProviderError(f"{overflow} Nothing more can be left out. {advice}") from None
                self._workspace.notify(f"The provider found the request too long, so less is sent. {advice}")
            except ProviderError as error:
                if "reasoning_effort" in str(error):
                    advice = 'Give it a value in llm.extra_body, such as {"reasoning_effort": "none"}.'
                    raise ProviderError(f"{error} {advice}") from None
                if compiled.tools and re.search("(?i)support.*tool|tool.*support", str(error)):
                    raise ProviderError(f"{error} Set context.supports_tools to false.") from None
                raise
            else:
                return reply, compiled

    def _serve(self, reply: Reply) -> None:
        """Answer the calls, and make them the exchange that the next request must hold."""
        gathered, calls = self._gathered, reply.tool_calls
        if reply.text:
            self._on_text("\n\n")
        room = gathered.budget.tokens // (4 + len(calls))
        message, sent, stored = reply.message(), [], []
        for call in calls:
            result = self._result(call, room)
            sent.append({"role": "tool", "tool_call_id": call.id, "content": result.sent})
            stored.append(Message(Role.TOOL, result.stored, tool_call_id=call.id))
        gathered.regions = [  # earlier exchanges may now be left out
            replace(region, required=False) if region.number else region for region in gathered.regions
        ]
        gathered.regions.append(
            Region(
                "this_turn",
                ", ".join(call.name if gathered.offers(call.name) else "unknown tool" for call in calls),
                Priority.THIS_TURN,
                messages=(message, *sent),
                required=True,
                number=_UNSTORED + len(self._messages),
            )
        )
        self._add_reply(reply, tuple(message["tool_calls"]))
        self._messages += stored

    def _add_reply(self, reply: Reply, calls: tuple[dict[str, Any], ...]) -> None:
        if reply.reasoning:
            self._reasoning[len(self._messages)] = reply.reasoning
        agent = self._gathered.inputs.conversation.agent
        self._messages.append(Message(Role.ASSISTANT, reply.text, agent, tool_calls=calls))

    def _result(self, call: ToolCall, room: int) -> ToolResult:
        """Run a tool call. A faulty one is answered with what is wrong, so that the model can mend it."""
        parsed = parse_json(call.arguments)
        arguments = parsed if isinstance(parsed, dict) else {}
        try:
            if call.name == provider.RECALL:
                return self._recall(arguments.get("query"), room)
            if call.name == provider.READ:
                return self._read(arguments, room)
            raise InputError(f"there is no tool {call.name}.")
        except MemoraError as error:
            return ToolResult(f"Error: {error}", f"Error: {error}")

    def _recall(self, query: object, room: int) -> ToolResult:
        if not isinstance(query, str) or not query.strip():
            raise InputError("query must be the words to look for.")
        inputs = self._gathered.inputs
        request = Request(query, inputs.conversation.scope, inputs.now, asked=True)
        recaller = Recaller(self._workspace, request, self._gate)
        found = recaller.memories(Region("memories", "recall", Priority.MEMORIES), room)
        self._log(recaller)
        if not found.hits:
            return ToolResult(f"No memory: {found.detail}.", f"No memory: {found.detail}.")
        return ToolResult(
            found.text, f"Recalled {found.source}. Their text is not kept here; recall again for it."
        )

    def _read(self, arguments: dict[str, Any], room: int) -> ToolResult:
        offset, limit = arguments.get("offset") or 0, arguments.get("limit") or history.PAGE_CHARS
        if not (isinstance(offset, int) and isinstance(limit, int)):
            raise InputError("offset and limit must be whole numbers.")
        conversation, reference = self._gathered.inputs.conversation, str(arguments.get("reference"))
        page = history.read_reference(self._workspace.db, conversation.id, reference, offset, limit)
        text = page.within(room).for_model()
        return ToolResult(text, text)

    def _log(self, recaller: Recaller) -> None:
        recaller.log()
        if recaller.recall:
            self._recalls.append(recaller.recall)
