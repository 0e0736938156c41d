"""What each hook does with its event."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from memora_cli.agents import briefing, repairs
from memora_cli.agents.arguments import Call
from memora_cli.agents.event import Event
from memora_cli.agents.hosts import Payload
from memora_cli.errors import ModelLate
from memora_cli.facade import Memora
from memora_cli.memory import MAX_TEXT_BYTES, new_id, utc_now
from memora_cli.recall.action import Action, matches
from memora_cli.recall.block import cited, without_blocks
from memora_cli.recall.log import record
from memora_cli.recall.recalling import clock_of
from memora_cli.recall.request import Request
from memora_cli.recall.session import recall_once
from memora_cli.store import hooks, index, sessions
from memora_cli.text.safe import dump_json, ends_of
from memora_cli.worker import jobs

_RECALL_SHARE = 0.9
"""Of the time that remains, so that even a late recall is logged."""
_LONGEST_PROMPT = MAX_TEXT_BYTES // 5
_LONGEST_HANDOVER = 4000


@dataclass
class Hook:
    memora: Memora
    call: Call
    event: Event
    write: Callable[[str], None]
    deadline: float
    """On the monotonic clock."""

    def __post_init__(self) -> None:
        self.workspace = workspace = self.memora.workspace
        workspace.folder, workspace.confined = self.event.host.folder, True
        self.is_borrowed = self.event.host.name not in ("", self.call.channel)
        if self.is_borrowed:
            workspace.channel = self.event.host.name

    def respond(self) -> Sequence[str]:
        """Answer the event, and return the warnings. A store that is busy doesn't keep back the answer."""
        if (self.is_borrowed and self._has_own_hooks()) or self.workspace.is_off():
            return ()
        if not self.event.host.names_subagents and self.event.session:
            self.event = self.event._replace(subagent=self._running_subagent())
        if self.event.name not in ("PreToolUse", "PreCompact", "Stop"):
            repairs.follow_sources(self.memora)
        responses: dict[str, Callable[[], Sequence[str] | None]] = {
            "SessionStart": self._start,
            "SubagentStart": self._start_subagent,
            "PreCompact": self._note_compaction,
            "UserPromptSubmit": self._prompt,
            "PreToolUse": self._before_tool,
            "Stop": self._stop,
        }
        return responses.get(self.event.name, self._after_tool)() or ()

    def _running_subagent(self) -> str:
        """Name the subagent that a tool call is from, if it comes between a task's start and its end."""
        db, session, action = self.workspace.db, self.event.session, self.event.action
        if action is None:  # between turns, even after a task that the user refused
            while hooks.take(db, session, "subagent"):
                pass
        elif action.kind != "task":
            return hooks.waiting(db, session, "subagent") or ""
        elif self.event.name == "PreToolUse":
            hooks.leave(db, session, "subagent", new_id())
        else:
            hooks.take(db, session, "subagent")
        return ""

    def _start(self) -> None:
        workspace, context = self.workspace, self.event.context
        keeps_context = self.event.source in ("resume", "fork")
        opening = self._briefing(sessions.known(workspace.db, context) if keeps_context else [])
        self._inject(opening.text)
        workspace.models.warm()
        repairs.mend(workspace)
        if context and not keeps_context:
            self._forget(guards=self.event.source != "compact")
            hooks.take(workspace.db, context, "compacted")
        briefing.note_given(workspace.db, context, opening)

    def _start_subagent(self) -> Sequence[str]:
        """The event lacks the task, which the call that started the subagent has left for it."""
        event, db = self.event, self.workspace.db
        if not event.subagent:
            return ()
        opening = self._briefing(sessions.known(db, event.context), guide=False)
        task = hooks.take(db, event.session, f"task {event.subagent_type}")
        if task := task or hooks.take(db, event.session, "task "):
            return self._recall(self._request("", Action(text=task, kind="task")), opening)
        self._inject(opening.text)
        briefing.note_given(db, event.context, opening)
        return ()

    def _note_compaction(self) -> None:
        """Where no start follows a compaction, the next event brings the standing rules."""
        if self.event.context:
            self._forget(guards=False)
            if hooks.waiting(self.workspace.db, self.event.context, "compacted") is None:
                hooks.leave(self.workspace.db, self.event.context, "compacted")

    def _prompt(self) -> Sequence[str]:
        db, context = self.workspace.db, self.event.context
        # Recall refuses a huge prompt, but the question around a pasted log deserves an answer.
        prompt = ends_of(self.event.prompt.strip(), _LONGEST_PROMPT)
        if not prompt or _is_task_report(prompt):
            return ()
        reply = hooks.waiting(db, context, "reply")
        warnings = self._recall(self._request(prompt)._replace(last_reply=reply or ""))
        if reply:
            hooks.take(db, context, "reply")
        return warnings

    def _before_tool(self) -> None:
        """A guard is recorded before it turns a call back: any fault then lets the call through."""
        event, db = self.event, self.workspace.db
        if not (event.session and event.action):
            return
        if event.action.kind == "task":
            if "SubagentStart" in event.host.events.values():
                self._leave(event.session, f"task {event.subagent_type}", event.action.text)
        elif guards := hooks.unmet_guards(db, event.context, self._request().filter):
            action = event.action.within(self.workspace.folder)
            met = [guard for guard in guards if matches(guard, action)]
            if met and (reason := briefing.refusal(db, hooks.meet_guards(db, event.context, met))).text:
                self._print(event.host.refusal(event.payload, reason.text))
                briefing.note_given(db, event.context, reason)

    def _after_tool(self) -> Sequence[str]:
        return self._recall(self._request("", self.event.action))

    def _stop(self) -> None:
        """It prints nothing: an agent takes a stop hook's output as a reason to go on."""
        workspace, event = self.workspace, self.event
        if not event.session:
            return
        if workspace.settings.extraction.capture_turns and event.transcript and not event.continued:
            command = ["conversation", "import", event.transcript, "--conversation", event.session]
            command += ["--last-reply", "-"] if event.reply else []
            jobs.start(workspace, command, stdin=event.reply)
        if event.reply:
            hooks.drop_handovers(workspace.db, event.context)
            self._leave(event.context, "reply", event.reply)
        if "://" in event.reply:
            self._count_uses()

    def _count_uses(self) -> None:
        from memora_cli.store.feedback import infer_use
        from memora_cli.text.citations import relied_on

        workspace, reply = self.workspace, self.event.reply
        showings = sessions.showings(workspace.db, self.event.context, workspace.channel)
        uris = relied_on(without_blocks(reply), cited(reply, [showing.uri for showing in showings]))
        keep_prompt = workspace.settings.log.keep_prompts
        for showing in showings:
            if showing.uri in uris:
                infer_use(workspace.db, showing.query_id, [showing.memory_id], keep_prompt=keep_prompt)

    def _request(self, prompt: str = "", action: Action | None = None) -> Request:
        now = time.monotonic()
        return Request(
            prompt,
            self.workspace.scope(),
            clock_of(None),
            session=self.event.context or None,
            tools=self.call.tools and not self.is_borrowed,
            action=action,
            deadline=now + (self.deadline - now) * _RECALL_SHARE,
            tree=self.workspace.tree(),
        )

    def _recall(self, request: Request, opening: briefing.Briefing | None = None) -> Sequence[str]:
        """Give the agent what a request recalls, after any `opening`, and return the warnings."""
        workspace, context = self.workspace, self.event.context
        if opening := opening or self._overdue_briefing():
            briefing.note_given(workspace.db, context, opening)
        recall = recall_once(workspace, request, context)
        self._inject("\n".join(filter(None, [opening and opening.text, recall.block])))
        recall = record(workspace, recall, request.session)
        if recall.outcome == "skipped":
            raise ModelLate  # its own notice would name the shortened deadline
        if recall.outcome == "degraded" or (request.prompt and index.outdated(workspace.db, 1)):
            repairs.mend(workspace)
        if recall.outcome == "degraded" and workspace.settings.embedding.provider == "none":
            return recall.notices[1:]  # the first says that words alone were used, as was asked for
        return recall.notices

    def _overdue_briefing(self) -> briefing.Briefing | None:
        """Return the standing rules for a context that began without an event that could give them."""
        db, context, events = self.workspace.db, self.event.context, self.event.host.events.values()
        if "PreCompact" in events and hooks.take(db, context, "compacted") is not None:
            return self._briefing([])
        if self.event.subagent and events and "SubagentStart" not in events:
            return self._briefing(sessions.known(db, context), guide=False)
        return None

    def _briefing(self, known: Sequence[str], *, guide: bool = True) -> briefing.Briefing:
        request = self._request()._replace(known=frozenset(known))
        return briefing.brief(self.workspace, request, self.event.host, guide=guide and not self.is_borrowed)

    def _forget(self, *, guards: bool) -> None:
        db, context = self.workspace.db, self.event.context
        keep_since = utc_now() - timedelta(days=self.workspace.settings.log.retention_days)
        sessions.forget(db, context, keep_since)
        if guards:
            hooks.forget(db, context, keep_since)

    def _leave(self, session: str, kind: str, text: str) -> None:
        """Keep a piece of the conversation for a later hook, if the store may hold prompts."""
        from memora_cli.text.secrets import redact

        if self.workspace.settings.log.keep_prompts:
            text = redact(ends_of(without_blocks(text), _LONGEST_PROMPT)).text
            hooks.leave(self.workspace.db, session, kind, ends_of(text, _LONGEST_HANDOVER))

    def _has_own_hooks(self) -> bool:
        """Tell whether the agent that borrowed this hook from Claude Code will run one of its own too."""
        from memora_cli.agents.hook_files import is_connected

        return is_connected(self.event.host) or is_connected(self.event.host.other_level())

    def _inject(self, text: str) -> None:
        if text:
            self._print(self.event.host.context(self.event.payload, self.event.name, text))

    def _print(self, output: Payload) -> None:
        self.write(dump_json(output) + "\n")


def _is_task_report(prompt: str) -> bool:
    """Claude Code announces the end of a background task as if the user had typed it."""
    return prompt.startswith("<task-notification>") and prompt.endswith("</task-notification>")
