"""Telling what a user typed from what they pasted. No transcript marks it, so this goes by looks."""

import re

from memora_cli.text.safe import ends_of

_FENCED = r'(?s:(?P<fence>```|~~~|""").*?(?:(?P=fence)|\Z))'
_TAGGED = r"(?s:^<(?P<tag>[a-z][\w-]{0,40})[^<>\n]{0,200}>.*?(?:</(?P=tag)>|\Z))"
_PRINTED_LINE = (
    r"(?:[ \t]*+(?:[>|$│⏺⎿]|={3}|-{3} |\[[\w :.-]{1,30}\] |\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:|\d\d:\d\d:\d\d"
    r"|\S{1,200}\.\w{1,5}:\d+:|(?:npm )?(?:ERR|ERROR|WARN|WARNING|INFO|DEBUG|FAIL|FAILED|FATAL)\b"
    r"|(?:\w*Error|error|fatal|warning|hint|remote|panic): |Traceback )"
    r"|(?: {4}|\t)(?![ \t]*+(?:[-*]|\d+\.) ))"
)
_PLAINLY_PASTED = rf"(?m){_FENCED}|{_TAGGED}|(?:^{_PRINTED_LINE}.*\n?)+"

_REPORTED = (
    r"(?:(?<!\bi )\b(?:says?|said|wrote|writes|replied|reports?|suggest(?:s|ed))"
    r"|(?<![我来來如])(?:[说說]|[写寫]道))(?: this)? ?[:：]"
)
_HANDED_OVER = (
    r"(?:\b(?:outputs?|logs?|errors?|feedback|review(?:er)?|ticket|e-?mail|readme|page|pasted?|got this"
    r"|here['’]?s|here is|this (?:comment|issue|message)|following plan)\b"
    r"|[报報][错錯]|日[志誌]|[输輸]出|[评評][论論]|反[馈饋]|回[复覆]|[邮郵]件|[贴貼])"
    r"[^\n:：]{0,60}[:：][ \t]*\n"
)
_OTHERS_WORDS = rf"(?is)(?:{_REPORTED}|{_HANDED_OVER})(?!\s*\0).*|\n#{{1,3}} .*"
"""All that follows such an introduction, unless marks set off what it introduces, or follows a heading."""
_QUOTATION = r'"[^"\n]{30,}"|[“「][^”」\n]{15,}[”」]'

_PASTE_CHARS = 300
_LONGEST_TYPED = 1500


def without_pasted(text: str) -> str:
    """Return a message without fenced and quoted lines, and without what a program printed."""
    return re.sub(_PLAINLY_PASTED, "\n", text)


def with_pasted_cut(text: str, gap: str) -> str:
    """Return a message in which only the start and the end are left of each long paste."""
    return re.sub(_PLAINLY_PASTED, lambda paste: ends_of(paste[0], _PASTE_CHARS, gap), text)


def surely_typed(text: str) -> str:
    """Return what is surely the user's own in a message. Of a long one, at most its first paragraph."""
    marked = re.sub(_PLAINLY_PASTED, "\0\n", text)
    own = re.sub(_QUOTATION, "\n", re.sub(_OTHERS_WORDS, "", marked)).replace("\0", "").strip()
    return own if len(own) <= _LONGEST_TYPED else own.partition("\n\n")[0][:_LONGEST_TYPED]
