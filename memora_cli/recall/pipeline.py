"""The one line that every recall takes.

query → exact | glossary | semantic | lexical → merge → expand → rerank → select → block
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from memora_cli.errors import InputError, ModelError, ModelLate
from memora_cli.memory import MAX_TEXT_BYTES, utc_now
from memora_cli.models.gate import Gate
from memora_cli.recall import stages
from memora_cli.recall.calibration import calibration
from memora_cli.recall.expand import expand, lend
from memora_cli.recall.intent import classify
from memora_cli.recall.merge import in_order, merge
from memora_cli.recall.query import Query, Window, windows
from memora_cli.recall.request import Request
from memora_cli.recall.rerank import rerank
from memora_cli.recall.result import Candidate, Hits, Reading, Recall
from memora_cli.recall.rewrite import rewrite
from memora_cli.recall.routing import leaves_it_to_the_tool, route
from memora_cli.recall.scale import stage_weights
from memora_cli.recall.select import select
from memora_cli.recall.turn import Turn
from memora_cli.store import vectors
from memora_cli.text.safe import count
from memora_cli.text.secrets import redact
from memora_cli.text.tokens import has_han
from memora_cli.workspace import Workspace

_BY_WORDS: dict[str, stages.Stage] = {"exact": stages.exact, "lexical": stages.lexical}
_BY_MEANING: dict[str, stages.Stage] = {"glossary": stages.glossary, "semantic": stages.semantic}
_EMBEDDING_SHARE = 0.8
"""Of the time that remains, so that a late embedder leaves enough to answer from words."""


def run(workspace: Workspace, request: Request, gate: Gate | None = None) -> Recall:
    """Recall for one prompt. Nothing is logged here. Pass a gate to share a turn's allowance."""
    turn = Turn(workspace, request._replace(prompt=checked(request.prompt)), gate)
    settings, request = turn.settings, turn.request
    safety = settings.recall.safety
    intent = classify(" ".join(windows(request.prompt, safety.max_query_chars, safety.max_query_windows)))
    result = Recall(
        query_id=os.urandom(6).hex(),
        prompt=request.prompt,
        scope=request.scope,
        at=utc_now(),
        reading=Reading(intent=intent),
        routing=route(settings, request, intent, None),
        threshold=settings.recall.display.min_display_score,
    )
    if not leaves_it_to_the_tool(settings, request, intent):
        try:
            result = _answer(turn, result)
        except (TimeoutError, ModelLate):
            turn.outcome = "skipped"
            turn.notices.append(
                f"Recall was skipped: it passed recall.safety.timeout_ms ({safety.timeout_ms})."
            )
    return replace(
        result,
        outcome=turn.outcome,
        notices=tuple(turn.notices),
        downgrades=tuple(turn.downgrades),
        llm_calls=turn.llm_calls,
        timings=turn.clock.timings,
        elapsed_ms=turn.clock.elapsed_ms,
    )


def _answer(turn: Turn, result: Recall) -> Recall:
    query, candidates = rank(turn)
    remarks: tuple[str, ...] = ()
    bar = turn.bar
    if turn.settings.memory_evolution.on or turn.settings.extraction.persona_interpretation:
        from memora_cli.recall.evolution import with_derived

        candidates, remarks = with_derived(turn, candidates, lambda other: _search_again(other, query))
    with turn.clock.step("rerank", counts=not turn.workspace.patient):
        candidates, reranker = rerank(turn, query, candidates)
    with turn.clock.step("select"):
        confidence = (
            max(one.score for one in candidates) if candidates and turn.outcome == "complete" else None
        )
        routing = route(turn.settings, turn.request, query.intent, confidence)
        candidates, block = select(candidates, routing, turn.settings, turn.request, result.query_id)
    return replace(
        result,
        reading=query.reading(),
        routing=routing,
        candidates=tuple(candidates),
        block=block,
        budget_used=len(block),
        bar=bar,
        reranker=reranker,
        remarks=remarks,
    )


def rank(turn: Turn) -> tuple[Query, list[Candidate]]:
    """The line as far as the merged and expanded ranking. Words go first, in case the embedder is late."""
    clock = turn.clock
    has_embedder = _load_models(turn)
    with clock.step("query"):
        texts, intent, period = rewrite(turn)
    with clock.step("query", counts=not turn.workspace.patient):  # recent turns may need the segmenter loaded
        analyses = turn.workspace.models.analyse(texts, timeout=clock.remaining)
        # To an embedder, Traditional characters are another language.
        twins = [Window(analysis.simplified, analysis) for analysis in analyses if analysis.simplified]
        query = Query(turn.request.prompt, (*map(Window, texts, analyses), *twins), intent, period)
    with turn.workspace.db.until(clock.deadline):
        found = _search(turn, query, _BY_WORDS)
    if not clock.remaining:
        raise TimeoutError
    if has_embedder and query.windows:
        query, by_meaning = _search_by_meaning(turn, query)
        found |= by_meaning
    with clock.step("merged"):
        candidates = merge(turn, query, found)
    with clock.step("expanded"):
        if lent := expand(turn, query, candidates):
            candidates = in_order(lend(turn, candidates, lent), found | {"expanded": lent}, turn.settings)
    return query, candidates


def checked(prompt: str) -> str:
    """The prompt as it is searched for and logged: within the limit, and without credentials."""
    encoded = prompt.encode(errors="replace")
    if len(encoded) > MAX_TEXT_BYTES:
        raise InputError(f"the prompt is {len(encoded):,} bytes, and the limit is 1 MB. Give a part of it.")
    return redact(encoded.decode().replace("\0", " ")).text


def _load_models(turn: Turn) -> bool:
    """Whether there is an embedder whose vectors compare with the store's."""
    workspace = turn.workspace
    han = has_han(turn.request.prompt)
    with turn.clock.step("load", counts=not workspace.patient):
        try:
            workspace.embedder()
            workspace.models.load(han=han)
            calibration(workspace, None if workspace.patient else turn.clock.remaining * _EMBEDDING_SHARE)
        except ModelError as error:
            turn.degrade(f"Recalled from words alone: {error}")
            if han and workspace.patient:
                workspace.models.analyse(["中文"])  # loads jieba
            return False
    if waiting := vectors.count_pending(workspace.db):
        turn.degrade(
            f"{count(waiting, 'view')} of memories still lack a vector. `memora reindex` fills them in."
        )
    return True


def _search_by_meaning(turn: Turn, query: Query) -> tuple[Query, dict[str, Hits]]:
    clock, reason = turn.clock, "the vector search passed recall.safety.timeout_ms."
    try:
        with clock.step("embed"):
            texts = [window.text for window in query.windows]
            timeout = clock.remaining * _EMBEDDING_SHARE
            found = turn.workspace.models.embed(texts, query=True, timeout=timeout)
            embedded = query.embedded(found, calibration(turn.workspace))
        with suppress(TimeoutError), turn.workspace.db.until(clock.deadline):
            return embedded, _search(turn, embedded, _BY_MEANING)
    except ModelError as error:
        reason = str(error)
    turn.degrade(f"Recalled from words alone: {reason}")
    return query, {}


def _search_again(turn: Turn, query: Query) -> list[Candidate]:
    return merge(turn, query, _search(turn, query, _BY_WORDS | (_BY_MEANING if query.vectors else {})))


def _search(turn: Turn, query: Query, chosen: Mapping[str, stages.Stage]) -> dict[str, Hits]:
    weights = stage_weights(turn.settings)
    limit = max(stages.LIMIT, turn.request.top_k or 0, turn.settings.recall_engine.top_k)
    found = {}
    for name, stage in chosen.items():
        if weights[name]:
            with turn.clock.step(name):
                found[name] = stage(turn.workspace.db, query, turn.request.only, limit)
    return found
