"""What each hook does with its event."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from memora_cli.agents import loaded, repairs
from memora_cli.agents.event import Event
from memora_cli.agents.hosts import Payload
from memora_cli.agents.launch import Call
from memora_cli.errors import ModelLate, StoreError
from memora_cli.facade import Memora
from memora_cli.history import following
from memora_cli.memory import Scope, new_id
from memora_cli.recall.action import Action
from memora_cli.recall.log import record
from memora_cli.recall.request import Request
from memora_cli.recall.session import LONGEST_PROMPT, Briefing, Session
from memora_cli.store import consents
from memora_cli.text.dates import clock_of
from memora_cli.text.safe import count, dump_json, ends_of
from memora_cli.worker import jobs

# Worded as facts: agents distrust injected commands.
GUIDE = "The memora tools recall, remember and correct long-term notes."
_TURNED_BACK = (
    "This call has not run. The user asked that the rule below be read before such an action. "
    "If the call is right under it, the same call will now go through."
)
_RULES_OWED = "compacted"
"""The handover by which the next event brings the opening."""
_RECALL_SHARE = 0.9
"""Of the time that remains, so that even a late recall is logged."""


class Hook:
    """Answers one event through `write`, by a deadline on the monotonic clock."""

    def __init__(
        self, memora: Memora, call: Call, event: Event, write: Callable[[str], None], deadline: float
    ) -> None:
        self._memora = memora
        self._call = call
        self._event = event
        self._write = write
        self._deadline = deadline
        self._workspace = workspace = memora.workspace
        workspace.folder = event.host.folder
        workspace.confined = True
        self._is_borrowed = event.host.name not in ("", call.channel)
        """Whether another agent is running the hook that was installed for Claude Code."""
        if self._is_borrowed:
            workspace.channel = event.host.name
        self._main_session = Session(workspace, event.session)
        self._session = Session(workspace, event.context)
        """That of the model which the event is about. It may be a subagent."""

    def respond(self) -> Sequence[str]:
        """Answer the event, and return the warnings. A store that is busy doesn't keep back the answer."""
        if (self._is_borrowed and self._has_own_hooks()) or self._workspace.is_off():
            return ()
        if self._event.name == "InstructionsLoaded":
            loaded.note_report(self._workspace, self._event)
            return ()
        if not self._event.host.names_subagents and self._event.session:
            self._event = self._event._replace(subagent=self._running_subagent())
            self._session = Session(self._workspace, self._event.context)
        if self._event.name not in ("PreToolUse", "PreCompact", "Stop", "SessionEnd"):
            repairs.follow_sources(self._memora)
        responses: dict[str, Callable[[], Sequence[str] | None]] = {
            "SessionStart": self._start,
            "SubagentStart": self._start_subagent,
            "PreCompact": self._note_compaction,
            "UserPromptSubmit": self._prompt,
            "PreToolUse": self._before_tool,
            "Stop": self._stop,
            "SessionEnd": self._end,
        }
        warnings = responses.get(self._event.name, self._after_tool)() or ()
        if self._event.name in ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"):
            self._follow_history()
        return warnings

    def _follow_history(self) -> None:
        """Start the history's job if anything is new. This session's own growth counts once its turn ends."""
        workspace, event = self._workspace, self._event
        if not following.is_followed(workspace):
            return
        if event.name == "Stop" and event.host.has_known_transcript:
            is_due = following.has_news(workspace, transcript=event.transcript)
        elif event.name in ("Stop", "SessionEnd"):
            is_due = True
        else:
            is_due = following.has_news(workspace, except_session=event.session)
        if is_due:
            following.start(workspace)

    @cached_property
    def _scope(self) -> Scope:
        return self._workspace.scope()

    @cached_property
    def _loaded(self) -> dict[str, str]:
        return loaded.in_session(self._workspace, self._event)

    def _running_subagent(self) -> str:
        """Name the subagent that a tool call is from, if it comes between a task's start and its end."""
        session, action = self._main_session, self._event.action
        if action is None:  # between turns, even after a task that the user refused
            while session.take("subagent"):
                pass
        elif action.kind != "task":
            return session.waiting("subagent") or ""
        elif self._event.name == "PreToolUse":
            session.leave("subagent", new_id())
        else:
            session.take("subagent")
        return ""

    def _start(self) -> None:
        session, source = self._session, self._event.source
        if source in self._event.host.unheard_starts and session.name:
            session.forget(only_passages=False)
            session.leave(_RULES_OWED)
            return
        keeps_context = source in ("resume", "fork")
        self._loaded = loaded.without_session(self._workspace, self._event.host)
        opening = self._opening(session.known() if keeps_context else frozenset())
        self._inject(opening.text)
        self._workspace.models.warm()
        repairs.mend(self._workspace)
        if session.name and not keeps_context:
            session.forget(only_passages=source == "compact")
            session.take(_RULES_OWED)
        loaded.in_session(self._workspace, self._event, is_new=True)
        session.note_given(opening)

    def _start_subagent(self) -> Sequence[str]:
        """Give the standing rules, and recall for the task that the call which started it has left."""
        if not self._event.subagent:
            return ()
        opening = self._opening(self._session.known(), with_guide=False)
        parent = self._main_session
        task = parent.take(f"task {self._event.subagent_type}") or parent.take("task ")
        if task:
            return self._recall(self._request(action=Action(text=task, kind="task")), opening)
        self._inject(opening.text)
        self._session.note_given(opening)
        return ()

    def _note_compaction(self) -> None:
        """Forget what was given. Where no start follows, the next event brings the opening."""
        session = self._session
        if session.name:
            session.forget(only_passages=True)
            if session.waiting(_RULES_OWED) is None:
                session.leave(_RULES_OWED)

    def _prompt(self) -> Sequence[str]:
        # Recall refuses a huge prompt, but the question around a pasted log deserves an answer.
        prompt = ends_of(self._event.prompt.strip(), LONGEST_PROMPT)
        if not prompt or _is_task_report(prompt):
            return ()
        reply = self._session.waiting("reply")
        warnings = self._recall(self._request(prompt)._replace(last_reply=reply or ""))
        if reply:
            self._session.take("reply")
        self._session.take(consents.ENDED)  # it has been resumed
        return warnings

    def _before_tool(self) -> None:
        """Apply the guards. One is recorded before it turns a call back, so any fault lets the call pass."""
        event, session = self._event, self._session
        if not (event.session and event.action):
            return
        if event.action.kind == "task":
            if "SubagentStart" in event.host.events.values():
                self._main_session.leave_words(f"task {event.subagent_type}", event.action.text)
        elif unmet := session.unmet_guards(self._request()):
            from memora_cli.agents.guards import guards_against

            guards = guards_against(event, event.action, unmet, self._scope)
            if time.monotonic() > self._deadline:  # nobody would hear the reason, so the guards stay unmet
                raise ModelLate
            if guards and (reason := session.meet_guards(guards, _TURNED_BACK, self._deadline)):
                self._print(event.host.refusal(event.payload, reason.text))
                session.note_given(reason)

    def _after_tool(self) -> Sequence[str]:
        return self._recall(self._request(action=self._event.action))

    def _stop(self) -> None:
        """Take note of the turn, and print nothing: an agent takes output here as a reason to go on."""
        event = self._event
        if not event.session:
            return
        if self._workspace.settings.extraction.capture_turns and event.transcript and not event.continued:
            command = ["conversation", "import", event.transcript, "--skip-deleted"]
            command += ["--conversation", event.session]
            if event.reply:
                command += ["--last-reply", "-"]
            jobs.start(self._workspace, command, stdin=event.reply)
        if event.reply:
            self._session.note_reply(event.reply)

    def _end(self) -> None:
        """Record that the session is over, so that learning needn't wait until it is idle."""
        if self._event.session and self._main_session.waiting(consents.ENDED) is None:
            self._main_session.leave(consents.ENDED)
        self._stop()

    def _request(self, prompt: str = "", action: Action | None = None) -> Request:
        now = time.monotonic()
        return Request(
            prompt,
            self._scope,
            clock_of(None),
            session=self._session.name or None,
            tools=self._call.tools and not self._is_borrowed,
            action=action,
            deadline=now + (self._deadline - now) * _RECALL_SHARE,
            tree=self._workspace.tree(),
        )

    def _recall(self, request: Request, opening: Briefing | None = None) -> Sequence[str]:
        """Give the agent what a request recalls, after any `opening`, and return the warnings."""
        workspace = self._workspace
        opening = opening or self._overdue_opening()
        self._session.note_given(opening)
        recall = self._session.recall(request._replace(loaded=self._loaded))
        self._inject("\n".join(filter(None, [opening.text, recall.block])))
        recall = record(workspace, recall, request.session)
        if recall.outcome == "skipped":
            raise ModelLate  # its own notice would name the shortened deadline
        if recall.outcome == "degraded":
            repairs.mend(workspace)
        if recall.outcome == "degraded" and workspace.settings.embedding.provider == "none":
            return recall.notices[1:]  # the first says that words alone were used, as was asked for
        return recall.notices

    def _overdue_opening(self) -> Briefing:
        """Return the opening for a context that began without an event that could give it."""
        host, events = self._event.host, self._event.host.events.values()
        compaction = "" if self._event.subagent else host.unannounced_compaction(self._event.transcript)
        if compaction and self._session.waiting(compaction) is None:
            self._note_compaction()
            self._session.leave(compaction)
        if "PreCompact" in events and self._session.take(_RULES_OWED) is not None:
            return self._opening(frozenset())
        if self._event.subagent and events and "SubagentStart" not in events:
            return self._opening(self._session.known(), with_guide=False)
        return Briefing()

    def _opening(self, known: frozenset[str], *, with_guide: bool = True) -> Briefing:
        preface = GUIDE if with_guide and not self._is_borrowed else ""
        request = self._request()._replace(known=known, loaded=self._loaded)
        # Most subagents only look around. One that needs a habit gets it for its task or action.
        return self._session.opening(request, preface, with_habits=not self._event.subagent)

    def _has_own_hooks(self) -> bool:
        """Tell whether the agent that borrowed this hook from Claude Code will run one of its own too."""
        from memora_cli.agents.settings_file import is_connected

        return is_connected(self._event.host) or is_connected(self._event.host.other_level())

    def _inject(self, text: str) -> None:
        """Print the text for the model, and any news for the user."""
        event = self._event
        output = dict(event.host.context(event.payload, event.name, text)) if text else {}
        if lessons := self._untold_lessons():
            found = count(lessons, "new lesson")
            output["systemMessage"] = f"memora found {found} in your past sessions. See `memora review`."
        if output:
            self._print(output)

    def _untold_lessons(self) -> int:
        """Return how many lessons the user has yet to hear of, if they would see this event's message."""
        event = self._event
        if event.name in ("SessionStart", "UserPromptSubmit") and event.host.shows_messages(event.payload):
            with suppress(StoreError):  # a later event will tell
                return consents.take_untold(self._workspace.db, self._scope.project)
        return 0

    def _print(self, output: Payload) -> None:
        self._write(dump_json(output) + "\n")


def _is_task_report(prompt: str) -> bool:
    """Tell whether a prompt is only Claude Code's notice that a background task has ended."""
    return prompt.startswith("<task-notification>") and prompt.endswith("</task-notification>")
