"""What each hook does with its event."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from memora_cli.agents import background
from memora_cli.agents.event import EVENTS, Call, Event
from memora_cli.api import Memora
from memora_cli.errors import ModelLate
from memora_cli.memory import MAX_TEXT_BYTES, utc_now
from memora_cli.recall.block import cited
from memora_cli.store import log, sessions
from memora_cli.text.safe import dump_json

_RECALL_SHARE = 0.9
"""Of the time that remains, so that even a late recall is logged."""
_LONGEST_PROMPT = MAX_TEXT_BYTES // 5


@dataclass
class Hook:
    memora: Memora
    call: Call
    event: Event
    write: Callable[[str], None]
    deadline: float

    def respond(self) -> Sequence[str]:
        """Return the warnings. The agent is answered before any write, in case the store is busy."""
        self.memora.workspace.folder = self.event.folder
        return {"prompt": self._prompt, "start": self._start, "stop": self._stop}[self.call.hook]() or ()

    def _prompt(self) -> Sequence[str]:
        from memora_cli.recall.log import record

        workspace, session = self.memora.workspace, self.event.session
        prompt = _ends_of(self.event.prompt.strip())
        if not prompt or _is_task_report(prompt):
            return ()
        known = sessions.known(workspace.db, session)
        self._hurry_recall()
        recall = self.memora.recall(
            prompt, session=session or None, tools=self.call.tools, known=known, log=False
        )
        self._inject(recall.block)
        recall = record(workspace, recall, session or None)
        if session:
            sessions.give(workspace.db, session, [one.source for one in recall.shown])
        if recall.outcome == "skipped":
            raise ModelLate  # its own notice would name the shortened deadline
        if recall.outcome == "degraded":
            background.mend(workspace, self.call.settings)
            if workspace.settings.embedding.provider == "none":
                return recall.notices[1:]  # the first says that words alone were used, as was asked for
        return recall.notices

    def _start(self) -> None:
        from memora_cli.agents.briefing import brief

        workspace, session = self.memora.workspace, self.event.session
        keeps_context = self.event.source in ("resume", "fork")
        known = sessions.known(workspace.db, session) if keeps_context else []
        given, text = brief(workspace, known, tools=self.call.tools)
        self._inject(text)
        workspace.models.warm()
        background.mend(workspace, self.call.settings)
        if session:
            if not keeps_context:
                retention = timedelta(days=workspace.settings.log.retention_days)
                sessions.forget(workspace.db, session, utc_now() - retention)
            sessions.give(workspace.db, session, given)

    def _stop(self) -> None:
        """It prints nothing: an agent takes a stop hook's output as a reason to go on."""
        workspace, event = self.memora.workspace, self.event
        if not event.session:
            return
        if workspace.settings.extraction.capture_turns and event.transcript and not event.continued:
            command = ["conversation", "import", event.transcript, "--conversation", event.session]
            command += ["--last-reply", "-"] if event.reply else []
            background.start(workspace, command, self.call.settings, stdin=event.reply)
        if "://" in event.reply:
            showings = sessions.showings(workspace.db, event.session, workspace.channel)
            uris = cited(event.reply, [showing.uri for showing in showings])
            for showing in showings:
                if showing.uri in uris:
                    log.mark_used(workspace.db, showing.query_id, [showing.memory_id])

    def _hurry_recall(self) -> None:
        """Recall starts a clock of its own, and the hook has already spent some of the time."""
        workspace = self.memora.workspace
        left_ms = max(1, int((self.deadline - time.monotonic()) * 1000 * _RECALL_SHARE))
        settings = workspace.settings.changed({"recall.safety.timeout_ms": left_ms})
        workspace.loaded = workspace.loaded._replace(settings=settings)

    def _inject(self, text: str) -> None:
        if text:
            output = {"hookEventName": EVENTS[self.call.hook], "additionalContext": text}
            self.write(dump_json({"hookSpecificOutput": output}) + "\n")


def _is_task_report(prompt: str) -> bool:
    """Claude Code announces the end of a background task as if the user had typed it."""
    return prompt.startswith("<task-notification>") and prompt.endswith("</task-notification>")


def _ends_of(prompt: str) -> str:
    """Recall refuses a huge prompt, but the question around a pasted log deserves an answer."""
    half = _LONGEST_PROMPT // 2
    return prompt if len(prompt) <= _LONGEST_PROMPT else f"{prompt[:half]}\n{prompt[-half:]}"
