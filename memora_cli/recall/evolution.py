"""The part that derived things play in recall: relations, projections and persona readings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from memora_cli.memory import Collection, Memory
from memora_cli.recall.expand import NEIGHBOUR_WEIGHT, lend
from memora_cli.recall.merge import adjusted
from memora_cli.recall.request import RecallState
from memora_cli.recall.result import Candidate, Hit, Hits
from memora_cli.recall.scoring.model import MAX_RELEVANCE
from memora_cli.store import evolution, personas
from memora_cli.store.evolution import Relation, RelationKind

Search = Callable[[RecallState], list[Candidate]]
"""The stages and the merge for this recall's query, within the collections of a state's request."""

_PERSONA_BOOST = 1.2


class Shift(NamedTuple):
    """A candidate as evolution adds or scores it."""

    candidate: Candidate
    reason: str


def with_derived(
    state: RecallState, candidates: list[Candidate], search: Search
) -> tuple[list[Candidate], tuple[str, ...]]:
    """Return the candidates as readings and evolution change them, and remarks for the trace."""
    settings, agent = state.settings, state.request.scope.agent
    if settings.extraction.persona_interpretation and agent:
        candidates = _placed(candidates, _read_by(state, agent, candidates))
    if not settings.memory_evolution.on or Collection.MEMORIES not in state.request.collections:
        return candidates, ()
    threshold = settings.recall.display.min_display_score
    matches = {candidate.id: candidate for candidate in candidates if candidate.score >= threshold}
    with state.clock.step("evolution"):
        shifts = [*_by_relations(state, candidates, matches), *_projections(state, matches, search)]
    active = settings.memory_evolution.mode == "active"
    remarks = tuple(
        _remark(shift, threshold, active)
        for shift in shifts
        if (shift.candidate.score >= threshold) != (shift.candidate.id in matches)
    )
    if active:
        return _placed(candidates, [shift.candidate for shift in shifts]), remarks
    return candidates, remarks or ("Evolution (readonly) would move nothing across the threshold.",)


def _read_by(state: RecallState, agent: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the memories that mean something to this agent, raised and with that meaning added."""
    readings = personas.readings(state.workspace.db, agent, [candidate.id for candidate in candidates])
    raised = []
    for candidate in candidates:
        if candidate.id in readings:
            relevance = max(candidate.relevance, min(MAX_RELEVANCE, candidate.relevance * _PERSONA_BOOST))
            memory = replace(
                candidate.source, content=f"{candidate.source.content}\nFor {agent}: {readings[candidate.id]}"
            )
            raised.append(replace(adjusted(state, candidate, "persona", relevance), memory=memory))
    return raised


def _by_relations(
    state: RecallState, candidates: Sequence[Candidate], matches: Mapping[str, Candidate]
) -> list[Shift]:
    """Let a match lend to its relatives, and a superseded memory give way to its latest replacement."""
    db, filter = state.workspace.db, state.request.filter
    own = {candidate.id: candidate.relevance for candidate in candidates}
    lent: Hits = {}
    for relation in evolution.in_force(db, matches, filter):
        strength = 1.0 if relation.kind.disputes else NEIGHBOUR_WEIGHT * relation.confidence
        for start, end in ((relation.target, relation.source), (relation.source, relation.target)):
            if start.id in matches:
                reached, score = _latest(state, end).id, matches[start.id].relevance * strength
                if score > max(own.get(reached, 0), lent.get(reached, Hit(0)).score):
                    lent[reached] = Hit(score, "evolution", (f"{start.uri} → {relation.kind}",))
    raised = [
        Shift(candidate, lent[candidate.id].cues[0])
        for candidate in lend(state, candidates, lent)
        if candidate.id in lent
    ]
    successors = _successors(evolution.in_force(db, own, filter))
    return raised + [
        Shift(adjusted(state, candidate, "superseded", 0), f"superseded by {successors[candidate.id].uri}")
        for candidate in candidates
        if candidate.id in successors
    ]


def _successors(relations: Sequence[Relation]) -> dict[str, Memory]:
    return {link.target.id: link.source for link in relations if link.kind is RelationKind.SUPERSEDES}


def _latest(state: RecallState, memory: Memory) -> Memory:
    seen = set()
    while memory.id not in seen:
        seen.add(memory.id)
        relations = evolution.in_force(state.workspace.db, [memory.id], state.request.filter)
        memory = _successors(relations).get(memory.id, memory)
    return memory


def _projections(state: RecallState, matches: Mapping[str, Candidate], search: Search) -> Iterator[Shift]:
    """Yield matching summaries, except where the prompt is about a single source, which says it better."""
    if not evolution.has_projections(state.workspace.db):
        return
    among_summaries = copy(state)
    among_summaries.request = state.request._replace(collections=(Collection.PROJECTIONS,))
    found = {candidate.id: candidate for candidate in search(among_summaries)}
    for memory, sources in evolution.projections(state.workspace.db, found):
        matching = [matches[name] for name in sources if name in matches]
        if len(matching) != 1 or matching[0].relevance < found[memory.id].relevance:
            yield Shift(found[memory.id], f"a summary of {len(sources)} memories")


def _placed(candidates: Sequence[Candidate], changed: Sequence[Candidate]) -> list[Candidate]:
    """Move only the changed candidates, since the order of the others may come from rank fusion."""
    moved = {candidate.id for candidate in changed}
    ranking = [candidate for candidate in candidates if candidate.id not in moved]
    for candidate in changed:
        place = next((at for at, other in enumerate(ranking) if other.score < candidate.score), len(ranking))
        ranking.insert(place, candidate)
    return ranking


def _remark(shift: Shift, threshold: float, active: bool) -> str:
    candidate = shift.candidate
    if candidate.score >= threshold:
        verb = "brought" if active else "(readonly) would bring"
        change = f"{verb} in {candidate.uri} at {candidate.score:.2f}"
    else:
        verb = "held" if active else "(readonly) would hold"
        change = f"{verb} back {candidate.uri}"
    return f"Evolution {change}: {shift.reason}."
