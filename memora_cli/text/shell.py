"""Reading a shell command line as the simple commands that it runs."""

import re
from collections.abc import Iterator, Sequence

Words = tuple[str, ...]

_LONGEST = 20_000
_DEEPEST = 4
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*(['"]?)(\w+)\1([^\n]*)\n.*?(?:^[ \t]*\2[ \t]*$|\Z)""", re.S | re.M)
_TOKEN = re.compile(
    r"""\#[^\n]* | (?P<redirect>\d*(?:[<>]&[\d-]+|&?[<>]+\s*[^\s;&|()<>]*)) | (?P<end>[;&|()\n`]|\$\()
    | (?P<word>(?:'[^']*'?|"(?:[^"\\]|\\.)*"?|\\.|\$(?!\()|[^\s;&|()<>'"\\`$])+)""",
    re.S | re.X,
)
_QUOTED = re.compile(r"""'([^']*)'?|"((?:[^"\\]|\\.)*)"?|\\(.)""", re.S)
_SUBSTITUTION = re.compile(r"(?<!\\)\$\(([^()]*)\)")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")

_KEYWORDS = frozenset({"if", "then", "else", "elif", "do", "while", "until", "!", "{", "}", "export"})
_SHELLS = frozenset({"bash", "sh", "zsh", "dash", "fish", "pwsh", "powershell", "cmd"})
_WRAPPERS = frozenset(
    """sudo doas env time timeout nice nohup xargs command exec watch stdbuf npx bunx uvx pnpx
    python|-m python3|-m uv|run poetry|run pipenv|run pdm|run hatch|run pipx|run pixi|run bundle|exec
    pnpm|exec pnpm|dlx npm|exec yarn|dlx mise|exec""".split()  # noqa: SIM905
)
_VALUED = {
    "sudo": ("-u", "-g"),
    "env": ("-u", "-C"),
    "xargs": ("-I", "-d"),
    "timeout": ("-s",),
    "uv": ("--with", "--python", "--project", "--extra", "--group", "--directory"),
}
"""Options of a wrapper that take the next word."""


def simple_commands(line: str, depth: int = 0) -> list[Words]:
    """Return each command that a line runs, with its wrappers and again without. Quoted text runs nothing."""
    line = _HEREDOC.sub(r"\3", line[:_LONGEST]).replace("\\\n", " ")
    variables: dict[str, str] = {}
    found: list[Words] = []
    words: list[str] = []
    inner: list[str] = []
    for token in _TOKEN.finditer(line + "\n"):
        if word := token["word"]:
            if word.startswith('"'):
                inner += _SUBSTITUTION.findall(word)
            text = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", word)
            if (name := _VARIABLE.fullmatch(text)) and name[1] in variables and word[0] != "'":
                words += variables[name[1]].split()
            elif _ASSIGNMENT.match(word) and all(one in _KEYWORDS for one in words):
                variables.update([text.partition("=")[::2]])
            else:
                words.append(text)
        elif token["end"]:
            found += _unwrapped(words, inner)
            words = []
    found += _unwrapped(words, inner)
    if depth < _DEEPEST:
        found += (command for script in inner for command in simple_commands(script, depth + 1))
    return list(dict.fromkeys(found))


def _unwrapped(words: Sequence[str], scripts: list[str]) -> Iterator[Words]:
    """Yield a command, then what each of its wrappers runs. A script given to a shell goes to `scripts`."""
    for _ in range(2 * _DEEPEST):
        if not words:
            return
        program, rest = re.split(r"[/\\]", words[0])[-1].removesuffix(".exe"), words[1:]
        if program in _KEYWORDS:
            words = rest
            continue
        yield (program, *rest)
        if program in _SHELLS:
            options = (at for at, word in enumerate(rest) if re.fullmatch(r"-\w*c|/c|-command", word.lower()))
            scripts += (" ".join(rest[at + 1 :]) for at in options)
        if rest and f"{program}|{rest[0]}" in _WRAPPERS:
            rest = rest[1:]
        elif program not in _WRAPPERS:
            return
        while rest and (re.match(r"-|\d+[smhd.\d]*$", rest[0]) or _ASSIGNMENT.match(rest[0])):
            rest = rest[2 if rest[0] in _VALUED.get(program, ()) else 1 :]
        words = rest


def starts_with(command: Words, start: Words) -> bool:
    """Whether a command begins as `start` does. Options may stand anywhere, and others may come between."""
    if not start or command[0] != start[0]:
        return False
    rest = command[1:]
    if not all(_has_option(rest, word) for word in start[1:] if word.startswith("-")):
        return False
    at = 0
    for wanted in (word for word in start[1:] if not word.startswith("-")):
        # What follows an option may be its value, as in `git -C app commit`.
        while at < len(rest) and not _is_word(rest[at], wanted):
            if not (rest[at].startswith("-") or (at and rest[at - 1].startswith("-"))):
                return False
            at += 1
        if at == len(rest):
            return False
        at += 1
    return True


def _is_word(word: str, wanted: str) -> bool:
    """A task runner's `test:ci` is a kind of `test`."""
    return word == wanted or word.startswith(wanted.rstrip(":") + ":")


def _has_option(words: Words, option: str) -> bool:
    if any(word.partition("=")[0] == option or word == option for word in words):
        return True
    letters = {letter for word in words if re.fullmatch(r"-[a-zA-Z]{1,4}", word) for letter in word[1:]}
    return bool(re.fullmatch(r"-[a-zA-Z]{1,4}", option)) and letters.issuperset(option[1:])
