"""Cases for evaluation: a prompt or an action, what it should bring, and how it fared."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from statistics import fmean, quantiles
from typing import Any

from memora_cli.errors import Conflict, InputError, NotFound
from memora_cli.memories.selection import resolve_recalled
from memora_cli.memory import Collection, Scope
from memora_cli.recall.log import replay
from memora_cli.recall.result import Candidate, Recall
from memora_cli.settings.paths import StrPath
from memora_cli.store import feedback, usage
from memora_cli.store.database import Database
from memora_cli.store.feedback import Verdict
from memora_cli.store.usage import LogFilter
from memora_cli.sync.formats.json_records import read_prompt_records
from memora_cli.text.safe import count, encodable, one_line
from memora_cli.workspace import Workspace

MOST_CASES = 10_000
_ACTION = ("file", "command", "error")
_IGNORED = re.compile(r"[\s`*]+")


@dataclass(frozen=True)
class Case:
    """A prompt or an action with what it should bring. Where it expects nothing, nothing should show."""

    prompt: str
    expect: tuple[str, ...]
    """URIs, one of which should show."""
    allow: tuple[str, ...] = ()
    """URIs that may show without being expected."""
    scope: Scope = Scope()  # noqa: RUF009
    expect_text: tuple[str, ...] = ()
    """Words that the block should hold, all of them."""
    reject: tuple[str, ...] = ()
    """URIs that must not show."""
    file: str | None = None
    command: str | None = None
    error: str | None = None
    episodes: frozenset[str] = field(default=frozenset(), compare=False)
    """Those of `expect` that name episodes. `eval` finds that out."""

    @property
    def answerable(self) -> bool:
        """Whether anything should show."""
        return bool(self.expect or self.expect_text)

    @property
    def label(self) -> str:
        """The prompt and the action in one line of words."""
        action = (f"{part}: {value}" for part in _ACTION if (value := getattr(self, part)))
        return " · ".join(filter(None, (self.prompt, *action)))

    def asked_by(self, default: Scope) -> Scope:
        """Return the case's own scope, with the default's parts where it sets none."""
        return Scope(*(own or given for own, given in zip(self.scope, default, strict=True)))

    def to_json(self) -> dict[str, Any]:
        """Return the case as a line of a file of cases."""
        optional = {name: getattr(self, name) for name in ("expect_text", "allow", "reject", *_ACTION)}
        given = {name: value for name, value in (optional | self.scope._asdict()).items() if value}
        return {"prompt": self.prompt, "expect": self.expect} | given


Cases = StrPath | Iterable[Case | Mapping[str, Any]]
"""A file of JSON Lines, or the cases themselves."""

Figures = dict[str, float | None]
"""By name. None where no case applies."""


@dataclass(frozen=True)
class Outcome:
    """How one case fared."""

    case: Case
    passed: bool
    """What is expected showed and nothing rejected did, or else nothing showed outside `allow`."""
    shown: tuple[str, ...]
    unexpected: tuple[str, ...]
    ranks: dict[str, int | None]
    """Of each expected memory among the candidates."""
    problem: str | None
    elapsed_ms: float
    characters: int
    llm_calls: int
    delivered: bool | None = None
    """Whether the block holds all of `expect_text`. None where the case has none."""
    episodes: tuple[str, ...] = ()
    """Those that were quoted. `shown`, `unexpected` and `ranks` are about memories alone."""


def comparable(text: str) -> str:
    """Return text as `expect_text` is compared: without white space, backticks and asterisks."""
    return _IGNORED.sub("", unicodedata.normalize("NFC", text))


def load(workspace: Workspace, source: Cases, asker: Scope) -> list[Case]:
    """Read cases, with the URI that each name means here. Give notice of missing expected memories."""
    if isinstance(source, str | os.PathLike):
        records = read_prompt_records(os.fspath(source), workspace.notify)
        cases = [case_of(record, where) for where, record in records]
    else:
        cases = [
            case if isinstance(case, Case) else case_of(case, f"case {number}")
            for number, case in enumerate(source, 1)
        ]
    if not cases:
        raise InputError("there are no cases. `memora analytics queries --as-cases` makes some from use.")
    if len(cases) > MOST_CASES:
        raise InputError(f"{len(cases):,} cases are over the limit of {MOST_CASES:,}. Split them into files.")
    missing: set[str] = set()
    episodes: set[str] = set()

    @cache
    def uri_of(name: str, scope: Scope) -> str:
        try:
            found = resolve_recalled(workspace, name, asker=workspace.scope(*scope))
        except Conflict:  # several scopes have this URI, and recall will choose
            return name
        except NotFound:
            missing.add(name)
            return name
        if found.collection is Collection.EPISODES:
            episodes.add(found.uri)
        return found.uri

    def resolved(case: Case) -> Case:
        lists: dict[str, Any] = {}
        for key in ("expect", "allow", "reject"):
            lists[key] = tuple(uri_of(name, case.asked_by(asker)) for name in getattr(case, key))
        return replace(case, **lists, episodes=frozenset(episodes.intersection(lists["expect"])))

    cases = [resolved(case) for case in cases]
    if unknown := sorted({uri for case in cases for uri in case.expect} & missing):
        workspace.notify(f"The store lacks {count(len(unknown), 'expected memory')}, such as {unknown[0]}.")
    return cases


def case_of(record: Mapping[str, Any], where: str) -> Case:
    """Check one record and build its case. Other fields, such as a comment, are passed over."""
    texts = {name: _text(record, name, where) for name in ("prompt", *_ACTION)}
    if texts["prompt"] is None and not any(texts.values()):
        raise InputError(f'{where}: a case needs a "prompt", or an action\'s "file", "command" or "error".')
    if record.get("expect") is None and record.get("expect_text") is None:
        raise InputError(
            f'{where}: a case needs "expect": a list of URIs, or [] if nothing should show. '
            'Or give "expect_text": the words that the block should hold.'
        )
    expect, allow, reject = (
        _list(record, name, where, 'URIs, such as ["project://pay/refunds"]')
        for name in ("expect", "allow", "reject")
    )
    expect_text = _list(record, "expect_text", where, 'texts, such as ["retried three times"]')
    scope = Scope(*(_text(record, part, where, "a name") for part in Scope._fields))
    action: dict[str, Any] = {part: texts[part] for part in _ACTION}
    return Case(texts["prompt"] or "", expect, allow, scope, expect_text, reject, **action)


def from_log(db: Database, period: LogFilter) -> list[Case]:
    """Build a case from each prompt that has a verdict, newest first. A use is the verdict `helped`.

    It expects what helped or was missed, and rejects what was wrong. Where it expects nothing, it allows
    whatever else showed, since nobody judged that.
    """
    by_prompt: dict[tuple[str, Scope], list[Verdict]] = {}
    for given in feedback.listed(db, period):
        if given.prompt:
            asker = Scope(given.agent, given.user, given.project)
            by_prompt.setdefault((given.prompt, asker), []).append(given)
    cases = []
    for (prompt, scope), verdicts in by_prompt.items():
        expect = tuple(given.uri for given in verdicts if given.verdict != "wrong")
        reject = tuple(given.uri for given in verdicts if given.verdict == "wrong")
        shown = [] if expect else usage.shown_uris(db, verdicts[0].query_id)
        case = Case(prompt, expect, tuple(uri for uri in shown if uri not in reject), scope, reject=reject)
        cases.append(_for_action(db, verdicts[0].query_id, case) if period.actions else case)
    return [case for case in cases if case]


def _for_action(db: Database, query_id: str, case: Case) -> Case | None:
    """Return the case with its action's parts, or None where the log no longer has any."""
    try:
        action = replay(db, query_id).action
    except NotFound:
        return None
    if not (action and (action.files or action.command or action.error)):
        return None
    parts = {"file": "".join(action.files[:1]), "command": action.command, "error": action.error}
    given: dict[str, Any] = {name: value for name, value in parts.items() if value}
    return replace(case, prompt="" if case.prompt == str(action) else case.prompt, **given)


def _text(record: Mapping[str, Any], key: str, where: str, kind: str = "text") -> str | None:
    if not isinstance(value := record.get(key), str | None):
        raise InputError(f'{where}: "{key}" must be {kind} in quotes.')
    return value and encodable(value)


def _list(record: Mapping[str, Any], key: str, where: str, of: str) -> tuple[str, ...]:
    value = record.get(key)
    if value is None:
        return ()
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(i, str) and comparable(i) for i in items):
        raise InputError(f'{where}: "{key}" must be a list of {of}.')
    return tuple(dict.fromkeys(encodable(item).strip() for item in items))


def judge(case: Case, recall: Recall) -> Outcome:
    """Compare a recall with what its case expects."""
    given = (*recall.shown, *recall.episodes)
    unexpected = [candidate for candidate in given if _is_unexpected(candidate, case)]
    block = comparable(recall.block)
    lacking = [text for text in case.expect_text if comparable(text) not in block]
    problems = [_lacking(text, recall) for text in lacking]
    if case.expect and not any(candidate.uri in case.expect for candidate in given):
        problems.insert(0, _missed(case, recall))
    noise = [candidate for candidate in unexpected if candidate.uri in case.reject or not case.answerable]
    if noise:
        problems.append("showed " + ", ".join(f"{found.uri} ({found.score:.2f})" for found in noise))
    places = {candidate.uri: candidate.rank for candidate in reversed(recall.candidates)}
    return Outcome(
        case,
        passed=not problems,
        shown=tuple(candidate.uri for candidate in recall.shown),
        unexpected=tuple(candidate.uri for candidate in unexpected if candidate in recall.shown),
        ranks={uri: places.get(uri) for uri in case.expect if uri not in case.episodes},
        problem="; ".join(problems) or None,
        elapsed_ms=recall.elapsed_ms,
        characters=len(recall.block),
        llm_calls=recall.llm_calls,
        delivered=not lacking if case.expect_text else None,
        episodes=tuple(episode.uri for episode in recall.episodes),
    )


def _is_unexpected(candidate: Candidate, case: Case) -> bool:
    is_named = candidate.uri in case.expect or candidate.uri in case.allow
    is_acceptable = is_named or any(_says(candidate, text) for text in case.expect_text)
    return candidate.uri in case.reject or not is_acceptable


def shares(k: int) -> tuple[str, ...]:
    """Return the names of the figures that run from 0 to 1, where more is better."""
    return f"recall@{k}", "mrr", "hit", "episode_hit", "delivered", "quiet", "precision"


def figures(outcomes: Sequence[Outcome], k: int) -> Figures:
    """Return the figures over some outcomes. Those about hits count only the cases that expect one."""
    recalled, reciprocal_ranks, hits, episode_hits, precise = [], [], [], [], []
    for outcome in outcomes:
        precise += [uri not in outcome.unexpected for uri in outcome.shown]
        if outcome.case.episodes:
            episode_hits.append(not outcome.case.episodes.isdisjoint(outcome.episodes))
        if outcome.ranks:
            ranks = [rank for rank in outcome.ranks.values() if rank]
            recalled.append(sum(rank <= k for rank in ranks) / min(k, len(outcome.ranks)))
            reciprocal_ranks.append(1 / min(ranks) if ranks else 0)
            hits.append(any(uri in outcome.case.expect for uri in outcome.shown))
    times = [outcome.elapsed_ms for outcome in outcomes]
    percentiles = quantiles(times, n=100, method="inclusive") if len(times) > 1 else times * 99
    return {
        f"recall@{k}": _mean(recalled),
        "mrr": _mean(reciprocal_ranks),
        "hit": _mean(hits),
        "episode_hit": _mean(episode_hits),
        "delivered": _mean(outcome.delivered for outcome in outcomes if outcome.delivered is not None),
        "quiet": _mean(outcome.passed for outcome in outcomes if not outcome.case.answerable),
        "precision": _mean(precise),
        "latency_p50_ms": round(percentiles[49], 1),
        "latency_p95_ms": round(percentiles[94], 1),
        "characters": _mean(outcome.characters for outcome in outcomes),
        "llm_calls": sum(outcome.llm_calls for outcome in outcomes),
    }


def _says(candidate: Candidate, text: str) -> bool:
    memory = candidate.source
    whole = "\n".join((memory.title or "", memory.content, *memory.facts))
    return comparable(text) in comparable(whole)


def _missed(case: Case, recall: Recall) -> str:
    for candidate in (*recall.candidates, *recall.episode_candidates):
        if candidate.uri in case.expect:
            return f"missed {candidate.uri}: rank {candidate.rank}, {candidate.detail}"
    return f"missed {', '.join(case.expect)}: no stage found it"


def _lacking(text: str, recall: Recall) -> str:
    candidates = (*recall.shown, *recall.episodes, *recall.candidates, *recall.episode_candidates)
    holder = next((candidate for candidate in candidates if _says(candidate, text)), None)
    if holder is None:
        cause = "no stage found a memory that says it"
    elif holder.reason is None:
        cause = f"{holder.uri} showed without that part"
    else:
        cause = f"{holder.uri} has rank {holder.rank}, {holder.detail}"
    return f'lacks "{one_line(text, 60)}": {cause}'


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
