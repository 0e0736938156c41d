"""Decision records: telling one from other Markdown, and reading its date and whether it still holds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from memora_cli.errors import InputError
from memora_cli.sync.formats.sections import MarkdownSection
from memora_cli.text.dates import parse_time
from memora_cli.text.safe import one_line

_DECISION = r"(?:the )?decision(?: outcome)?|决策(?:结果)?|决定|決策(?:結果)?|決定"
_AROUND_DECISION = r"context.*|consequences|背景|上下文|后果|後果"
_STATUS = r"status|状态|狀態"
_RECORD_NAME = r"(?i)(?:^|[/_-])(?:adrs?|decisions?|决策)(?:[/_-]|$)"
_NUMBERED = r"(?i)(?:adr\W?)?\d"
_RULES_TITLE = r"(?i)\b(?:rules|guidelines|conventions|instructions|claude|agents|gemini)\b|规则|规范"

_NO_NOUN_FOLLOWS = (
    r"\b(?! +(?!(?:by|on|in|at|as|of|for|with|since|after|due|because|see|and|but|adr)\b)[a-z])"
)
"""`Deprecated in May` is a status, and `Deprecated calls go in May` is not."""
_REPLACED = r"(?:super[sc]ed+ed|super[sc]eeded|replaced|obsoleted) by|已?[被由].{0,80}?(?:取代|替代|代替)"
_RETIRED = (
    r"(?:super[sc]ee?ded|deprecated|rejected|obsoleted?|withdrawn|abandoned|declined|retired|reverted)"
    + _NO_NOUN_FOLLOWS
    + r"|已?被?(?:弃用|棄用|废弃|廢棄|废止|廢止|作废|拒绝|拒絕|否决|否決|驳回|过时|撤回)|已(?:取代|替代)"
)
_IN_FORCE = (
    r"(?:accepted|proposed|approved|adopted|decided|draft|pending|active|done|implemented|in review)"
    + _NO_NOUN_FOLLOWS
    + r"|已?(?:通过|通過|提议|提議|完成|接受|采纳|採納|批准|草[稿案]|生效)"
)
_SUBJECT = r"[\W\d_年月日]*(?:(?:this (?:\w+ )?)?(?:is|was|has been) )?(?:now |later |but )?"
_IN_PART = r"\b(?:in part|partly|partially)\b|部分"
_LONGEST_LINE = 400


def is_record(found: Sequence[MarkdownSection], name: str, stated: object) -> bool:
    """Tell whether the sections are one decision record. `stated` is the status in its front matter."""
    headings = [_heading(section) for section in found]
    decisions = sum(bool(re.fullmatch(_DECISION, heading)) for heading in headings)
    title = next((section.path[0] for section in found if section.path), "")
    folder, _, file = name.rpartition("/")
    is_numbered = bool(re.match(_NUMBERED, file) or re.match(_NUMBERED, title))
    is_filed = bool(re.search(_RECORD_NAME, folder))
    has_state = any(_state(line) is not None for line in [str(stated), *status_lines(found)])
    has_context = any(re.fullmatch(_AROUND_DECISION, heading) for heading in headings)
    if decisions != 1:
        return not decisions and has_state and is_filed and is_numbered
    if is_numbered or is_filed:
        return has_state or has_context or any(re.fullmatch(_STATUS, heading) for heading in headings)
    if re.search(_RULES_TITLE, f"{file} {title}"):
        return has_state and has_context
    return has_state or has_context


def is_retired_entry(section: MarkdownSection, name: str) -> bool:
    """Tell whether one section of a file that logs many decisions says that it no longer holds."""
    return bool(re.search(_RECORD_NAME, name)) and says_retired(_labelled(_STATUS, section.text))


def says_retired(lines: Iterable[str]) -> bool:
    """Read a log of statuses. The latest holds, and an undated `Superseded by` holds wherever it stands."""
    log = []
    for number, line in enumerate(lines):
        if (state := _state(line)) is not None:
            day = re.match(r"\W*(\d{4}-\d\d-\d\d)", line)
            is_final = not day and re.match(f"{_SUBJECT}(?:{_REPLACED})", _plain(line))
            log.append((day[1] if day else "9", bool(state and is_final), number, state))
    return bool(log) and max(log)[-1]


def date_of(found: Sequence[MarkdownSection]) -> datetime | None:
    """Return the date under a record's title, unless it is a template's placeholder."""
    for stated in _labelled("date|日期", _preamble(found)):
        with suppress(InputError):
            return parse_time(stated)
    return None


def _state(line: str) -> bool | None:
    """Return True for a status that retires a record, False for another, and None for any other line."""
    line = _plain(line)
    if len(re.findall(f"(?:^|[/|,，、:：{{[])\\s*(?:{_RETIRED}|{_IN_FORCE})", line)) > 2:
        return None  # a template lists the choices
    first, *later = re.split(r"[,;.(（，；。→—]\s*(?=[^\W\d])|->| - ", re.sub(f"^{_SUBJECT}", "", line))
    if re.match(f"{_REPLACED}|{_RETIRED}", first):
        return not re.search(_IN_PART, first)
    if not re.match(f"{_IN_FORCE}|{_IN_PART}", first):
        return None
    # As in `Accepted, superseded by 5`, but not `Accepted, deprecated APIs go in May`.
    retires = rf"{_SUBJECT}(?:{_REPLACED}|(?:{_RETIRED})(?: on| in| since)?[\W\d]*$)"
    return any(re.match(retires, part) and not re.search(_IN_PART, part) for part in later)


def _plain(line: str) -> str:
    """Return a line in lower case, without other records' titles and without what is struck out."""
    line = re.sub(r"!\[[^\]]*\]\([^)]*badge/status-(\w+)[^)]*\)", r"\1", line[:_LONGEST_LINE].lower())
    line = re.sub(r"\[[^\[\]]*\]\([^)]*\)|~~.*?~~|<[^<>]*>", " ", line)
    return one_line(re.sub(r"[*_`]", "", line))


def _heading(section: MarkdownSection) -> str:
    """Return a section's own heading in lower case, without its number and markup."""
    heading = one_line(section.path[-1][:100]) if section.path else ""
    return re.sub(r"^[\W\d_]+", "", heading).strip("*:： ").lower()


def _preamble(found: Sequence[MarkdownSection]) -> str:
    return "\n".join(section.text for section in found[:2])


def status_lines(found: Sequence[MarkdownSection]) -> Iterator[str]:
    """Yield the lines in which a record may state its status."""
    yield from _labelled(_STATUS, _preamble(found))
    for section in found:
        heading = _heading(section)
        if re.fullmatch(_STATUS, heading):
            for line in section.text.split("\n"):
                yield re.sub(f"(?i)^\\W*(?:{_STATUS})\\W*[:：]", "", line[:_LONGEST_LINE])
        elif heading in ("metadata", "元数据"):
            yield from _labelled(_STATUS, section.text)
        else:
            yield from _labelled(_STATUS, heading)


def _labelled(label: str, text: str) -> Iterator[str]:
    """Yield what follows a label such as `Status:`, or stands beside or below it in a table."""
    lines = [line[:_LONGEST_LINE] for line in text.split("\n")]
    for number, line in enumerate(lines):
        cells = [cell.strip("*_:： ").lower() for cell in line.split("|")]
        column = next((index for index, cell in enumerate(cells) if re.fullmatch(label, cell)), None)
        if len(cells) > 1 and column is not None:
            yield from line.split("|")[column + 1 : column + 2]
            if re.fullmatch(r"[|:\s-]+", "".join(lines[number + 1 : number + 2])):
                yield from "".join(lines[number + 2 : number + 3]).split("|")[column : column + 1]
        elif stated := re.search(f"(?i)(?:^[\\W_]*|[|·] [*_]*)(?:{label})[*_ ]*[:：][*_ ]*(.+)", line):
            yield stated[1].strip()
        elif f"badge/{label.partition('|')[0]}-" in line.lower():
            yield line
