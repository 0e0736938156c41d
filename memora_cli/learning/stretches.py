"""Picking out the stretches of a session that may hold a lesson, and grouping those that say the same."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from memora_cli.history.tool_use import command_start, main_command
from memora_cli.learning import rules
from memora_cli.memories.claims import Claim, claims_of, turns_around
from memora_cli.memories.similarity import Similarity
from memora_cli.store.conversations import Message, Role
from memora_cli.store.incidents import Incident, IncidentKind
from memora_cli.store.review_queue import Place
from memora_cli.text.safe import one_line
from memora_cli.text.tokens import is_filler
from memora_cli.workspace import Workspace

_SAME_WORDS, _SAME_MEANING, _SAME_AT_ONE_ACTION = 0.7, 0.75, 0.6
"""From these similarities on, two corrections are taken to ask for the same."""
_READ_CHARS = 3000
_SAID_CHARS, _BEFORE_CHARS, _LESSON_CHARS = 700, 400, 300
_PASTED_CHARS, _RECIPE_CHARS = 1500, 100
_MOST_COMPARED = 20
_WEIGHTS = {"rule": 5, "correction": 4, "refusal": 3, "fix": 3, "decision": 3, "remark": 2, "interruption": 1}

_OPENING = r"^(?:(?:oh|ok(?:ay)?|ah|hm+|ugh|hey|also|and|but|so|again|actually|sorry|please|just)\b\W*)*"
_NO = (
    r"(?:(?:no+|nope|nah|wait|stop|wrong|不对|不行|不是|错了|等等|不)(?=\s*[,.!:—，。！-])"
    r"|(?:no|wait)(?= (?:don|do not|wait|that|we|you)))"
)
_CLAUSE = r"(?:^|[,;:—–-] |\b(?:and|but|so|please|just) )"
_CORRECTION = re.compile(
    rf"{_OPENING}{_NO}"
    rf"|{_CLAUSE}(?:don['’]?t|do not|never(?! mind)|always|avoid|stop \w+ing|prefer|remember to)\b"
    r"|\b(?:i (?:already |just )?(?:said|told you|asked you)|i did(?:n['’]t| not) (?:say|ask)|you forgot"
    r"|why did you|(?:you|we) (?:should(?:n['’]t| not| never| always| be using)|must|always|never|use)"
    r"|we don['’]t use|please use|(?:that|this)(?:['’]s| is) (?:wrong|not (?:right|correct)))\b"
    r"|\b(?:use|run)\b.{1,60}(?:\binstead\b|\bnot\b|\brather than\b)"
    r"|不要|不准|不许|禁止|(?<![分特区识级类个告性])别(?![人的处名])|(?:说|說)[过過]|跟你说|怎么又|你又|[应應][该該]用"
    r"|改[用成]|必[须須]|一律|[统統]一用|[记記]得|而不是|不能(?:直接|用)|不用|我[们們](?:都|只)?用|[请請]用",
    re.IGNORECASE,
)
_DECISION = re.compile(
    r"\b(?:let['’]s|we(?:['’]ll| will| should| want| need)?|i(?:['’]d)? (?:want|think|prefer|rather))\b"
    r".{0,300}\b(?:because|since|so that|so we|otherwise|the reason|that way)\b"
    r"|\b(?:decided|on purpose|deliberately|intentionally|go(?:ing)? with|stick with|that['’]s why)\b"
    r"|[决決]定|就用|[选選][用择擇]|故意|(?:因[为為]|原因是)",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"\b(?:instead|rather|prefer|make sure|remember|convention|everywhere|wherever"
    r"|should(?:n['’]t| not| be))\b|注意|最好|[规規]范|[约約]定",
    re.IGNORECASE,
)
_ASKING = re.compile(
    rf"{_OPENING}(?:can|could|should|would|do|did|is|are) (?:you|we|it|this)\b", re.IGNORECASE
)
_ONLY_NOW = re.compile(
    r"\b(?:for now|this time|yet|let me know|don['’]t worry|try again)\b"
    r"|先别|先不|暂时|这次|再试|重试",
    re.IGNORECASE,
)
_STEERING = frozenset(
    "use stop instead alway never said told wrong rememb 用 别 不要".split()  # noqa: SIM905
)
"""Words that say that something is a correction, but not what of."""


class Stretch(NamedTuple):
    """A user's message, or a failed command with its fix, and what is needed to understand it."""

    place: Place
    kind: str
    weight: int
    """How likely it is to hold a lesson."""
    at: datetime | None
    said: str = ""
    lesson: str = ""
    """Its own words for what to do differently, if it has such."""
    before: str = ""
    """The end of what the assistant said last."""
    prompt: str = ""
    """What the user had last asked for."""
    incident: Incident | None = None
    history: int | None = None
    """A hash of the session up to here, which a copy of it in a forked session shares."""


class _Worded(NamedTuple):
    stretch: Stretch
    claim: Claim
    words: set[str]
    """What its lesson is about."""


def find(conversation: str, messages: Iterable[Message], incidents: Sequence[Incident]) -> Iterator[Stretch]:
    """Yield a session's corrections, refusals, fixes and decisions."""
    stops = {one.number: one for one in incidents if one.kind is not IncidentKind.FIX}
    fixes: defaultdict[int, list[Incident]] = defaultdict(list)
    for incident in incidents:
        fixes[incident.number] += [incident] if incident.kind is IncidentKind.FIX else []
    before, prompt, history, started = "", "", 0, None
    for message in messages:
        history, started = hash((history, message.content, message.at)), started or message.at
        mark = history if message.at != started else None  # without times, a copy can't be told
        if message.role is Role.USER:
            place = Place(conversation, message.number)
            if stretch := _of_message(place, message, stops.get(message.number)):
                yield stretch._replace(before=before, prompt=prompt, history=mark)
            if message.number not in stops and not (stretch and stretch.lesson):
                prompt = one_line(message.content[:_READ_CHARS], _LESSON_CHARS)
            before = ""
        elif message.spoken:
            before = _end(message.content)
        for fix in fixes.get(message.number, ()):
            place = Place(conversation, message.number, fix.fix)
            stretch = Stretch(place, "fix", _WEIGHTS["fix"], fix.at or message.at, lesson=_fix_lesson(fix))
            yield stretch._replace(prompt=prompt, incident=fix, history=mark and hash((mark, fix.fix)))


def grouped(
    workspace: Workspace, stretches: Sequence[Stretch], by_meaning: Similarity | None = None
) -> list[list[Stretch]]:
    """Group the stretches that teach the same, keeping their order."""
    claims = claims_of(workspace, [one.lesson for one in stretches])
    worded = [
        _Worded(one, claim, _words_of(one, claim)) for one, claim in zip(stretches, claims, strict=True)
    ]
    groups: dict[int, list[int]] = {}
    with_word: defaultdict[str, list[int]] = defaultdict(list)
    # The shortest wording stands for its group, since the longer ones each add something else.
    for at, one in sorted(enumerate(worded), key=lambda pair: len(pair[1].words)):
        near = sorted({first for word in one.words for first in with_word[word][:_MOST_COMPARED]})
        same = (
            first
            for first in near
            if one.stretch.place.fix or _teach_the_same(one, worded[first], by_meaning)
        )
        groups.setdefault(first := next(same, at), []).append(at)
        for word in one.words if first == at else ():
            with_word[word].append(at)
    return [[stretches[at] for at in group] for group in sorted(map(sorted, groups.values()))]


def _words_of(stretch: Stretch, claim: Claim) -> set[str]:
    fix = stretch.incident if stretch.place.fix and stretch.lesson else None
    return {_fix_key(fix)} if fix else subject_words(claim)


def _teach_the_same(one: _Worded, other: _Worded, by_meaning: Similarity | None) -> bool:
    """Compare words first: to an embedder, "pnpm, not npm" and "npm, not pnpm" are the same text."""
    shared = one.words & other.words
    forbid_the_same = bool(shared & one.claim.denied & other.claim.denied)
    if turns_around(one.claim, other.claim) and not forbid_the_same:
        return False
    by_words = len(shared) / math.sqrt(len(one.words) * len(other.words))
    if by_words >= _SAME_WORDS or (
        forbid_the_same and len(shared) > 1 and shared in (one.words, other.words)
    ):
        return True
    meaning = by_meaning(one.stretch.lesson, other.stretch.lesson) if by_meaning else 0
    if (action := action_of(one.stretch)) and action == action_of(other.stretch):
        return max(by_words, meaning) >= _SAME_AT_ONE_ACTION
    return len(shared) > 1 and meaning >= _SAME_MEANING


def action_of(stretch: Stretch) -> str:
    """Return the file, or the start of the command, that was refused or failed. Else return ""."""
    incident = stretch.incident
    if not incident or incident.kind is IncidentKind.INTERRUPTION:
        return ""
    return incident.file or command_start(incident.command)


def subject_words(claim: Claim) -> set[str]:
    """Return the words that say what a text is about."""
    return {word for word in claim.words if word not in _STEERING and not is_filler(word)}


def sessions_of(group: Iterable[Stretch]) -> int:
    return len({one.place.conversation for one in group})


def _of_message(place: Place, message: Message, stop: Incident | None) -> Stretch | None:
    text = message.content[:_READ_CHARS]
    own = rules.own_sentences(text)
    stated = [sentence for sentence in own if not (rules.is_question(sentence) or _ASKING.match(sentence))]
    corrections = [sentence for sentence in stated if _CORRECTION.search(sentence)]
    ruled = [statement for _, statement in rules.statements(text)]
    marks = {
        "rule": ruled,
        "correction": corrections,
        "refusal": stop and stop.kind is IncidentKind.REFUSAL,
        "decision": any(map(_DECISION.search, stated)),
        "remark": any(_REMARK.search(one) or _CORRECTION.search(one) for one in own),
        "interruption": stop,
    }
    if not (kind := next((kind for kind, found in marks.items() if found), None)):
        return None
    is_pasted = len(message.content) > _PASTED_CHARS and kind != "rule"
    weight = _WEIGHTS[kind] + (bool(stop) and kind in ("rule", "correction")) - (not stated) - 2 * is_pasted
    if weight <= 0:
        return None
    # The sentence beside a short correction often gives the right way, or the reason.
    is_brief = len(text) <= _LESSON_CHARS and kind in ("correction", "refusal")
    lesson = _without_opening(" ".join(ruled or (stated if is_brief else corrections)))
    if not ruled and (is_pasted or _ONLY_NOW.search(lesson)):
        lesson = ""
    if len(text) > _SAID_CHARS and lesson and lesson not in one_line(text, _SAID_CHARS):
        text = f"{one_line(text, _SAID_CHARS - _LESSON_CHARS - 5)} […] {lesson}"
    return Stretch(place, kind, weight, message.at, one_line(text, _SAID_CHARS), lesson, incident=stop)


def _without_opening(text: str) -> str:
    """Return a correction without its "oh, no, please"."""
    text = re.sub(rf"(?i){_OPENING}(?:{_NO}[\s,.!:—，。！-]*)*(?:please )?", "", text)
    return one_line(text, _LESSON_CHARS)


def _end(text: str) -> str:
    line = one_line(text[-2 * _BEFORE_CHARS :])
    return line if len(line) <= _BEFORE_CHARS else f"…{line[-_BEFORE_CHARS:]}"


def _fix_lesson(fix: Incident) -> str:
    """Return a fix in a sentence, or "" if its commands are too long to be a recipe."""
    failed, worked = (one_line(one.removesuffix(" 2>&1")) for one in (fix.command, fix.fix))
    if max(len(failed), len(worked)) > _RECIPE_CHARS:
        return ""
    return f'`{failed}` fails with "{_first_error(fix)}". `{worked}` works.'


def _first_error(fix: Incident) -> str:
    lines = fix.error.splitlines() or [""]
    telling = (line for line in lines if re.search(r"(?i)error|fatal|not |unknown|fail|cannot|usage", line))
    return one_line(next(telling, lines[0]), 100).rstrip(".")


def _fix_key(fix: Incident) -> str:
    """Return what two failures of one kind share: the program, and the error without its particulars."""
    error = re.sub(r"\S*[/\d]\S*|'[^']*'", "", _first_error(fix))
    return f"{' '.join(main_command(fix.command)[:1])}: {one_line(error)}"
