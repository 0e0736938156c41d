"""Catching explicit statements without an LLM. Missing one costs less than proposing junk."""

import re
from collections.abc import Iterator, Sequence

from memora_cli.ingest.extraction.drafts import drafted, title_of
from memora_cli.memory import MemoryType
from memora_cli.store.conversations import Conversation, Message, Role
from memora_cli.store.finds import Find
from memora_cli.text.safe import one_line
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse, is_identifier

DOUBT = "only a rule found it"

_LONGEST = 400
_FEWEST_WORDS = 2
_MOST_TERMS = 6


_OPENING = r"^(?:(?:ok(?:ay)?|also|and|but|so|oh|btw|please|just)\W+)*"
_HAN_OPENING = r"(?:^|(?<=[，,：:]))\s*(?:另外|还有|那么?|对了)?[请請你]*(?:帮我|幫我|务必|一定要?)?"
_LATER = r"(?:以[后後]|今[后後]|往[后後])"
_WE = r"(?:我[们們]|咱[们們]|[团團][队隊]|大家)"

_ASKS_TO_REMEMBER = (
    rf"{_OPENING}(?:remember|(?:keep|bear) in mind)(?: that\b|(?: this)? ?[:,]| (?=(?:we|i|my|our)\b))",
    rf"{_OPENING}(?:for future reference|note for the future)\W+",
    rf"{_HAN_OPENING}(?:[记記]住|[记記]一下|牢[记記])(?![了的吗嗎]|我?[密登])",
)
_CUES = {
    MemoryType.DECISION: (
        r"\bwe(?:['’]ve| have)? (?:all |finally )?(?:decided|agreed|settled on)\b",
        r"\b(?:our|the team['’]s) (?:\w+ )?(?:convention|policy|rule) is\b",
        rf"{_WE}(?:已[经經]|最[终終后後]|一致)?[决決约約商敲]定(?!的)",
    ),
    MemoryType.PREFERENCE: (
        r"\bfrom (?:now|here) on(?:wards?| out)?\b",
        rf"{_OPENING}going forward\b|\b(?:always|never)\b.* going forward\b",
        rf"{_OPENING}in (?:the )?future,? (?:please|always|never|don['’]t|do not|use)\b",
        rf"{_OPENING}(?:remember to )?(?:always|never) (?!(?:mind|been|seen|the|a|\w+(?:ed|ing|[^s]s))\b)",
        r"\bi (?:always|generally|usually) (?:prefer|want)\b",
        rf"{_HAN_OPENING}(?:我|{_WE})?{_LATER}(?!再).{{0,20}}?(?:都(?![会會是没沒])|[请請别別只]|不要|必[须須])",
        rf"{_LATER}(?:.{{0,12}}(?:一律|[统統]一)|都用|都要|只[用要买買])",
        r"[从從](?:[现現]在|今天?)(?:起|[开開]始|以[后後]|往[后後])",
        rf"{_HAN_OPENING}永[远遠](?:不要|[别別])|我一[直向](?:都|更)?(?:喜[欢歡]|偏好|[习習][惯慣])",
    ),
}
_NOT_A_STATEMENT = (
    r"[?？]\W*$|[吗嗎呢]\W*$|\b(?:maybe|perhaps|might|not sure|suppose)\b"
    rf"|也[许許]|可能|或[许許]|要不要|是不是|假[如设設]|(?:如果|等){_WE}"
    r"|\b(?:if|whether|once|until|what|why|how|when|think|thought|as|like) we(?:['’]ve| have)? (?:dec|agr)"
)
_PASSING = r"\b(?:for now|this time|for today)\b|[暂暫][时時]|[这這]次"
_POINTS_ELSEWHERE = (
    r"\b(?:(?:do|did|does|on|like|with|use) (?:this|that|it|so)\W*(?:$|again|from|way))|[这這那][样樣么麼]"
)
_NOT_PROSE = r"(?ms)^\s*(```|~~~).*?(?:^\s*\1|\Z)|^(?:\s*[>|#$]| {4}|\t)[^\n]*"
_QUOTED = r"\"[^\"]*\"|“[^”]*”|「[^」]*」|`[^`]*`"
_SITUATION = (
    r"\b(?:when(?:ever)?|before|after|every time) [^,.;]{6,80}"
    r"|(?<=[，,：:后後])[^，,。；]{2,20}?(?:的[时時]候|之前)"
)


def explicit_statements(conversation: Conversation, messages: Sequence[Message]) -> list[Find]:
    """What a user asked to have remembered, decided, or ruled for the future."""
    return [
        drafted(conversation, _fields(kind, text), [message])._replace(doubt=DOUBT)
        for message in messages
        if message.role is Role.USER
        for kind, text in _statements(message.content)
    ]


def _statements(text: str) -> Iterator[tuple[MemoryType, str]]:
    prose = re.sub(r"(?<=[:：])[ \t]*\n\s*", " ", re.sub(_NOT_PROSE, "", text))
    for sentence in map(one_line, sentences(prose)):
        if len(sentence) <= _LONGEST and (found := _statement(sentence.lstrip("-*• "))):
            yield found


def _statement(sentence: str) -> tuple[MemoryType, str] | None:
    # Blanked rather than removed, so that positions still fit the sentence.
    own = re.sub(_QUOTED, lambda quote: "_" * len(quote[0]), sentence)
    if _search(own, _NOT_A_STATEMENT, _PASSING, _POINTS_ELSEWHERE):
        return None
    if asking := _search(own, *_ASKS_TO_REMEMBER):
        text, own = (one[asking.end() :].lstrip(" ,:，：") for one in (sentence, own))
    else:
        text = re.sub(_OPENING, "", sentence, flags=re.IGNORECASE)
    kind = next((kind for kind, cues in _CUES.items() if _search(own, *cues)), None)
    if not (kind or asking) or len(analyse(text).words) < _FEWEST_WORDS:
        return None
    return kind or MemoryType.FACT, text


def _search(text: str, *patterns: str) -> re.Match[str] | None:
    return re.search("|".join(patterns), text, re.IGNORECASE)


def _fields(kind: MemoryType, text: str) -> dict[str, object]:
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
