"""Telling the part of a text that says what went wrong from the part that says what to do."""

import re
from functools import lru_cache
from itertools import takewhile
from typing import Literal

from memora_cli.memory import Memory
from memora_cli.text.passages import Passage, split

Role = Literal["fault", "remedy"]

_FAULT = (
    r"problem|symptoms?|(?:root )?cause|issue|error|mistake|pitfall|wrong|incorrect|bad|broken|before"
    r"|don['’]?t|avoid|anti-?pattern|what (?:happened|went wrong|didn['’]t work)"
    r"|问题|現象|现象|症状|根本原因|根因|原因|错误|錯誤|报错|反例|不推荐|不要|禁止|問題"
)
_REMEDY = (
    r"solutions?|fix|resolution|remedy|workaround|guidance|right|correct|good|after|do|instead|takeaways?"
    r"|suggested (?:fix|action)|what to do(?: instead)?|what (?:i|we) learned|what worked"
    r"|lessons?(?: learned)?|recovery(?: \w+)?|how to fix"
    r"|解决|解決|修复|修復|正确|正確|正例|推荐|对策|规避|教训"
)
_LABEL = (
    r"(?i)[\W\d_]*(?:the )?(?:{})(?: (?:way|approach|example|pattern)|[做写方办示][法案例]|描述|信息|分析)?"
    r"[*_ ]*(?:[:：(（—]|$)"
)
_ROLES: dict[Role, re.Pattern[str]] = {
    "fault": re.compile(_LABEL.format(_FAULT) + r"|\W*[❌✗🚫]"),
    "remedy": re.compile(_LABEL.format(_REMEDY) + r"|\W*[✅✓✔]"),
}
_INSTEAD = re.compile(r"(?i)[^.]*\binstead\b(?! of)|[\W\d]*(?:应该?|请)?(?:改用|改为|而是|而应)")
_FORBIDS = re.compile(r"(?i)\b(?:never|avoid|not)\b|n['’]t\b|不要|不得|不能|禁止|严禁|避免")
_NEAR = 2
"""A remedy that is no further than this below a passage, and under the same heading, belongs to it."""


def is_lesson(memory: Memory) -> bool:
    """Tell whether a memory is a lesson that someone wrote down in a file."""
    return memory.uri.startswith("lesson://")


@lru_cache(maxsize=4096)
def role_of(text: str) -> Role | None:
    """Return what a heading, or the label that opens a text, announces: `Problem`, `✅`, `正确做法：`."""
    line = re.sub(r"^(?:```|~~~).*\n", "", text[:200]).partition("\n")[0]
    return next((role for role, label in _ROLES.items() if label.match(line)), None)


def remedy(memory: Memory, passage: Passage) -> list[Passage]:
    """Return the passages that say what to do about one passage, and none if it says so itself.

    In a lesson they may stand anywhere. In any other text they stand right beside it.
    """
    passages = split(memory.content)
    role, at = _role(passage), passages.index(passage)
    if role_of(passage.text) == "remedy":
        return []
    below = [other for other in passages[at + 1 : at + 1 + _NEAR] if other.heading == passage.heading]
    found = [other for other in below[:1] if _INSTEAD.match(other.text) and _FORBIDS.search(passage.text)]
    if role == "fault":
        beside = [*passages[at + 1 : at + 2], *passages[max(0, at - 1) : at]]
        found += [other for other in beside if _role(other) == "remedy"]
    if is_lesson(memory):
        found += [other for other in below if role_of(other.text) == "remedy"]
    if is_lesson(memory) and role != "remedy":
        around = [*passages[at + 1 :], *passages[:at]] if role == "fault" else passages
        found += [other for other in around if _role(other) == "remedy"]
    if not found:
        return []
    first, rest = found[0], passages[passages.index(found[0]) + 1 :]
    is_section = not role_of(first.text) and first.heading != passage.heading
    return [first, *takewhile(lambda other: is_section and other.heading == first.heading, rest)]


def _role(passage: Passage) -> Role | None:
    """Return the role that the nearest label gives a passage: its own, its lead-in's or a heading's."""
    labels = [passage.text, *reversed(passage.lead), *reversed(passage.heading.split(" > "))]
    return next(filter(None, map(role_of, labels)), None)
