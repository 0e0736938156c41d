"""Finding files: where agents keep their rules and notes, a folder's Markdown, and what that imports."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from memora_cli.errors import InputError
from memora_cli.files import read_text, unheard
from memora_cli.memory import Notify
from memora_cli.repository import flattened, repository_root
from memora_cli.sync.formats import markup
from memora_cli.sync.formats.reading import PROSE_NAMES, format_named
from memora_cli.sync.formats.records import Format, Record
from memora_cli.text.safe import some

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

STDIN = "-"

_SESSION_START_BYTES = 100_000
_SESSION_FOLDER = rb'"cwd":\s*("(?:[^"\\]|\\.)*")'
_OF_A_FOLDER = (
    *("claude.md", "claude.local.md", "agents.md", "agents.override.md", "agent.md", "gemini.md", "qwen.md"),
    *PROSE_NAMES,
)
"""Files whose rules hold in the folder that they lie in."""
PLACES = (
    *(".claude/CLAUDE.md", ".claude/rules", ".cursor/rules", ".gemini/GEMINI.md", ".qwen/rules"),
    *(".github/copilot-instructions.md", ".github/instructions", ".windsurf/rules", ".clinerules"),
    *(".roo/rules", ".kiro/steering", ".trae/rules", ".qwen/QWEN.md", ".qwen/QWEN.local.md"),
)
"""Files and folders whose rules hold in the folder that these paths start from."""
NOTES = (".learnings", "docs/solutions", "memory-bank", ".serena/memories", ".qwen/team-memory")
"""Folders of lessons and notes. Wherever one lies, what it holds is for the whole repository."""
_LIKELY = (
    r"(?i)contributing|conventions|architecture|development|hacking|testing|troubleshooting|pitfalls"
    r"|style[-_]?guide|(?:coding|code)[-_](?:style|standards|guidelines)|known[-_]issues|.*(?:规范|指南)"
)
"""The names of documents that often hold knowledge, but also much else. `init` only names them."""
_INDEX = r"(?i)readme.*|_?index|toc|_?(?:adr[-_]|0+[-_])?template.*"
_DECISION_FOLDER = r"(?i)adrs?|decisions|(?:architectur(?:e|al)[-_])?decision[-_]records|决策(?:记录)?"
_NOT_MENTIONED = {".git", ".memora"}
_INSTALLED = {".venv", "venv", "node_modules", "site-packages"}
_POINTER = re.compile(r"(?m)^[-*] \[[^\]\n]*\]\(([\w./-]+\.md)\).*\n?")
_MOST_NAMED = 8
_LEADS_OUTSIDE = "a link that leads outside"

_PassedOver = dict[str, list[str]]
"""The paths that were not read, by the reason."""


class Documents(NamedTuple):
    """What a repository has for `init`."""

    rules: list[Path]
    decisions: list[Path]
    notes: list[Path]
    likely: list[Path]
    links: list[Path]
    """Those among the rules and notes that lead to a folder outside the repository, and so are not read."""


def files_at(path: str, notify: Notify = unheard) -> list[str]:
    """Return the file itself or a folder's Markdown files, and then the files that they import."""
    if path == STDIN:
        return [path]
    if not Path(path).is_dir():
        return _with_imports([path], notify)
    passed: _PassedOver = {}
    found = sorted(_walk(Path(path), passed))
    for reason, paths in passed.items():
        notify(f"Passed over ({reason}): {some(sorted(paths), _MOST_NAMED)}. Name a path to import it.")
    return _with_imports(list(map(str, _without_links(found))), notify)


def documents(root: Path) -> Documents:
    """Return a repository's rule files, decision records and notes, at any depth, and what else may serve."""
    from memora_cli.sync.formats.lessons import LOG_NAME

    passed: _PassedOver = {}
    files = list(_walk(root, passed, other_repositories=False))
    # People often keep those at the top out of git, and agents read them all the same.
    named = (entry for entry in root.iterdir() if entry.name.lower() in _OF_A_FOLDER)
    for place in (*named, *(root / place for place in (*PLACES, *NOTES))):
        if place.is_dir() and place.resolve().is_relative_to(root.resolve()):
            files += _walk(place, passed)
        elif place.is_dir():
            passed.setdefault(_LEADS_OUTSIDE, []).append(str(place))
        elif is_text_file(place):
            files.append(place)
    found = Documents([], [], [], [], [])
    for file in sorted(files):
        is_near_top = file.parent in (root, root / "docs", root / ".github", root / "tasks")
        if folder_ruled(file, root):
            found.rules.append(file)
        elif is_decision_record(file, root):
            found.decisions.append(file)
        elif _is_note(file, root):
            found.notes.append(file)
        elif is_near_top and (re.fullmatch(_LIKELY, file.stem) or re.search(LOG_NAME, file.stem)):
            found.likely.append(file)
    links = set(map(Path, passed.get(_LEADS_OUTSIDE, [])))
    found.links.extend(link for link in links if is_read_whole(link, root))
    return Documents(*map(_without_links, found))


def is_read_whole(folder: Path, root: Path) -> bool:
    """Tell whether any new file in a folder would be a rule file, a decision record or a note."""
    file = folder / "new.md"
    return bool(folder_ruled(file, root)) or is_decision_record(file, root) or _is_note(file, root)


def _is_note(file: Path, root: Path) -> bool:
    return any(f"/{place}/" in f"/{file.relative_to(root).as_posix()}" for place in NOTES)


def folder_ruled(file: Path, root: Path) -> Path | None:
    """Return the folder, from the root, in which a rule file holds, or None for any other file."""
    path = file.relative_to(root)
    for place in PLACES:
        before, found, _ = f"/{path.as_posix()}/".partition(f"/{place}/")
        if found:
            return Path(before.lstrip("/"))
    if path.name.lower() not in _OF_A_FOLDER:
        return None
    # A skill's rules are about the work that it is used for, and not about its own files.
    if skills := re.match(r"((?:.*/)?)\.[\w-]+/skills/", path.as_posix()):
        return Path(skills[1])
    is_of_skill = any((root / folder / "SKILL.md").is_file() for folder in path.parents)
    return Path() if is_of_skill else path.parent


def is_decision_record(file: Path, root: Path) -> bool:
    """Tell by its place and name whether a file is a decision record, and not their index or template."""
    is_filed = any(re.fullmatch(_DECISION_FOLDER, part) for part in file.relative_to(root).parts[:-1])
    return is_filed and not re.fullmatch(_INDEX, file.stem)


def placed(path: Path, given: Iterable[Record]) -> Iterator[Record]:
    """Yield the records of a Markdown file with what its place says about them."""
    file = path.absolute().parent.resolve() / path.name
    folder = (root := repository_root(file.parent)) and folder_ruled(file, root)
    for record in given:
        fields = dict(record.fields)
        # To Claude Code and Cursor, `*.md` means the top folder.
        if fields.get("paths") and re.search(r"/\.(?:claude|cursor)/rules/", path.absolute().as_posix()):
            fields["paths"] = [re.sub(r"^(!?+)(?!\*\*$)(?=[^/]+$)", r"\1/", glob) for glob in fields["paths"]]
        if folder and folder.parts:
            escaped = re.sub(r"[\[\]*?\\]|^[!#]", r"\\\g<0>", folder.as_posix())
            fields["paths"] = [_from_root(escaped, glob) for glob in fields.get("paths") or ["**"]]
            if fields.get("priority") == 0:  # a nested rule is not for every session's start
                del fields["priority"]
        if path.name == "MEMORY.md":  # Claude Code's lines that point to its other notes would show twice
            fields["content"] = _POINTER.sub(
                lambda line: "" if is_text_file(path.parent / line[1]) else line[0], fields["content"]
            ).strip()
        if fields["content"]:
            yield record._replace(fields=fields)


def _from_root(folder: str, glob: str) -> str:
    if glob.startswith("!"):
        return "!" + _from_root(folder, glob[1:])
    if glob.startswith(f"{folder}/"):
        return glob
    is_anchored = glob == "**" or "/" in glob.rstrip("/")
    return f"{folder}/{'' if is_anchored else '**/'}{glob.lstrip('/')}"


def folders_remembered(file: Path) -> set[Path]:
    """Return the folders that a file of an agent's own notes may be about. Any other file has none.

    Claude Code and Qwen keep only a path's letters and digits, so `acme/api` and `acme-api` are both
    `acme-api`. The sessions beside the notes tell which is meant. Without any, each folder that fits may be.
    """
    for notes in (file.absolute(), *file.absolute().parents):
        if notes.name == "memory" and notes.parent.parent.name == "projects":
            return _folders_worked_in(notes.parent) or _folders_named(notes.parent.name, Path(notes.anchor))
        if notes.name == "memory" and notes.parent.parent.match(".gemini/tmp"):
            with suppress(InputError):
                return {Path(read_text(notes.parent / ".project_root", unheard).strip())}
    return set()


def _folders_worked_in(project: Path) -> set[Path]:
    folders = set()
    for session in [*project.glob("*.jsonl"), *project.glob("chats/*.jsonl")]:
        with suppress(OSError, ValueError), session.open("rb") as file:
            if found := re.search(_SESSION_FOLDER, file.read(_SESSION_START_BYTES)):
                folders.add(json.loads(found[1]))
    return {Path(folder) for folder in folders if flattened(folder) == project.name}


def _folders_named(name: str, top: Path) -> set[Path]:
    if flattened(top) == name:
        return {top}
    found = set()
    with suppress(OSError):
        for folder in top.iterdir():
            if name.startswith(flattened(folder)) and folder.is_dir():
                found |= _folders_named(name, folder)
    return found


def is_text_file(file: Path) -> bool:
    """Tell whether a path leads to prose, and not to data, code or keys."""
    return os.path.isfile(file) and _is_prose(file.resolve())  # noqa: PTH113


def _without_links(files: list[Path]) -> list[Path]:
    """Drop the links to files that are listed anyway, as AGENTS.md often is to CLAUDE.md."""
    first = {file.resolve(): file for file in sorted(files, key=Path.is_symlink, reverse=True)}
    return sorted(first.values())


def _walk(top: Path, passed: _PassedOver, *, other_repositories: bool = True) -> Iterator[Path]:
    """Yield the Markdown files below a folder that git doesn't ignore, and note the rest in `passed`."""
    real_top = top.resolve()
    root, patterns = repository_root(real_top), cache(_patterns_in)
    # A folder that was named though git ignores it inherits no pattern.
    outermost = root if root and not _is_ignored(real_top, root, patterns) else real_top
    visited = set(real_top.parents)  # a link may lead back up
    waiting = [(top, real_top)]
    while waiting:
        folder, real = waiting.pop()
        if real in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            passed.setdefault(str(error.strerror).lower(), []).append(f"{folder}/")
            continue
        for entry in entries:
            is_folder = os.path.isdir(entry)  # noqa: PTH112 - it never raises, even for a link to itself
            if entry.name in _NOT_MENTIONED or not (is_folder or format_named(entry.name) is Format.MARKDOWN):
                continue
            path, place = folder / entry.name, real / entry.name
            if _is_ignored(place, outermost, patterns):
                reason: str | None = "ignored by git"
            elif is_folder:
                reason = _folder_fault(place, root or real_top, other_repositories=other_repositories)
            else:
                reason = _file_fault(place, root or real_top.parent)
            if reason:
                passed.setdefault(reason, []).append(f"{path}{'/' * is_folder}")
            elif not is_folder:
                yield path
            else:  # a link comes last, so that a folder is met under its own name if it can be
                waiting.insert(0 if entry.is_symlink() else len(waiting), (path, place.resolve()))


def _folder_fault(folder: Path, bound: Path, *, other_repositories: bool) -> str | None:
    if folder.name in _INSTALLED:
        return "installed packages"
    if folder.is_symlink() and not folder.resolve().is_relative_to(bound):
        return _LEADS_OUTSIDE
    with suppress(OSError):
        if not other_repositories and (folder / ".git").exists():
            return "another repository"
        if (bound / ".git").exists() and b"/worktrees/" in (folder / ".git").read_bytes():
            return "another worktree"
    return None


def _file_fault(file: Path, top: Path) -> str | None:
    is_filed = file.is_relative_to(top) and is_read_whole(file.parent, top) and not folder_ruled(file, top)
    if is_filed and re.fullmatch(_INDEX, file.stem):
        return "an index or a template"
    if not is_filed and file.suffix.lower() in markup.SUFFIXES:
        return "not Markdown"
    if not os.path.isfile(file):  # noqa: PTH113
        return "a broken link or no plain file"
    # A cloned repository must not have a key or a password file read under a harmless name.
    return None if not file.is_symlink() or _is_prose(file.resolve()) else "a link to another kind of file"


def _is_prose(file: Path) -> bool:
    is_readme = re.fullmatch(r"README|CONTRIBUTING|CONVENTIONS", file.name)
    return bool(format_named(file) is Format.MARKDOWN or file.suffix in (".txt", ".mdx") or is_readme)


def _patterns_in(folder: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    lines = []
    for file in filter(os.path.isfile, [folder / ".git/info/exclude", folder / ".gitignore"]):
        with suppress(InputError):
            for line in read_text(file, unheard).split("\n"):
                with suppress(ValueError, re.error):  # git skips a bad pattern too
                    GitIgnoreSpec.from_lines([line])
                    lines.append(line)
    return GitIgnoreSpec.from_lines(lines)


def _is_ignored(path: Path, outermost: Path, patterns: Callable[[Path], "GitIgnoreSpec"]) -> bool:
    """Tell what the nearest folder that has a pattern for a path says of it."""
    name = path.name + "/" * os.path.isdir(path)  # noqa: PTH112 - it never raises
    for folder in path.parents[: max(0, len(path.parts) - len(outermost.parts))]:
        if (verdict := patterns(folder).check_file(name).include) is not None:
            return verdict
        name = f"{folder.name}/{name}"
    return False


def _with_imports(paths: list[str], notify: Notify) -> list[str]:
    known = {os.path.realpath(path) for path in paths}
    for path in paths:  # it grows, so that imports are followed to their end
        for file in _imports_of(Path(path), notify):
            if (real := os.path.realpath(file)) not in known:
                known.add(real)
                paths.append(file)
    return paths


def _imports_of(file: Path, notify: Notify) -> Iterator[str]:
    """Yield the files that one names as `@path`, within its repository or else its own folder."""
    if not (_is_prose(file) and os.path.isfile(file)):  # noqa: PTH113
        return
    from memora_cli.sync.formats.markdown import imports_in

    try:
        names = imports_in(read_text(file, unheard))
    except InputError:
        return  # reading the file itself names the fault
    folder = file.parent.resolve()
    bound = repository_root(folder) or folder
    for name in names:
        home = os.path.expanduser(name) if name.startswith("~/") else name  # noqa: PTH111
        places = [os.path.normpath(start / home) for start in (file.parent, file.resolve().parent, bound)]
        target = next(filter(os.path.isfile, places), None)
        if target is None:
            fault = "there is no such file" if format_named(name) is Format.MARKDOWN else None
        elif not (real := Path(target).resolve()).is_relative_to(bound):
            fault = f"it lies outside {bound}. Name it to import it"
        elif not _is_prose(real) or _NOT_MENTIONED & {*real.relative_to(bound).parts}:
            fault = "only Markdown and text are read"
        else:
            fault = None
            yield target
        if fault:
            notify(f"Passed over @{name} in {file}: {fault}.")
