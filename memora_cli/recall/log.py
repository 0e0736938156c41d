"""Storing a recall's result, and bringing it back."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from memora_cli.errors import StoreError
from memora_cli.memory import iso
from memora_cli.recall.action import Action
from memora_cli.recall.result import Candidate, Reading, Recall
from memora_cli.settings.recall import Log
from memora_cli.store import feedback, log
from memora_cli.store.database import Database
from memora_cli.text.digests import digest
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import ends_of, plain
from memora_cli.workspace import Workspace

_PROMPT_CHARS = 4000


def record(workspace: Workspace, recall: Recall, session: str | None = None) -> Recall:
    """Log a recall. If that fails it is returned all the same, with a notice."""
    is_briefing = recall.action and recall.action.kind in log.BRIEFINGS
    has_prompt = workspace.settings.log.keep_prompts and not is_briefing
    row = log.Logged(
        recall.query_id,
        iso(recall.at),
        workspace.channel,
        session,
        *recall.scope,
        preset=recall.preset,
        outcome=recall.outcome,
        elapsed_ms=recall.elapsed_ms,
        llm_calls=recall.llm_calls,
        merged=len(recall.candidates),
        shown=len(recall.shown),
        prompt=ends_of(recall.prompt, _PROMPT_CHARS, " … ") if has_prompt else None,
        tokens=estimate_tokens(recall.block),
    )
    try:
        if recall.block or not (recall.action and session):  # a session has ten silent actions a prompt
            _append(workspace, recall, row)
        for candidate in recall.candidates:
            if text := candidate.spared:
                log.note_spared(workspace.db, row, candidate.id, digest(text), estimate_tokens(text))
    except StoreError as error:
        return replace(recall, notices=(*recall.notices, f"This recall was not logged: {error}"))
    return recall


def _append(workspace: Workspace, recall: Recall, row: log.Logged) -> None:
    db, settings = workspace.db, workspace.settings.log
    shown = [_shown(memory) for memory in recall.shown]
    shown += [_shown(episode)._replace(is_episode=True) for episode in recall.episodes]
    trace = json.dumps(plain(_as_logged(recall, settings)), ensure_ascii=False, separators=(",", ":"))
    keep_since = recall.at - timedelta(days=settings.retention_days)
    with db.write(wait_ms=log.WAIT_MS, durable=False):
        log.append(db, row, trace, shown, keep_since, recall.action.kind if recall.action else None)
        feedback.keep_key(db, recall.query_id, recall.key, keep_words=settings.keep_prompts)


def _as_logged(recall: Recall, settings: Log) -> Recall:
    """Return a recall without the text of what it found, and without the prompt's words unless allowed."""

    def stripped(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
        kept = [
            replace(candidate, text="", memory=None)
            for candidate in candidates
            if candidate.rank <= settings.max_candidates or candidate.status == "shown"
        ]
        return tuple(kept if settings.keep_prompts else map(_without_cues, kept))

    memories, episodes = stripped(recall.candidates), stripped(recall.episode_candidates)
    recall = replace(recall, prompt="", block="", candidates=memories, episode_candidates=episodes)
    if settings.keep_prompts:
        return recall
    action = recall.action and Action(kind=recall.action.kind)
    return replace(recall, reading=Reading(intent=recall.reading.intent), action=action)


def replay(db: Database, name: str) -> Recall:
    """Return a logged recall with its uses since. `name` is a query id, the start of one, or `last`."""
    row = log.find(db, name)
    recall = Recall.from_json(json.loads(log.trace(db, row.query_id)))
    used = {shown.memory_id for shown in log.shown(db, row.query_id) if shown.used_at}

    def with_uses(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
        return tuple(replace(found, status="used") if found.id in used else found for found in candidates)

    remarks = recall.remarks
    if row.merged > len(recall.candidates):
        kept = len(recall.candidates)
        remarks += (f"The log keeps {kept} of {row.merged} candidates (log.max_candidates).",)
    return replace(
        recall,
        prompt=row.prompt or "",
        candidates=with_uses(recall.candidates),
        episode_candidates=with_uses(recall.episode_candidates),
        remarks=remarks,
    )


def _shown(candidate: Candidate) -> log.Shown:
    tokens = estimate_tokens(f"{candidate.uri} {candidate.text}")
    return log.Shown(candidate.id, candidate.uri, candidate.score, tokens=tokens)


def _without_cues(candidate: Candidate) -> Candidate:
    return replace(candidate, hits={stage: hit._replace(cues=()) for stage, hit in candidate.hits.items()})
