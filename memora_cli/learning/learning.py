"""Learning from a project's past sessions: import them, choose what to read, and queue the finds."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from memora_cli.errors import Conflict, InputError, ModelError
from memora_cli.history import past_sessions
from memora_cli.history.importing import Import
from memora_cli.history.messages import opened
from memora_cli.history.transcripts import Origin
from memora_cli.learning import lessons, rules, stretches
from memora_cli.learning.lessons import Lesson
from memora_cli.learning.reconcile import known_for, reconciled
from memora_cli.learning.stretches import Stretch
from memora_cli.memories import layout
from memora_cli.memories.claims import NEARLY_THE_SAME, Stance, claims_of, stance, turns_around
from memora_cli.memories.similarity import by_meaning, by_words
from memora_cli.memory import Memory, Scope
from memora_cli.models.llm import LONG_CALL, Llm
from memora_cli.models.replies import chat
from memora_cli.store import conversations, incidents, review_queue
from memora_cli.store.conversations import Conversation, Message, Role
from memora_cli.store.incidents import Incident
from memora_cli.store.review_queue import Find, FindAction
from memora_cli.text.estimate import estimate_tokens
from memora_cli.text.safe import count, dump_json
from memora_cli.workspace import Workspace

_KNOWN_TOKENS = 1500
_FRAME_TOKENS = 20
_QUERY_CHARS = 200
_BY_RULES = (lessons.REPEATED, rules.DOUBT)


class LearningPlan(NamedTuple):
    """What learning from past sessions would send to an LLM."""

    sessions: int
    stretches: int
    left: int
    """The stretches that the budget leaves for a later run."""
    calls: int
    tokens: int
    """An estimate that errs high, of all that is sent."""
    budget: int
    recipient: str | None
    """None where no LLM is configured."""

    def __str__(self) -> str:
        size = f"at most about {self.tokens:,} tokens in {count(self.calls, 'request')}"
        rest = f" The budget of {self.budget:,} leaves {self.left:,} for a later run." if self.left else ""
        what = f"{count(self.stretches, 'stretch', 'stretches')} of {count(self.sessions, 'past session')}"
        return f"{what} to {self.recipient or 'an LLM'}: {size}.{rest}"


class Learned(NamedTuple):
    """What learning from past sessions read and found."""

    sessions: int
    messages: int
    """Those that were new."""
    stretches: int
    left: int
    """The stretches that the budget, or a failure, left for a later run."""
    llm_calls: int
    tokens: int
    finds: list[Find]
    """The new ones, those with the most sessions behind them first. All wait for review."""
    error: str | None

    def __str__(self) -> str:
        how = f"in {count(self.llm_calls, 'LLM call')}" if self.llm_calls else "without a model"
        read = f"{count(self.sessions, 'session')} ({count(self.messages, 'new message')})"
        return f"Read {read} {how}: {count(len(self.finds), 'new find')} for review."

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"count": len(self.finds)}


class _Survey(NamedTuple):
    sessions: int
    messages: int
    stretches: list[Stretch]
    """The weightiest first, and among equals the latest."""


def plan(workspace: Workspace, files: Sequence[Path], budget: int | None) -> LearningPlan:
    """Return what `learn` would send. Nothing is stored or sent."""
    budget = _budget(workspace, budget)
    survey = _survey(workspace, files, dry_run=True)
    unread = _unread(workspace, survey.stretches)
    batches = _batches(workspace, unread, budget)
    chosen = list(chain(*batches))
    tokens = sum(map(_size, chosen)) + len(batches) * _overhead(budget)
    llm = Llm(workspace.settings.llm, workspace.environ)
    recipient = llm.recipient() if llm.configured else None
    sessions = stretches.sessions_of(chosen)
    return LearningPlan(
        sessions, len(chosen), len(unread) - len(chosen), len(batches), tokens, budget, recipient
    )


def learn(workspace: Workspace, files: Sequence[Path], budget: int | None, use_llm: bool) -> Learned:
    """Import the sessions and queue their lessons. Each answer is stored, so a failed run resumes."""
    budget, db = _budget(workspace, budget), workspace.db
    survey = _survey(workspace, files, dry_run=False)
    waited = {find.memory.id for find in review_queue.waiting(db)}
    llm = Llm(workspace.settings.llm, workspace.environ)
    result = Learned(survey.sessions, survey.messages, len(survey.stretches), 0, 0, 0, [], None)
    if use_llm and llm.configured:
        result = _by_llm(workspace, llm, _unread(workspace, survey.stretches), budget, result)
    elif survey.stretches:
        _by_rules(workspace, survey.stretches)
    return result._replace(finds=[find for find in review_queue.waiting(db) if find.memory.id not in waited])


def _budget(workspace: Workspace, given: int | None) -> int:
    budget = workspace.settings.extraction.learning_budget_tokens if given is None else given
    if budget < 2000:
        raise InputError(f"a budget of {budget:,} tokens is too small for one request. Give 2000 or more.")
    return budget


def _survey(workspace: Workspace, files: Sequence[Path], *, dry_run: bool) -> _Survey:
    """Import the transcripts, and return the stretches of all the project's conversations."""
    db, scope = workspace.db, workspace.scope()
    if not (scope.project or files):
        raise InputError(
            "this folder is in no repository, so it has no past sessions. Run this in a project."
        )
    found: dict[str, list[Stretch]] = {}
    added = 0

    def note(name: str, unstored: Sequence[Message | Incident] = ()) -> None:
        messages = chain(
            conversations.stream(db, name), (one for one in unstored if isinstance(one, Message))
        )
        happened = [*incidents.of(db, name), *(one for one in unstored if isinstance(one, Incident))]
        found[name] = list(stretches.find(name, messages, happened))

    for done in _imports(workspace, files, dry_run):
        for name, appender in done.appenders.items():
            added += appender.added
            if dry_run and appender.added and _is_ours(scope, appender.conversation):
                note(name, appender.unstored)
    for overview in conversations.overviews(db, Scope(project=scope.project)):
        if overview.conversation.id not in found and _is_ours(scope, overview.conversation):
            note(overview.conversation.id)
    every = (one for name in sorted(found, reverse=True) for one in found[name])
    unique = {one.history or one.place: one for one in every}.values()
    order = sorted(unique, key=lambda one: (-one.weight, -one.at.timestamp() if one.at else 0, one.place))
    return _Survey(len(found), added, order)


def _is_ours(scope: Scope, conversation: Conversation) -> bool:
    return conversation.project == scope.project and scope.sees(conversation.scope)


def _imports(workspace: Workspace, files: Sequence[Path], dry_run: bool) -> Iterator[Import]:
    """Import the given files, or else the sessions that are found. One that can't be read is named."""
    named: list[tuple[Path, str | None]] = [(file, None) for path in files for file in _files_in(path)]
    named = named if files else [(one.path, one.id) for one in reversed(past_sessions.find(workspace))]
    for number, (path, name) in enumerate(named):
        workspace.progress(
            "Looking through sessions" if dry_run else "Importing sessions", number, len(named)
        )

        def choose(origin: Origin | None, path: Path = path, name: str | None = name) -> Conversation:
            return opened(workspace, name or (origin.session if origin else path.stem))

        done = Import(workspace, choose, name, dry_run=dry_run)
        try:
            done.read(path)
        except InputError as error:
            if path in files:
                raise
            workspace.notify(f"Passed over: {error}")
        yield done


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = sorted([*path.rglob("*.jsonl"), *path.rglob("*.json")])
    return [file for file in inside if "subagents" not in file.relative_to(path).parts]


def _unread(workspace: Workspace, found: Sequence[Stretch]) -> list[Stretch]:
    """Return what no LLM or person has seen. What was said repeatedly comes earlier, and stays together."""
    studied = review_queue.studied(workspace.db)
    unread = [one for one in found if one.place not in studied]
    groups = stretches.grouped(workspace, unread)
    groups.sort(key=lambda group: -(group[0].weight + min(2, stretches.sessions_of(group) - 1)))
    return list(chain(*groups))


def _size(stretch: Stretch) -> int:
    return lessons.tokens_of(lessons.described(stretch))


def _known_room(budget: int) -> int:
    return min(_KNOWN_TOKENS, budget // 10)


def _overhead(budget: int) -> int:
    """Return the most tokens that a request takes besides its stretches."""
    return estimate_tokens(lessons.instructions()) + _known_room(budget) + _FRAME_TOKENS


def _batches(workspace: Workspace, unread: Sequence[Stretch], budget: int) -> list[list[Stretch]]:
    """Divide as many of the stretches as the budget pays for into requests."""
    batches: list[list[Stretch]] = []
    room, left, overhead = 0, budget, _overhead(budget)
    for stretch in unread:
        size = _size(stretch)
        cost = size if size <= room else size + overhead
        if cost > left:
            continue
        if size > room:
            batches.append([])
            room = workspace.settings.extraction.max_input_tokens
        batches[-1].append(stretch)
        room, left = room - size, left - cost
    return batches


def _by_llm(
    workspace: Workspace, llm: Llm, unread: Sequence[Stretch], budget: int, result: Learned
) -> Learned:
    db, files = workspace.db, layout.of(workspace.folder)
    batches = _batches(workspace, unread, budget)
    result = result._replace(stretches=0, left=len(unread))
    for number, batch in enumerate(batches):
        workspace.progress("Learning from sessions", number, len(batches))
        known = _known(workspace, batch)
        question = lessons.question(batch, known, _known_room(budget))
        tokens = estimate_tokens(lessons.instructions()) + estimate_tokens(dump_json(question))
        try:
            seconds = LONG_CALL * workspace.settings.llm.timeout_ms / 1000
            reply = llm.complete(chat(lessons.instructions(), question), timeout=seconds)
            result = result._replace(llm_calls=result.llm_calls + 1, tokens=result.tokens + tokens)
            found = list(lessons.in_reply(workspace, reply, batch, known, files))
        except ModelError as error:
            return result._replace(error=str(error))
        merged = _merged(workspace, found)
        with db.write():
            if review_queue.mark_studied(db, [one.place for one in batch]) < len(batch):
                raise Conflict(
                    "another process has just learned from, or deleted, these sessions. Try again."
                )
            _store(workspace, merged)
        result = result._replace(stretches=result.stretches + len(batch), left=result.left - len(batch))
    return result


def _by_rules(workspace: Workspace, found: Sequence[Stretch]) -> None:
    """Queue the repeated corrections. One that a person or an LLM has seen only adds to its find, if any."""
    db = workspace.db
    studied, resting = review_queue.studied(db), review_queue.finds_by_place(db)
    waiting = {find.memory.id: find for find in _waiting(workspace)}
    proposed = []
    for lesson in lessons.without_llm(workspace, found, layout.of(workspace.folder)):
        places = [one.place for one in lesson.evidence]
        if same := next((waiting[resting[one]] for one in places if resting.get(one) in waiting), None):
            proposed.append(lesson._replace(find=Find(same.memory, (), FindAction.NOTHING, same.memory)))
        elif studied.isdisjoint(places):
            proposed.append(lesson)
    merged = _merged(workspace, proposed)
    with db.write():
        if review_queue.finds_by_place(db) != resting:
            raise Conflict("another process has just changed the review queue. Try again.")
        _store(workspace, merged)


def _waiting(workspace: Workspace) -> list[Find]:
    scope = workspace.scope()
    return [find for find in review_queue.waiting(workspace.db) if find.memory.scope == scope]


def _known(workspace: Workspace, batch: Sequence[Stretch]) -> list[Memory]:
    """Return the memories, and the LLM's earlier finds, that a batch may repeat: the likeliest first."""
    texts = [(one.lesson or one.said)[:_QUERY_CHARS] for one in batch]
    stored = known_for(workspace, workspace.scope(), [Message(Role.USER, text) for text in texts if text])
    found = [find.memory for find in _waiting(workspace) if find.doubt not in _BY_RULES]
    alike = by_words(workspace, [*texts, *(one.content for one in found)])
    found.sort(key=lambda memory: -max(alike(memory.content, text) for text in texts))
    ranked = chain(enumerate(found), ((2 * at, memory) for at, memory in enumerate(stored)))
    return [memory for _, memory in sorted(ranked, key=lambda pair: pair[0])]


def _merged(workspace: Workspace, found: Sequence[Lesson]) -> list[Lesson]:
    """Compare each lesson with the finds and the memories. One that repeats either gets it as its target."""
    waiting = {find.memory.id: find for find in _waiting(workspace)}
    new = [one.find.memory.content for one in found if one.find.action is not FindAction.NOTHING]
    texts = list(dict.fromkeys([*new, *(find.memory.content for find in waiting.values())])) if new else []
    alike, claims = by_meaning(workspace, texts), dict(zip(texts, claims_of(workspace, texts), strict=True))

    def repeats(one: str, other: str) -> bool:
        how = stance(claims[one], claims[other], similarity := alike(one, other))
        is_like = similarity >= NEARLY_THE_SAME and how in (None, Stance.EXTENDS)
        return how is Stance.REPEATS or (is_like and not turns_around(claims[one], claims[other]))

    merged = []
    for find, evidence in found:
        if find.action is not FindAction.NOTHING:
            rivals = [
                one.memory
                for one in waiting.values()
                if find.doubt in _BY_RULES or one.doubt not in _BY_RULES
            ]
            if same := next((one for one in rivals if repeats(find.memory.content, one.content)), None):
                find = Find(same, (), FindAction.NOTHING, same)
            else:
                if find.target and find.target.id in waiting:  # only a memory can be replaced
                    find = find._replace(action=FindAction.ADD, target=None)
                own = [one for one in evidence if one.place.conversation == find.memory.conversation]
                [find] = reconciled(workspace, [find], list(map(lessons.as_message, own)), [])
                waiting |= {find.memory.id: find} if find.doubt else {}
        merged.append(Lesson(find, evidence))
    return merged


def _store(workspace: Workspace, found: Sequence[Lesson]) -> None:
    """Hold new finds, and add evidence to what is known. A model's find takes the place of a rule's."""
    db = workspace.db
    by_rules = {find.memory.id for find in _waiting(workspace) if find.doubt in _BY_RULES}
    resting = {place: name for place, name in review_queue.finds_by_place(db).items() if name in by_rules}
    for find, evidence in found:
        places = [one.place for one in evidence]
        if find.action is not FindAction.NOTHING:
            review_queue.hold(db, find)
        name = find.target.id if find.action is FindAction.NOTHING and find.target else find.memory.id
        if not review_queue.add_evidence(db, name, places):
            for place in places:
                review_queue.ground(db, name, place.conversation, [] if place.fix else [place.number])
        if find.doubt not in _BY_RULES and name not in by_rules:
            for replaced in {resting[place] for place in places if place in resting}:
                review_queue.replace(db, replaced, name)
