"""Storing a recall's result, and bringing it back."""

import json
from dataclasses import replace
from datetime import timedelta

from memora_cli.errors import StoreError
from memora_cli.memory import iso
from memora_cli.recall.action import Action
from memora_cli.recall.result import Candidate, Reading, Recall
from memora_cli.store import feedback, log
from memora_cli.store.database import Database
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import ends_of, plain
from memora_cli.workspace import Workspace

_PROMPT_CHARS = 4000


def record(workspace: Workspace, recall: Recall, session: str | None = None) -> Recall:
    """Log a recall. If that fails it is returned all the same, with a notice."""
    if recall.action and not recall.block and session:
        return recall  # a session has ten silent actions for each prompt
    settings = workspace.settings.log
    action_kind = recall.action.kind if recall.action else None
    has_prompt = settings.keep_prompts and action_kind not in log.BRIEFINGS
    kept = tuple(
        replace(candidate, text="", memory=None)
        for candidate in recall.candidates
        if candidate.rank <= settings.max_candidates or candidate.status == "shown"
    )
    stored = replace(recall, prompt="", block="", candidates=kept)
    if not settings.keep_prompts:
        reading = Reading(intent=recall.reading.intent)
        action = recall.action and Action(kind=recall.action.kind)
        candidates = tuple(map(_without_cues, stored.candidates))
        stored = replace(stored, reading=reading, action=action, candidates=candidates)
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
    shown = [_shown(candidate) for candidate in recall.shown]
    trace = json.dumps(plain(stored), ensure_ascii=False, separators=(",", ":"))
    try:
        with workspace.db.write(wait_ms=log.WAIT_MS, durable=False):
            keep_since = recall.at - timedelta(days=settings.retention_days)
            log.append(workspace.db, row, trace, shown, keep_since, action_kind)
            feedback.keep_key(workspace.db, recall.query_id, recall.key, keep_words=settings.keep_prompts)
    except StoreError as error:
        return replace(recall, notices=(*recall.notices, f"This recall was not logged: {error}"))
    return recall


def replay(db: Database, name: str) -> Recall:
    """Return a logged recall with its uses since. `name` is a query id, the start of one, or `last`."""
    row = log.find(db, name)
    recall = Recall.from_json(json.loads(log.trace(db, row.query_id)))
    used = {shown.memory_id for shown in log.shown(db, row.query_id) if shown.used_at}
    candidates = tuple(
        replace(candidate, status="used") if candidate.id in used else candidate
        for candidate in recall.candidates
    )
    remarks = recall.remarks
    if row.merged > len(candidates):
        remarks += (f"The log keeps {len(candidates)} of {row.merged} candidates (log.max_candidates).",)
    return replace(recall, prompt=row.prompt or "", candidates=candidates, remarks=remarks)


def _shown(candidate: Candidate) -> log.Shown:
    tokens = estimate_tokens(f"{candidate.uri} {candidate.text}")
    return log.Shown(candidate.id, candidate.uri, candidate.score, tokens=tokens)


def _without_cues(candidate: Candidate) -> Candidate:
    return replace(candidate, hits={stage: hit._replace(cues=()) for stage, hit in candidate.hits.items()})
