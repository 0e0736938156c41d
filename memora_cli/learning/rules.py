"""Finding explicit statements and repeated corrections without an LLM. A miss costs less than junk."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from memora_cli.history.tool_use import command_start, main_command
from memora_cli.learning.backlog import Item
from memora_cli.learning.drafts import BY_RULE, REPEATED, draft_find, title_of
from memora_cli.learning.pasted import without_pasted
from memora_cli.memories.similarity import claims_of
from memora_cli.memory import MemoryType, union
from memora_cli.store.conversations import Incident, IncidentKind
from memora_cli.store.finds import Find, Mark
from memora_cli.text.safe import one_line
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse, is_filler, is_identifier
from memora_cli.workspace import Workspace

_LONGEST = 400
_FEWEST_CHARS = 4
_MOST_TERMS = 6
_CORRECTION_CHARS, _RECIPE_CHARS = 300, 100

_OPENING = r"^(?:(?:ok(?:ay)?|also|and|but|so|oh|btw|please|just)\W+)*"
_CLAUSE = r"(?:^|[,;:(—–-]\s*|(?<!\bi )\b(?:and|but|so|also|please|just|always) )"
_CAN_YOU = r"(?:can|could|would|will) you (?:please |also )?"
_HAN_CLAUSE = r"(?:^|(?<=[，,：:\s]))(?:另外|还有|那么?|对了|好的?)?"
_HAN_ASKING = r"(?:[请請你您]|麻[烦煩]|[帮幫给給]我|[务務]必|一定|千[万萬]|需?要|我?希望|有?一[点點])*"
_LATER = r"(?:以[后後]|今[后後]|往[后後])"
_WE = r"(?:我[们們]|咱[们們]|[团團][队隊]|大家)"
_DECIDERS = r"(?:we|i|(?:the|our) team)(?:['’]ve| ha(?:ve|s|d))?"

_ASKS_TO_REMEMBER = (
    rf"(?:{_CLAUSE}|\b{_CAN_YOU}|\byou (?:to|should|must|need to) )"
    r"(?:remember|(?:keep|bear) in mind|(?:don['’]t|do not) forget)"
    r"(?: that\b|(?: this)? ?[:,—–-]| (?=(?:we|i|my|our)\b|the .{2,40} (?:is|are) ))",
    rf"{_OPENING}(?:for future reference|note for the future)\W+",
    rf"{_HAN_CLAUSE}{_HAN_ASKING}(?:[记記]住|[记記]一下|牢[记記]|[别別]忘了(?=[，,：:我]))"
    r"(?:(?:[了哦啊哈]|一下|[这這]?一?[个個点點件]事?)[，,：:]|(?![了的吗嗎]|我?[密登]))",
)
_ASKS_AFTERWARDS = (
    r"[,，]\s*(?:(?:please )?remember (?:that|this)|[请請]?[记記]住(?:[这這]一?[点點个個])?)\W*$"
)
_MARKERS = {
    MemoryType.DECISION: (
        rf"\b{_DECIDERS} (?:all |also |just |now |already |\w+ly )?decided\b",
        r"\bwe(?:['’]ve| have)? (?:all |\w+ly )?(?:agreed|settled on)\b",
        r"\b(?:our|the team['’]s) (?:\w+ )?(?:convention|policy|rule) is\b",
        rf"(?:{_WE}[^，,。来來]{{0,8}}?(?<![没沒未能法何么麼样樣要再的个個])|我(?:已[经經])?)[决決约約商敲]定(?!的)",
    ),
    MemoryType.PREFERENCE: (
        r"\bfrom (?:now|here|today) on(?:wards?| out)?\b",
        rf"{_OPENING}going forward\b|\b(?:always|never)\b.* going forward\b",
        rf"{_OPENING}in (?:the )?future,? (?:please|always|never|don['’]t|do not|use)\b",
        rf"{_OPENING}(?:remember to )?(?:always|never) (?!(?:mind|been|seen|the|a|\w+(?:ed|ing|[^s]s))\b)",
        r"\bi (?:always|generally|usually) (?:prefer|want)\b",
        rf"{_HAN_CLAUSE}{_HAN_ASKING}(?:我|{_WE})?{_LATER}(?!再).{{0,20}}?"
        r"(?:都(?![会會是没沒])|[请請别別只]|不要|必[须須])",
        # After a verb these words mean "afterwards", so only a verb of doing or forbidding may follow them.
        rf"{_LATER}(?:.{{0,12}}(?:一律|[统統]一)|都(?:[用要写寫走按先叫放加得]|[使采採]用|改[用成]|必[须須]|不[要许許准用])"
        r"|只[用要买買])",
        r"[从從](?:[现現]在|今天?)(?:起|[开開]始|以[后後]|往[后後])",
        rf"{_HAN_CLAUSE}{_HAN_ASKING}永[远遠](?:不要|[别別])|我一[直向](?:都|更)?(?:喜[欢歡]|偏好|[习習][惯慣])",
    ),
}
_TAG_QUESTION = r"[,，]\s*(?:ok(?:ay)?|alright|got it|(?:好|可以|行|知道|明白)了?[吗嗎])\W*$"
_POLITE_REQUEST = (
    rf"\b{_CAN_YOU}(?:remember|keep in mind) that (?:i|we|my|our|the)\b|from now on,? {_CAN_YOU}"
)
_QUESTION = r"[?？]\W*$|[吗嗎呢]\W*$|要不要|是不是"
_NOT_SETTLED = (
    r"\b(?:maybe|perhaps|might|not sure|suppose|for now|this time|for today)\b"
    rf"|也[许許]|可能|或[许許]|假[如设設]|(?:如果|等)(?:{_WE}|我)|[暂暫][时時]|[这這]次"
    rf"|\b(?:if|whether|once|until|what|why|how|when|think|thought|as|like) {_DECIDERS} (?:dec|agr)"
)
_REASON = r"\b(?:because|since)\b.*|因[为為].*"
_POINTS_ELSEWHERE = (
    r"\b(?:(?:do|did|does|on|like|with|use) (?:this|that|it|so)\W*(?:$|again|from|way))|[这這那][样樣么麼]"
)
_HEADING = r"(?m)^[ \t]*+#.*"
_QUOTED = r"\"[^\"]*\"|“[^”]*”|「[^」]*」|`[^`]*`"
_SITUATION = (
    r"\b(?:when(?:ever)?|before|after|every time) [^,.;]{6,80}"
    r"|(?<=[，,：:后後])[^，,。；]{2,20}?(?:的[时時]候|之前)"
)
_NO = r"(?:(?:no+|nope|wait|stop|wrong|不对|不行|不是|错了|不)\s*[,.!:—，。！-]\s*)"
_CORRECTION = (
    rf"{_OPENING}{_NO}|{_CLAUSE}(?:don['’]?t|do not|never(?! mind)|always|avoid)\b"
    r"|\b(?:use|run)\b.{1,60}\b(?:instead|not|never|rather than)\b"
    r"|不要|不准|不许|禁止|而不是|改用|[应應][该該]用"
)
_ONLY_NOW = r"\b(?:yet|let me know|don['’]t worry|try again)\b|先别|先不|再试|重试"
_WRONG_CALL = (
    r"not found|no such|unknown|unrecogni[sz]ed|not recogni[sz]ed|invalid|unsupported|not supported"
    r"|usage:|missing|no rule|no module|no matches|cannot|denied|must|requires?\b|instead"
    r"|(?:parse|syntax) error|failed to parse|找不到|未找到|不是内部|没有那个|无效"
)
"""An error with these words is about the command itself, rather than about the code that it ran."""
_STEERING = frozenset({"use", "stop", "instead", "alway", "never", "wrong", "用", "别", "不要"})
"""Stems that say that something is a correction, but not what of."""


def finds_in(workspace: Workspace, items: Sequence[Item]) -> Iterator[Find]:
    """Yield what a user stated in the unread items, and what those repeat from another session."""
    repeats: dict[Hashable, list[tuple[Item, str]]] = {}
    for item in items:
        if not item.is_stretch:
            continue
        statements = (
            list(filter(None, map(_statement, _own_sentences(item.message.content)))) if item.typed else []
        )
        if item.mark is Mark.UNREAD:
            for kind, text in statements:
                yield draft_find(_fields(kind, text), [item], item.conversation)._replace(doubt=BY_RULE)
        if not statements and (lesson := _lesson(workspace, item)):
            subject, text = lesson
            repeats.setdefault((item.conversation.scope, subject), []).append((item, text))

    for group in repeats.values():
        cited = [item for item, _ in group]
        marks = {item.mark for item in cited}
        # What a model has read, or a person has rejected, is settled.
        if Mark.UNREAD in marks and Mark.READ not in marks and len({item.conversation for item in cited}) > 1:
            yield _repeated(cited, min((text for _, text in group), key=len))


def _lesson(workspace: Workspace, item: Item) -> tuple[Hashable, str] | None:
    """Return what a fix or a short correction shares with its repetitions, and what it teaches."""
    if item.incident and item.incident.fix:
        return _fix_lesson(item.incident)
    if len(item.message.content) > _CORRECTION_CHARS:
        return None
    text = " ".join(_own_sentences(item.message.content))
    if not _search(text, _CORRECTION) or _search(text, _QUESTION, _NOT_SETTLED, _ONLY_NOW):
        return None
    text = _without(rf"{_OPENING}{_NO}*", text)
    [claim] = claims_of(workspace, [text])
    subject = {word for word in claim.words if word not in _STEERING and not is_filler(word)}
    if not subject or not _says_something(text):
        return None
    return (frozenset(subject & claim.affirmed), frozenset(subject & claim.denied)), text


def _fix_lesson(fix: Incident) -> tuple[Hashable, str] | None:
    failed, worked = (one_line(command.removesuffix(" 2>&1")) for command in (fix.command, fix.fix))
    if fix.file or max(len(failed), len(worked)) > _RECIPE_CHARS or not _search(fix.error, _WRONG_CALL):
        return None
    lines = fix.error.splitlines() or [""]
    telling = (line for line in lines if _search(line, "error|fatal|not |unknown|fail|cannot|usage"))
    error = one_line(next(telling, lines[0]), _RECIPE_CHARS).rstrip(".")
    without_particulars = one_line(re.sub(r"\S*[/\d]\S*|'[^']*'", "", error))
    return (
        main_command(failed)[:1],
        without_particulars,
    ), f'`{failed}` fails with "{error}". `{worked}` works.'


def _repeated(cited: Sequence[Item], text: str) -> Find:
    """Build the find of a repeated correction or fix. Its cues are the refused or failed commands."""
    incidents = [item.incident for item in cited if item.incident]
    stopped = [incident.command for incident in incidents if incident.kind is not IncidentKind.INTERRUPTION]
    starts = list(filter(None, map(command_start, stopped)))
    commands = union(start for start in starts if starts.count(start) > 1)
    if cited[0].place.fix:
        fields = {"content": text, "type": MemoryType.FACT, "title": f"How to run {next(iter(starts), 'it')}"}
    else:
        fields = _fields(MemoryType.PREFERENCE, text)
    return draft_find({**fields, "commands": commands}, cited, cited[0].conversation)._replace(doubt=REPEATED)


def _own_sentences(text: str) -> list[str]:
    """Return a message's sentences, without code, quoted lines and what is too long to have been typed."""
    prose = re.sub(r"(?<=[:：])[ \t]*\n\s*", " ", re.sub(_HEADING, "", without_pasted(text)))
    return [line.lstrip("-*• ") for line in map(one_line, sentences(prose)) if 0 < len(line) <= _LONGEST]


def _statement(sentence: str) -> tuple[MemoryType, str] | None:
    sentence = _without(_TAG_QUESTION, sentence)
    # Blanked rather than removed, so that positions still fit the sentence.
    own = re.sub(_QUOTED, lambda quote: "_" * len(quote[0]), sentence)
    if _search(own, _POINTS_ELSEWHERE) or (_search(own, _QUESTION) and not _search(own, _POLITE_REQUEST)):
        return None
    if asking := _search(own, _ASKS_AFTERWARDS):
        text = sentence[: asking.start()]
    elif asking := _search(own, *_ASKS_TO_REMEMBER):
        text, own = (part[asking.end() :].lstrip(" ,:，：").rstrip("?") for part in (sentence, own))
    elif _search(_without(_REASON, own), _NOT_SETTLED):
        return None
    else:
        text = _without(_OPENING, sentence)
    kind = next((kind for kind, markers in _MARKERS.items() if _search(own, *markers)), None)
    return (kind or MemoryType.FACT, text) if (kind or asking) and _says_something(text) else None


def _says_something(text: str) -> bool:
    """Tell whether a text is more than its marker phrase, and more than a lone word."""
    rest = _without("|".join(marker for markers in _MARKERS.values() for marker in markers), text)
    enough = len(text.split()) > 1 if text.isascii() else len(text) > _FEWEST_CHARS
    return enough and bool(analyse(rest).words)


def _without(pattern: str, text: str) -> str:
    return re.sub(pattern, "", text, flags=re.IGNORECASE)


def _search(text: str, *patterns: str) -> re.Match[str] | None:
    return re.search("|".join(patterns), text, re.IGNORECASE)


def _fields(kind: MemoryType, text: str) -> dict[str, Any]:
    """Return the fields of a memory that is a statement in the user's own words."""
    analysis = analyse(text)
    names = [analysis.spelled.get(word, word) for word in analysis.words if is_identifier(word)]
    situation = _search(text, _SITUATION)
    return {
        "content": text,
        "type": kind,
        "title": title_of(text),
        "trigger": situation and situation[0],
        "terms": [*re.findall(r"`([^`]{2,40})`", text), *names][:_MOST_TERMS],
    }
