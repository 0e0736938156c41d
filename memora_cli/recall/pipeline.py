"""The one line that every recall takes.

query → exact | glossary | semantic | lexical → merge → expand → rerank → select → block
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from memora_cli.deadline import Task
from memora_cli.errors import InputError, ModelError, ModelLate
from memora_cli.memory import MAX_TEXT_BYTES, Collection, utc_now
from memora_cli.models.llm import Gate
from memora_cli.recall import episodes, stages
from memora_cli.recall.calibration import calibration
from memora_cli.recall.expand import expand, lend
from memora_cli.recall.loaded import has_every_memory, mark_loaded
from memora_cli.recall.merge import in_order, merge
from memora_cli.recall.query import Query, Window, classify, windows
from memora_cli.recall.request import RecallState, Request
from memora_cli.recall.rerank import rerank
from memora_cli.recall.result import Candidate, Hits, Reading, Recall
from memora_cli.recall.rewrite import rewrite
from memora_cli.recall.routing import leaves_it_to_the_tool, route
from memora_cli.recall.scoring.comparing import Comparer
from memora_cli.recall.scoring.model import VERSION
from memora_cli.recall.select import select
from memora_cli.settings.schema import Settings
from memora_cli.store import sketches, vectors
from memora_cli.text.safe import count, encodable
from memora_cli.text.secrets import redact
from memora_cli.text.tokens import analyse
from memora_cli.workspace import Workspace

_BY_WORDS: dict[str, stages.Stage] = {"exact": stages.exact, "lexical": stages.lexical}
_BY_MEANING: dict[str, stages.Stage] = {"glossary": stages.glossary, "semantic": stages.semantic}
_SAMPLED_MEMORIES, _SAMPLED_EXAMPLES = 64, 3
_EMBEDDING_SHARE = 0.8
"""Of the time that remains, so that a late embedder leaves enough to answer from words."""


def run(workspace: Workspace, request: Request, gate: Gate | None = None) -> Recall:
    """Recall for one prompt. Nothing is logged here. Pass a gate to share a turn's allowance."""
    state = RecallState(workspace, _cleaned(request, workspace), gate)
    settings, request = state.settings, state.request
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
        model=VERSION,
        action=request.action,
    )
    if not leaves_it_to_the_tool(settings, request, intent):
        try:
            result = _answer(state, result)
        except (TimeoutError, ModelLate):
            state.outcome = "skipped"
            state.notices.append(
                f"Recall was skipped: it passed recall.safety.timeout_ms ({safety.timeout_ms})."
            )
    return replace(
        result,
        outcome=state.outcome,
        notices=tuple(state.notices),
        downgrades=tuple(state.downgrades),
        llm_calls=state.llm_calls,
        timings=state.clock.timings,
        elapsed_ms=state.clock.elapsed_ms,
    )


def _answer(state: RecallState, result: Recall) -> Recall:
    comparer, candidates = rank(state)
    query = comparer.query
    remarks: tuple[str, ...] = ()
    if state.settings.memory_evolution.on or state.settings.extraction.persona_interpretation:
        from memora_cli.recall.evolution import with_derived

        candidates, remarks = with_derived(state, candidates, lambda other: _search_again(other, comparer))
    with state.clock.step("rerank", counts=not state.workspace.waits_for_models):
        candidates, reranker = rerank(state, query, candidates)
    with state.clock.step("select"):
        confidence = None
        if candidates and state.outcome == "complete":
            confidence = max(candidate.score for candidate in candidates)
        routing = route(state.settings, state.request, query.intent, confidence)
        candidates = mark_loaded(state, candidates)
        candidates, block = select(candidates, routing, state.settings, state.request, result.query_id)
    result = replace(
        result,
        reading=query.reading(),
        routing=routing,
        candidates=tuple(candidates),
        block=block,
        budget_used=len(block),
        bar=state.bar,
        features=state.features,
        key=query.key,
        reranker=reranker,
        remarks=remarks,
    )
    if routing.episode_chars and state.request.takes_episodes and state.settings.recall_engine.top_k:
        # If they are late, the memories still show.
        with suppress(TimeoutError), state.workspace.db.until(state.clock.deadline):
            result = _with_episodes(state, query, result)
    return result


def select_again(workspace: Workspace, settings: Settings, request: Request, recall: Recall) -> Recall:
    """Return a recall with new verdicts on its candidates, under other settings or another request."""
    candidates, block = select(recall.candidates, recall.routing, settings, request, recall.query_id)
    recall = replace(
        recall,
        candidates=tuple(candidates),
        block=block,
        budget_used=len(block),
        threshold=settings.recall.display.min_display_score,
    )
    return episodes.give(workspace, request._replace(tree=request.tree or workspace.tree()), recall)


def _with_episodes(state: RecallState, query: Query, result: Recall) -> Recall:
    """Run the stages again over the episodes, with the vectors that the query already has."""
    workspace, request = state.workspace, state.request._replace(collections=(Collection.EPISODES,))
    if not (sketches.has_episodes(workspace.db) and (asked := episodes.question(workspace, request, query))):
        return result
    with state.clock.step("episodes"):
        own = RecallState(workspace, request._replace(action=None))
        comparer = Comparer(workspace.db, asked, request.scope.user)
        if query.vectors and asked.vectors:
            comparer.query = _centred(own, asked, asked.vectors)
        found = tuple(_search_again(own, comparer))
        result = replace(result, episode_candidates=found, episode_bar=own.bar)
        result = episodes.give(workspace, request, result)
    if result.episodes and not result.shown:
        # A read asks for episodes with the session's task, so feedback must know it by that.
        return replace(result, key=comparer.query.key._replace(kind=result.key.kind))
    return result


def rank(state: RecallState) -> tuple[Comparer, list[Candidate]]:
    """Run the line as far as the expanded ranking. Words go first, in case the embedder is late."""
    clock = state.clock
    has_embedder = _load_models(state)
    with clock.step("query"):
        texts, intent, period = rewrite(state)
    with clock.step("query", counts=not state.workspace.waits_for_models):  # it may load jieba
        segment = state.settings.worker.enabled or not _is_hurried(state)
        analyses = [analyse(text, segment=segment) for text in texts]
        # To an embedder, Traditional characters are another language.
        twins = [Window(analysis.simplified, analysis) for analysis in analyses if analysis.simplified]
        query = Query(
            state.request.prompt,
            (*map(Window, texts, analyses), *twins),
            intent,
            period,
            action=state.request.action,
        )
    comparer = Comparer(state.workspace.db, query, state.request.scope.user)
    embedding = _start_embedding(state, query) if has_embedder and query.windows else None
    with state.workspace.db.until(clock.deadline):
        found = _search(state, comparer, _BY_WORDS)
    if not clock.remaining:
        raise TimeoutError
    if embedding:
        found |= _search_by_meaning(state, comparer, embedding)
    with clock.step("merged"):
        found |= stages.judged(comparer, state.request.filter, found)
        candidates = merge(state, comparer, found)
    with clock.step("expanded"):
        if lent := expand(state, query, candidates):
            candidates = in_order(lend(state, candidates, lent), found | {"expanded": lent}, state.settings)
    return comparer, candidates


def _cleaned(request: Request, workspace: Workspace) -> Request:
    request = request._replace(prompt=checked(request.prompt), tree=request.tree or workspace.tree())
    if not request.action:
        return request
    action = request.action.within(request.folder or workspace.folder, request.scope).cleaned()
    return request._replace(prompt=request.prompt or str(action), action=action)


def checked(prompt: str) -> str:
    """Return the prompt as it is searched for and logged: within the limit, and without credentials."""
    prompt = encodable(prompt)
    if (size := len(prompt.encode())) > MAX_TEXT_BYTES:
        raise InputError(f"the prompt is {size:,} bytes, and the limit is 1 MB. Give a part of it.")
    return redact(prompt).text


def _is_hurried(state: RecallState) -> bool:
    """Tell whether this is a hook for a tool call, which never waits for a model to load."""
    return bool(state.request.action) and not state.workspace.waits_for_models


def _has_nothing_new(state: RecallState) -> bool:
    """Tell whether neither the past nor a memory that the agent lacks could answer an action."""
    action = state.request.action
    is_plain_work = action and action.kind in ("edit", "command") and not action.error
    return bool(is_plain_work or not sketches.has_episodes(state.workspace.db)) and has_every_memory(state)


def _load_models(state: RecallState) -> bool:
    """Return whether to search by meaning, which takes an embedder whose vectors compare with the store's."""
    workspace = state.workspace
    action = state.request.action
    if action and action.only_looks and state.request.prompt == str(action):
        return False  # a fifth of all actions, and next to no need arises at them
    if _is_hurried(state) and (_has_nothing_new(state) or not workspace.models.is_loaded()):
        return False
    with state.clock.step("load", counts=not workspace.waits_for_models):
        try:
            workspace.embedder()
            workspace.models.load()
            timeout = None if workspace.waits_for_models else state.clock.remaining * _EMBEDDING_SHARE
            calibration(workspace, timeout)
        except ModelError as error:
            state.degrade(f"Recalled from words alone: {error}")
            return False
    if waiting := vectors.count_pending(workspace.db):
        state.degrade(
            f"{count(waiting, 'view')} of memories still lack a vector. `memora reindex` fills them in."
        )
    return True


def _start_embedding(state: RecallState, query: Query) -> Task[list[bytes]]:
    """Have the query embedded while the stages that need only its words run."""
    texts = [window.text for window in query.windows]
    timeout = state.clock.remaining * _EMBEDDING_SHARE
    return Task(lambda: state.workspace.models.embed(texts, query=True, timeout=timeout))


def _search_by_meaning(
    state: RecallState, comparer: Comparer, embedding: Task[list[bytes]]
) -> dict[str, Hits]:
    workspace, query = state.workspace, comparer.query
    clock, reason = state.clock, "the vector search passed recall.safety.timeout_ms."
    try:
        with clock.step("embed"):
            found = embedding.result()
        with suppress(TimeoutError), workspace.db.until(clock.deadline):
            comparer.query = _centred(state, query, found)
            return _search(state, comparer, _BY_MEANING)
    except ModelError as error:
        reason = str(error)
    state.degrade(f"Recalled from words alone: {reason}")
    comparer.query = query
    return {}


def _centred(state: RecallState, query: Query, embedded: list[bytes]) -> Query:
    """Return a query with its vectors, and with the centres of the collection that it is put to."""
    workspace = state.workspace
    known = calibration(workspace)
    sample = vectors.sample(workspace.db, state.request.filter, _SAMPLED_MEMORIES, _SAMPLED_EXAMPLES)
    centres = known.centres(sample, of_action=bool(query.action))
    return query.embedded(embedded, known, centres, workspace.models.fingerprint())


def _search_again(state: RecallState, comparer: Comparer) -> list[Candidate]:
    chosen = _BY_WORDS | (_BY_MEANING if comparer.query.vectors else {})
    found = _search(state, comparer, chosen)
    return merge(state, comparer, found | stages.judged(comparer, state.request.filter, found))


def _search(state: RecallState, comparer: Comparer, chosen: Mapping[str, stages.Stage]) -> dict[str, Hits]:
    limit = stages.ACTION_LIMIT if state.request.action else stages.LIMIT
    if state.request.filter.is_for_episodes:
        limit = stages.EPISODE_LIMIT
    limit = max(limit, state.request.top_k or 0, state.settings.recall_engine.top_k)
    found = {}
    for name, stage in chosen.items():
        if state.emphasis[name]:
            with state.clock.step(name):
                found[name] = stage(comparer, state.request.filter, limit)
    return found
