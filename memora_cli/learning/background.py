"""Going on learning where the user has agreed: finished sessions, then new memories, within a budget."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from memora_cli.errors import MemoraError, ProviderError, SettingsError
from memora_cli.history.updating import as_long_as
from memora_cli.learning import backlog
from memora_cli.learning.conversations import learn_from
from memora_cli.memories.enrichment import Job, cues
from memora_cli.memories.enrichment.cues import Need
from memora_cli.memory import Status, iso, utc_now
from memora_cli.models.llm import NOT_CONFIGURED, Llm
from memora_cli.store import consents, conversations, enrichments, memories, meta
from memora_cli.store.consents import Consent
from memora_cli.store.filters import Filter
from memora_cli.worker import jobs
from memora_cli.workspace import Workspace

IDLE = timedelta(minutes=30)
"""A session that has been silent for so long counts as finished."""
PAUSE = timedelta(minutes=30)
"""After a failure, its provider is left alone for so long."""

_TOKENS_A_SESSION = 10_000
_SPENT = "background_tokens"


class Spending(NamedTuple):
    """What learning in the background has sent today, for all projects together."""

    provider: str
    spent: int
    budget: int
    failure: str | None = None
    """Why the last run failed, unless one has succeeded since."""
    retry_at: datetime | None = None

    def __str__(self) -> str:
        return f"through {self.provider}, {self.spent:,} of {self.budget:,} tokens sent today"


def offer(workspace: Workspace) -> str:
    """Say what learning in the background would send through the workspace's LLM, and about how much."""
    settings = workspace.settings
    budget = settings.extraction.daily_budget_tokens
    return (
        "what you typed in each finished session of this project, with the agent's replies, its failed "
        f"commands and related memories, and each new memory, to {Llm(settings.llm).recipient()}: about "
        f"{_TOKENS_A_SESSION:,} tokens a session, and at most {budget:,} a day."
    )


def has_answer(workspace: Workspace) -> bool:
    return consents.get(workspace.db, workspace.scope().project) is not None


def save_answer(workspace: Workspace, project: str, *, agreed: bool, includes_past: bool) -> None:
    """Keep whether a project goes on learning through the workspace's LLM."""
    provider = workspace.settings.llm.provider if agreed else None
    earlier = consents.get(workspace.db, project)
    if includes_past:
        since = datetime.fromtimestamp(0, UTC)
    elif earlier and earlier.provider == provider:
        since = earlier.since
    else:
        since = utc_now() + timedelta(seconds=1)  # what `init` has just imported may be of this second
    consents.put(workspace.db, project, Consent(provider, since))


def spending(workspace: Workspace) -> Spending | None:
    """Return today's spending, or None where this project doesn't learn in the background."""
    consent = _consent(workspace)
    if not (consent and consent.provider):
        return None
    budget = workspace.settings.extraction.daily_budget_tokens
    today = Spending(consent.provider, _spent_today(workspace), budget)
    if saved := meta.get(workspace.db, _failure_key(consent.provider)):
        failure, retry_at = json.loads(saved)
        return today._replace(failure=failure, retry_at=datetime.fromisoformat(retry_at))
    return today


def start_if_due(workspace: Workspace) -> None:
    """Start the job that calls `run`, if there is anything that it may send now."""
    consent = _consent(workspace)
    if not (consent and consent.provider and _tokens_left(workspace)):
        return
    if _finished_sessions(workspace, consent) or _lacking_cues(workspace, consent):
        jobs.start(workspace, ["conversation", "learn", "--in-background", "--llm", consent.provider])


def run(workspace: Workspace) -> None:
    """Read the finished sessions, then enrich the new memories. After a failure, the rest waits unread."""
    llm = workspace.settings.llm
    consent = _consent(workspace)
    if not (consent and consent.provider == llm.provider):
        return
    with as_long_as(workspace, lambda: _consent(workspace) == consent):
        for step in (_read_sessions, _enrich):
            if not (tokens := _tokens_left(workspace)):
                return
            failure = None
            try:
                step(workspace, consent, tokens)
            except MemoraError as error:
                failure = json.dumps([str(error), iso(utc_now() + PAUSE)])
            with workspace.db.write():
                meta.put(workspace.db, _failure_key(llm.provider), failure)


def _read_sessions(workspace: Workspace, consent: Consent, tokens: int) -> None:
    if not workspace.settings.llm.configured:
        raise SettingsError(NOT_CONFIGURED)
    db = workspace.db
    finished = [conversations.get(db, name) for name in _finished_sessions(workspace, consent)]
    learned = learn_from(workspace, backlog.load(db, finished), budget=tokens)
    _spend(workspace, learned.tokens)
    consents.add_untold(db, workspace.scope().project, len(learned.finds))
    if learned.error:
        raise ProviderError(learned.error)


def _enrich(workspace: Workspace, consent: Consent, tokens: int) -> None:
    needs = _lacking_cues(workspace, consent)
    job = Job(workspace, needs, workspace.folder)
    while job.planned_tokens() > tokens:
        needs = needs[: len(needs) // 2]
        job = Job(workspace, needs, workspace.folder)
    try:
        job.run()
    finally:
        _spend(workspace, job.tokens)


def _consent(workspace: Workspace) -> Consent | None:
    """Return the project's answer, unless `project off` or a setting has stopped learning."""
    settings = workspace.settings
    if not (settings.extraction.daily_budget_tokens and settings.history.enabled) or workspace.is_off():
        return None
    return consents.get(workspace.db, workspace.scope().project)


def _tokens_left(workspace: Workspace) -> int:
    """Return what may be sent now: nothing in a pause, or where the day's rest would cut a request short."""
    today = spending(workspace)
    if not today or (today.retry_at and today.retry_at > utc_now()):
        return 0
    left = today.budget - today.spent
    one_request = 2 * workspace.settings.extraction.max_input_tokens
    return left if left >= min(one_request, today.budget // 2) else 0


def _finished_sessions(workspace: Workspace, consent: Consent) -> list[str]:
    return consents.finished_sessions(workspace.db, workspace.scope(), consent.since, utc_now() - IDLE)


def _lacking_cues(workspace: Workspace, consent: Consent) -> list[Need]:
    """Return the new memories that lack examples, except those whose cues a person has taken back."""
    new = Filter(
        asker=workspace.scope(),
        statuses=(Status.ACTIVE,),
        created_since=consent.since,
        valid_at=utc_now(),
        tree=workspace.tree(),
    )
    needs = cues.needs(workspace.db, list(memories.matching(workspace.db, new, order="priority")))
    enriched = enrichments.written(workspace.db, (need.memory.id for need in needs))
    undone = {need.memory.id for need in needs if need.memory.id in enriched and not need.memory.examples}
    return [need for need in needs if not need.has_examples and need.memory.id not in undone]


def _spent_today(workspace: Workspace) -> int:
    by_day: dict[str, int] = json.loads(meta.get(workspace.db, _SPENT) or "{}")
    return by_day.get(_today(), 0)


def _spend(workspace: Workspace, tokens: int) -> None:
    with workspace.db.write():
        meta.put(workspace.db, _SPENT, json.dumps({_today(): _spent_today(workspace) + tokens}))


def _today() -> str:
    return f"{utc_now().astimezone():%Y-%m-%d}"


def _failure_key(provider: str) -> str:
    return f"background_failure {provider}"
