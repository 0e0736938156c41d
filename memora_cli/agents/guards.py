"""Which guards an action meets. A shell command also meets those on the files that it would change."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from memora_cli.agents.event import Event
from memora_cli.memory import Memory, Scope
from memora_cli.recall.action import Action, matches, matching_paths
from memora_cli.text import shell

_REMOVERS = frozenset({"rm", "rmdir", "unlink", "trash", "del", "erase"})
_MOVERS = frozenset({"mv", "move", "move-item", "rename-item"})
_COPIERS = frozenset({"cp", "ln", "install", "rsync", "scp", "copy", "copy-item"})
_WRITERS = frozenset(
    """tee sponge touch truncate shred patch chmod chown ed ex vi vim nvim nano
    set-content add-content clear-content out-file new-item tee-object""".split()  # noqa: SIM905
)
_OUTPUT_OPTIONS = ("--output=", "--output-document=", "of=")
_MOST_MATCHES = 1000
"""Of a line's globs and folders. A hook has no time to walk all of node_modules."""


def guards_against(event: Event, action: Action, guards: Sequence[Memory], asker: Scope) -> list[Memory]:
    """Return those of the guards that an action meets."""
    folder = event.host.folder
    written: tuple[str, ...] = ()
    if action.command and any(guard.paths for guard in guards):
        files = _changed_files(action.command, event.command_folder, event.host.home)
        written = Action(tuple(dict.fromkeys(files))).within(folder).files
    in_project = tuple(file for file in written if not Path(file).is_absolute())
    action = action.within(folder, asker)
    return [
        guard
        for guard in guards
        if matches(guard, action)
        or matching_paths(guard, Action(in_project if guard.project else written, asker=asker))
    ]


def _changed_files(line: str, start: Path, home: Path) -> Iterator[str]:
    """Yield the files that a line writes, moves or removes, as far as its words tell."""

    def located(folder: Path, name: str) -> Path:
        name = re.sub(r"^(?:~|\$\{?HOME\}?)(?=/|$)", lambda _: home.as_posix(), name.replace("\\", "/"))
        return folder / re.sub(r"^\$\{?PWD\}?(?=/|$)", ".", name)

    paths = []
    for command in shell.parse(line):
        folder = located(start, command.folder)
        names = _changed_by(command.words, folder) if command.words else command.outputs
        paths += [located(folder, name) for name in names if name and name != os.devnull]
    yield from (str(path) for path in paths if path.name != "**")
    yield from islice(chain.from_iterable(map(_matching_files, paths)), _MOST_MATCHES)


def _matching_files(path: Path) -> Iterator[str]:
    """Yield the first files that a path stands for, if it is a glob."""
    if re.search(r"[*?\[]", str(path)) and "\0" not in str(path):
        found = glob.iglob(str(path), recursive=True, include_hidden=path.name == "**")  # noqa: PTH207
        yield from islice(found, _MOST_MATCHES // 2)


def _changed_by(words: shell.Words, folder: Path) -> Sequence[str]:
    """Return the names and globs of the files that one command changes."""
    program = shell.usual_name(words)[0].lower()
    if program == "git":
        return _changed_by_git(words[1:], folder)
    if program in ("perl", "ruby"):
        return _changed_by_script(words[1:])
    arguments = shell.spelled_out(words, program)[1:]
    operands = [word for word in arguments if word and not word.startswith("-")]
    if program in _REMOVERS:
        return _with_contents(operands)
    if program in _MOVERS or program in _COPIERS:
        target = [word.partition("=")[2] for word in arguments if word.startswith("--target-directory=")]
        return _copied(operands + target, folder, moves=program in _MOVERS)
    if program in _WRITERS:
        return operands
    options = {word.partition("=")[0] for word in arguments}
    if program == "sed" and "--in-place" in options:
        return operands if options & {"--expression", "--file"} else operands[1:]
    if program in ("awk", "gawk") and "inplace" in operands:
        return operands[operands.index("inplace") + 2 :]
    return [word.partition("=")[2] for word in arguments if word.startswith(_OUTPUT_OPTIONS)]


def _changed_by_git(arguments: Sequence[str], folder: Path) -> Sequence[str]:
    below = ""
    while arguments and arguments[0].startswith("-"):
        if arguments[0] == "-C" and len(arguments) > 1:
            below += f"{arguments[1]}/"
        arguments = arguments[2 if arguments[0] in ("-C", "-c") else 1 :]
    if not arguments or "--cached" in arguments or "--staged" in arguments:
        return []
    names = [below + word for word in arguments[1:] if not word.startswith("-")]
    if arguments[0] == "rm":
        return _with_contents(names)
    if arguments[0] == "mv":
        return _copied(names, folder, moves=True)
    if arguments[0] in ("checkout", "restore"):  # an operand that is no file is a branch
        return [name for name in names if os.path.lexists(folder / name)]
    return []


def _changed_by_script(arguments: Sequence[str]) -> Sequence[str]:
    """Return the files of `perl -pi -e SCRIPT FILE`, and none without `-i`."""
    if not any(re.match(r"-[0-9alnpsw]*i", word) for word in arguments):
        return []
    return [word for word in arguments if not word.startswith("-")][1:]


def _copied(operands: Sequence[str], folder: Path, *, moves: bool) -> list[str]:
    """Return where the last operand puts the others and, if they are moved, where they were."""
    if len(operands) < 2:
        return []
    *sources, target = operands
    changed = [target]
    if target.endswith("/") or os.path.isdir(folder / target):  # noqa: PTH112  # this one never raises
        changed = [f"{target}/{Path(source).name}" for source in sources]
    return changed + _with_contents(sources) if moves else changed


def _with_contents(names: Sequence[str]) -> list[str]:
    return [*names, *(f"{name}/**" for name in names)]
