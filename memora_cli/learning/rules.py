"""Catching explicit statements without an LLM. Missing one costs less than proposing junk."""

import re
from collections.abc import Iterator, Sequence

from memora_cli.learning.drafts import draft_find, title_of
from memora_cli.memory import MemoryType
from memora_cli.store.conversations import Conversation, Message, Role
from memora_cli.store.review_queue import Find
from memora_cli.text.safe import one_line
from memora_cli.text.sentences import sentences
from memora_cli.text.tokens import analyse, is_identifier

DOUBT = "only a rule found it"

_LONGEST = 400
_FEWEST_CHARS = 4
_MOST_TERMS = 6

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
_NOT_PROSE = r"(?ms)^[ \t]*+(```|~~~).*?(?:^[ \t]*+\1|\Z)|^(?:[ \t]*+[>|#$]| {4}|\t)[^\n]*"
_QUOTED = r"\"[^\"]*\"|“[^”]*”|「[^」]*」|`[^`]*`"
_SITUATION = (
    r"\b(?:when(?:ever)?|before|after|every time) [^,.;]{6,80}"
    r"|(?<=[，,：:后後])[^，,。；]{2,20}?(?:的[时時]候|之前)"
)


def explicit_statements(conversation: Conversation, messages: Sequence[Message]) -> list[Find]:
    """Return a find for each thing that a user asked to have remembered, decided, or ruled."""
    return [
        draft_find(conversation, fields_of(kind, text), [message])._replace(doubt=DOUBT)
        for message in messages
        if message.role is Role.USER
        for kind, text in statements(message.content)
    ]


def statements(text: str) -> Iterator[tuple[MemoryType, str]]:
    """Yield the type and text of each explicit statement in a message."""
    return filter(None, map(_statement, own_sentences(text)))


def own_sentences(text: str) -> list[str]:
    """Return a message's sentences, without code, quoted lines and what is too long to have been typed."""
    prose = re.sub(r"(?<=[:：])[ \t]*\n\s*", " ", re.sub(_NOT_PROSE, "", text))
    return [one.lstrip("-*• ") for one in map(one_line, sentences(prose)) if 0 < len(one) <= _LONGEST]


def is_question(sentence: str) -> bool:
    return bool(_search(sentence, _QUESTION))


def _statement(sentence: str) -> tuple[MemoryType, str] | None:
    sentence = _without(_TAG_QUESTION, sentence)
    # Blanked rather than removed, so that positions still fit the sentence.
    own = re.sub(_QUOTED, lambda quote: "_" * len(quote[0]), sentence)
    if _search(own, _POINTS_ELSEWHERE) or (_search(own, _QUESTION) and not _search(own, _POLITE_REQUEST)):
        return None
    if asking := _search(own, _ASKS_AFTERWARDS):
        text = sentence[: asking.start()]
    elif asking := _search(own, *_ASKS_TO_REMEMBER):
        text, own = (one[asking.end() :].lstrip(" ,:，：").rstrip("?") for one in (sentence, own))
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


def fields_of(kind: MemoryType, text: str) -> dict[str, object]:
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
