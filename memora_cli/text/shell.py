"""Reading a shell command line as the simple commands that it runs, however they are spelled."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from memora_cli.text.safe import ends_of

Words = tuple[str, ...]

_LONGEST = 1_000_000
_DEEPEST = 4
_HEREDOC = re.compile(
    r"""(?<!<)<<-?[ \t]*\\?(['"]?)(\w+)\1(?P<rest>[^\n]*)\n(?P<body>.*?)(?:^[ \t]*\2[ \t]*$|\Z)""",
    re.S | re.M,
)
_READS_SCRIPT = re.compile(r"(?:^|[\s;&|(/])(?:ba|z|da)?sh(?: +-\w*)* *$")
_TOKEN = re.compile(
    r"""\#[^\n]* | \d*[<>]&[\d-]+ | (?P<redirect>\d*&?[<>]+[|&]?) | (?P<end>[;&|()\n`]|\$\()
    | (?P<word>(?:'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|\\.|\$(?!\()|[^\s;&|()<>'"\\`$]++)++)""",
    re.S | re.X,
)
_QUOTED = re.compile(r"""'([^']*+)'?|"((?:[^"\\]++|\\.)*+)"?|\\([^\w.])""", re.S)
"""A backslash before a name is left in place: on Windows it separates the parts of a path."""
_SUBSTITUTION = re.compile(r"(?<!\\)\$\(([^()]*)\)")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")

_KEYWORDS = frozenset({"if", "then", "else", "elif", "do", "while", "until", "!", "{", "}", "export"})
_SHELLS = frozenset({"bash", "sh", "zsh", "dash", "ksh", "fish", "su", "pwsh", "powershell", "cmd"})
_SCRIPT_OPTION = re.compile(r"-[a-z]*c[eux]*|/c|--?command", re.IGNORECASE)
_WRAPPERS = frozenset(
    """sudo doas env time timeout nice ionice nohup setsid xargs command builtin exec watch stdbuf caffeinate
    npx bunx uvx pnpx python|-m python3|-m uv|run poetry|run pipenv|run pdm|run hatch|run pipx|run pixi|run
    bundle|exec pnpm|exec pnpm|dlx npm|exec yarn|dlx mise|exec""".split()  # noqa: SIM905
)
_WRAPPER_VALUES = {
    "sudo": ("-u", "-g", "--user", "--group"),
    "doas": ("-u",),
    "env": ("-u", "-C"),
    "xargs": ("-I", "-d", "-a"),
    "timeout": ("-s", "--signal"),
    "uv": ("--with", "--python", "--project", "--extra", "--group", "--directory"),
}
"""Options of a wrapper that take the next word."""

_SAME_COMMANDS = {
    "pip3": "pip",
    "python3": "python",
    "docker-compose": "docker compose",
    "remove-item": "rm",
    "npm i": "npm install",
    "npm add": "npm install",
    "npm rm": "npm uninstall",
    "npm remove": "npm uninstall",
    "npm t": "npm test",
    "pnpm i": "pnpm install",
    "pnpm rm": "pnpm remove",
}
_SHORT_OPTIONS = {
    "git add": "A=all f=force u=update p=patch",
    "git branch": "d=delete D=delete+force f=force m=move M=move+force",
    "git checkout": "f=force",
    "git clean": "f=force n=dry-run",
    "git commit": "n=no-verify a=all m=message F=file s=signoff S=gpg-sign",
    "git merge": "m=message",
    "git pull": "r=rebase f=force",
    "git push": "f=force d=delete u=set-upstream n=dry-run",
    "git rebase": "i=interactive",
    "git restore": "S=staged W=worktree",
    "git rm": "f=force",
    "git stash": "u=include-untracked a=all m=message",
    "git switch": "f=discard-changes -force=discard-changes c=create C=force-create",
    "git tag": "d=delete f=force a=annotate m=message",
    "git worktree": "f=force",
    "gh pr": "d=delete-branch",
    "rm": "r=recursive R=recursive f=force Recurse=recursive Force=force",
    "cp": "r=recursive R=recursive f=force t=target-directory",
    "mv": "f=force t=target-directory",
    "ln": "s=symbolic f=force t=target-directory",
    "chmod": "R=recursive",
    "chown": "R=recursive",
    "sed": "i=in-place I=in-place e=expression f=file",
    "sort": "o=output",
    "rsync": "a=archive r=recursive n=dry-run",
    "curl": "k=insecure X=request L=location o=output",
    "wget": "O=output-document",
    "npm": "g=global f=force D=save-dev",
    "pnpm": "g=global D=save-dev r=recursive",
    "pip": "U=upgrade e=editable r=requirement",
    "pytest": "x=exitfirst",
    "docker": "f=force a=all v=volumes",
    "docker compose": "v=volumes d=detach f=file",
    "docker run": "d=detach v=volume p=publish i=interactive t=tty",
    "docker build": "f=file t=tag",
    "kubectl": "n=namespace A=all-namespaces f=filename",
    "helm": "n=namespace",
    "apt": "y=yes",
    "apt-get": "y=yes",
}
"""What the short options of well-known commands stand for. A subcommand's entry replaces its program's."""
_OPTIONS_WITH_VALUE = frozenset(
    """--message --file --filename --expression --target-directory --output --output-document --request
    --namespace""".split()  # noqa: SIM905
)


class Command(NamedTuple):
    """One simple command of a line. A wrapper and the command that it runs are one each."""

    words: Words
    """Empty for a redirection that stands alone."""
    folder: str
    """Where `cd` has led by then, from the folder in which the line starts."""
    outputs: Words = ()
    """The files that its output is redirected to."""


def simple_commands(line: str) -> list[Words]:
    """Return each command that a line runs, with its wrappers and again without. Quoted text runs nothing."""
    return list(dict.fromkeys(command.words for command in parse(line) if command.words))


def parse(line: str, folder: str = "", depth: int = 0) -> list[Command]:
    """Return a line's commands in their order, and then those of the scripts that are quoted in it."""
    line = _HEREDOC.sub(_without_heredoc, ends_of(line, _LONGEST) + "\n").replace("\\\n", " ")
    reader = _Reader(folder)
    for token in _TOKEN.finditer(line):
        if token["word"]:
            reader.add_word(token["word"])
        elif token["redirect"]:
            reader.redirect = token["redirect"]
        elif token["end"]:
            reader.add_operator(token["end"])
    reader.finish()
    if depth < _DEEPEST:
        for script, script_folder in reader.scripts:
            reader.commands += parse(script, script_folder, depth + 1)
    return reader.commands


def _without_heredoc(heredoc: re.Match[str]) -> str:
    """Return what stays of a here-document: the rest of its line, and its text only if a shell runs that."""
    before = heredoc.string[max(0, heredoc.start() - 40) : heredoc.start()]
    if _READS_SCRIPT.search(before) or _READS_SCRIPT.search(heredoc["rest"]):
        return f"{heredoc['rest']}\n{heredoc['body']}"
    return heredoc["rest"]


class _Outer(NamedTuple):
    """The state to return to when a subshell or a substitution ends."""

    opener: str
    folder: str
    words: list[str]
    outputs: list[str]
    redirect: str


class _Reader:
    """Collects the commands of a line, token by token."""

    def __init__(self, folder: str) -> None:
        self.commands: list[Command] = []
        self.scripts: list[tuple[str, str]] = []
        """Quoted text that runs all the same, each with its folder."""
        self.redirect = ""
        """The operator that the next word belongs to."""
        self._folder = folder
        self._outer: list[_Outer] = []
        self._variables: dict[str, str] = {}
        self._words: list[str] = []
        self._outputs: list[str] = []

    def add_word(self, word: str) -> None:
        text = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", word)
        words = [text] if word.startswith("'") else self._expanded(text)
        for quoted in _QUOTED.finditer(word):  # between double quotes, $(…) still runs
            self.scripts += [(script, self._folder) for script in _SUBSTITUTION.findall(quoted[2] or "")]
        if self.redirect:
            if ">" in self.redirect:
                self._outputs += words
            self.redirect = ""
        elif _ASSIGNMENT.match(word) and _KEYWORDS.issuperset(self._words):
            name, _, value = text.partition("=")
            self._variables[name] = value
        else:
            self._words += words

    def add_operator(self, operator: str) -> None:
        """End the command, or set it aside while a subshell or a substitution inside it is read."""
        inside = self._outer[-1].opener if self._outer else ""
        if operator == "`" == inside or (operator == ")" and inside.endswith("(")):
            self._end_command()
            _, self._folder, self._words, self._outputs, self.redirect = self._outer.pop()
        elif operator in ("$(", "`", "("):
            if operator == "(":
                self._end_command()
            self._outer.append(_Outer(operator, self._folder, self._words, self._outputs, self.redirect))
            self._words, self._outputs, self.redirect = [], [], ""
        else:
            self._end_command()

    def finish(self) -> None:
        """End the last command, and any around it whose bracket was never closed."""
        while self._outer:
            self.add_operator("`" if self._outer[-1].opener == "`" else ")")
        self._end_command()

    def _end_command(self) -> None:
        folder = self._folder
        if self._outputs:
            self.commands.append(Command((), folder, tuple(self._outputs)))
        for words in _unwrapped(self._words):
            self.commands.append(Command(words, folder))
            self.scripts += [(script, folder) for script in _scripts_of(words)]
            if words[0].lower() in ("cd", "pushd", "set-location"):
                # Without one it was a substitution, which mostly names the repository's top.
                target = next((word for word in words[1:] if not word.startswith("-")), ".")
                self._folder = target if target.startswith("~") else posixpath.join(folder, target)
            elif words[0] == "for" and words[2:3] == ("in",):
                self._variables[words[1]] = " ".join(words[3:])
        self._words, self._outputs, self.redirect = [], [], ""

    def _expanded(self, text: str) -> list[str]:
        """Return a word with the values that the line itself gave to its variables."""
        variable = _VARIABLE.match(text)
        if not variable or not self._variables.get(variable[1]):
            return [text]
        return [value + text[variable.end() :] for value in self._variables[variable[1]].split()]


def _unwrapped(words: Sequence[str]) -> Iterator[Words]:
    """Yield a command, and then what each of its wrappers runs."""
    for _ in range(2 * _DEEPEST):
        if not words:
            return
        program, rest = re.split(r"[/\\]", words[0])[-1].removesuffix(".exe"), words[1:]
        if program in _KEYWORDS:
            words = rest
            continue
        yield (program, *rest)
        if program == "find" and "-exec" in rest:
            rest = rest[rest.index("-exec") + 1 :]
        elif rest and f"{program}|{rest[0]}" in _WRAPPERS:
            rest = rest[1:]
        elif program not in _WRAPPERS:
            return
        while rest and (re.match(r"-|\d+[smhd.\d]*$", rest[0]) or _ASSIGNMENT.match(rest[0])):
            rest = rest[2 if rest[0] in _WRAPPER_VALUES.get(program, ()) else 1 :]
        words = rest


def _scripts_of(words: Words) -> list[str]:
    """Return the script that a command hands to a shell, if it does."""
    if words[0] == "eval":
        return [" ".join(words[1:])]
    if words[0] in _SHELLS:
        for position, word in enumerate(words):
            if _SCRIPT_OPTION.fullmatch(word):
                return [" ".join(words[position + 1 :])]
    return []


def starts_with(command: Words, start: Words) -> bool:
    """Tell whether a command begins as `start` does, in any of the usual spellings.

    Options may stand anywhere, and others may come between.
    """
    if not start or usual_name(command)[0] != usual_name(start)[0]:
        return False
    known_as = _well_known_name(usual_name(start))
    wanted, rest = (spelled_out(words, known_as)[1:] for words in (start, command))
    options = {*rest, *(word.partition("=")[0] for word in rest)}
    if not all(word in options for word in wanted if word.startswith("-")):
        return False
    position = 0
    for operand in (word for word in wanted if not word.startswith("-")):
        while position < len(rest) and not _is_word(rest[position], operand):
            # What follows an option may be its value, as in `git -C app commit`.
            if not any(word.startswith("-") for word in rest[max(0, position - 1) : position + 1]):
                return False
            position += 1
        if position == len(rest):
            return False
        position += 1
    return True


def usual_name(words: Words) -> Words:
    """Return a command under the name that its manual uses, such as `npm install` for `npm i`."""
    for length in (2, 1):
        if name := _SAME_COMMANDS.get(" ".join(words[:length]).lower()):
            return (*name.split(), *words[length:])
    return words


def spelled_out(command: Words, known_as: str) -> Words:
    """Return a command with one word for each option, in its long form where `known_as` has one.

    A well-known option that takes a value is joined to it: `-am fix` becomes `--all --message=fix`.
    """
    program, *arguments = usual_name(command)
    words = [program]
    for argument in arguments:
        if words[-1] in _OPTIONS_WITH_VALUE and not argument.startswith("-"):
            words[-1] += f"={argument}"
        elif argument.startswith("-"):
            words += _options_in(argument, _long_forms(known_as))
        elif known_as == "git push":
            words += _refspec(argument)
        else:
            words.append(argument)
    return tuple(words)


def _well_known_name(words: Words) -> str:
    operands = [word for word in words if not word.startswith("-")]
    with_subcommand = " ".join(operands[:2])
    return with_subcommand if with_subcommand in _SHORT_OPTIONS else words[0]


@lru_cache
def _long_forms(known_as: str) -> dict[str, list[str]]:
    forms = {}
    for pair in _SHORT_OPTIONS.get(known_as, "").split():
        short, _, long = pair.partition("=")
        forms[f"-{short}"] = [f"--{name}" for name in long.split("+")]
    return forms


def _options_in(word: str, long_forms: dict[str, list[str]]) -> list[str]:
    """Return the options that one word holds. Of an unknown command, a long word may be a single option."""
    if word in long_forms:
        return long_forms[word]
    if not long_forms and re.match(r"-[a-z][a-z-]{4}", word):  # Go's programs take one dash or two
        return [f"-{word}"]
    if not re.fullmatch(r"(?s)-[a-zA-Z].*" if long_forms else r"-[a-zA-Z]{1,4}", word):
        return [word]
    options: list[str] = []
    for position, letter in enumerate(word[1:], 1):
        if options and (options[-1] in _OPTIONS_WITH_VALUE or not letter.isalpha()):
            options[-1] += f"={word[position:].removeprefix('=')}"
            break
        options += long_forms.get(f"-{letter}", [f"-{letter}"])
    return options


def _refspec(word: str) -> list[str]:
    """Return the branch that an operand of `git push` names. `+main` forces it, and `:main` deletes it."""
    branch = word.removeprefix("+").rpartition(":")[2].removeprefix("refs/heads/")
    if word.startswith("+"):
        return [branch, "--force"]
    if word.startswith(":"):
        return [branch, "--delete"]
    return [branch]


def _is_word(word: str, wanted: str) -> bool:
    """Tell whether a word is the wanted one. A task runner's `test:ci` is a kind of `test`."""
    return word == wanted or word.startswith(wanted.rstrip(":") + ":")
