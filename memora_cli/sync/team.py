"""Reading a repository's `.memora/` folder: its shared memories, its rule files' cues, and its sources."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from memora_cli.errors import InputError
from memora_cli.files import read_text, unheard
from memora_cli.memories import writer
from memora_cli.memories.writer import Fields
from memora_cli.memory import Example, Memory, Status, union
from memora_cli.repository import storable
from memora_cli.store import graph, hidden, origins
from memora_cli.store.database import Database
from memora_cli.store.hidden import HiddenPassage
from memora_cli.store.origins import Held, held_in
from memora_cli.sync import tuning
from memora_cli.sync.entries import refuse_conflict_markers
from memora_cli.sync.formats import memory_file
from memora_cli.sync.formats.memory_file import CUE_KEYS, MEMORY_KEYS
from memora_cli.sync.matching import Entry, Pairs, stem, wording
from memora_cli.sync.stamps import Stamps, stamps_of
from memora_cli.sync.trees import TEAM_FOLDER, team_place
from memora_cli.text import passages
from memora_cli.workspace import Workspace

CUES = f"{TEAM_FOLDER}/cues"
MEMORIES = f"{TEAM_FOLDER}/memories"
SOURCES = f"{TEAM_FOLDER}/sources"
IDENTITY = f"{TEAM_FOLDER}/project"


@dataclass
class TeamFolder:
    """What the folder holds. Paths are relative to the working tree."""

    tree: str
    entries: list[Entry] = field(default_factory=list)
    supersedes: dict[str, tuple[Example, ...]] = field(default_factory=dict)
    """By a shared memory's path: the URIs that it supersedes, each with a passage's words or None."""
    cues: dict[str, Fields] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    stamps: Stamps = field(default_factory=dict)

    def retired(self) -> list[str]:
        """Return the URIs that shared memories supersede whole."""
        return sorted({uri for named in self.supersedes.values() for uri, words in named if not words})

    def add_cues(self, entries: list[Entry], pairs: Pairs) -> None:
        """Give each cue file's cues to its section, and each example to the section that has its rule."""
        texts = {entry: wording(entry.text) for entry in entries}
        by_place: dict[Hashable, dict[Entry, str]] = defaultdict(dict)
        for entry, text in texts.items():
            by_place[entry.path][entry] = by_place[entry.path, stem(entry.uri)][entry] = text
        text_of = cache(self._wording_of)
        for path, cue in self.cues.items():
            begins, own_text = wording(cue["begins"]), text_of(cue["file"])
            # Most cue files are up to date, and need no search through all the sections.
            section = _best_fit(path, cue, by_place[cue["file"], stem(cue["uri"])], pairs)
            if not (section and texts[section].startswith(begins)):
                section = _best_fit(path, cue, by_place[cue["file"]], pairs)
            # Another file gets cues only for text that has left the named one, so that a copy takes nothing.
            if not section and not (own_text and begins in own_text):
                section = _best_fit(path, cue, texts, pairs)
            if section:
                section.cue_file = section.cue_file or path
                section.fields |= {"trigger": cue["trigger"]} if cue["trigger"] else {}
                for name in ("terms", "paths", "commands"):
                    _add(section, name, cue[name])
            for example in cue["examples"]:
                words, home = wording(example.passage or ""), section
                if words and not (section and words in texts[section]):
                    among = by_place[cue["file"]] if words in own_text else texts
                    home = next((entry for entry, text in among.items() if words in text), section)
                _add(home, "examples", [example])
        self._add_state(entries, pairs)

    def _add_state(self, entries: list[Entry], pairs: Pairs) -> None:
        """Archive the rules that shared memories supersede, and keep the cues of an unreadable cue file."""
        retired = set(self.retired())
        for entry in entries:
            known = pairs.get(entry)
            if known and known.holding and known.holding.cue_file in self.problems:
                kept = {name: value for name, value in known.base.fields.items() if name in tuning.CUES}
                entry.fields, entry.cue_file = entry.fields | kept, known.holding.cue_file
            if entry.uri in retired:
                entry.fields = entry.fields | {"status": Status.ARCHIVED}

    def _wording_of(self, path: str) -> str:
        file = Path(self.tree, path)
        return wording_of(file) if is_inside(file, Path(self.tree)) and not file.is_symlink() else ""


def read(workspace: Workspace, tree: str) -> TeamFolder:
    """Read every file that can be read. Whatever they say, they give memories of this project alone."""
    root, folder = Path(tree), TeamFolder(tree)
    if not is_inside(root / TEAM_FOLDER, root):
        folder.problems[TEAM_FOLDER] = (
            f"{TEAM_FOLDER} is a link that leads outside the repository. Remove it."
        )
    files = [] if folder.problems else files_in(root)
    folder.stamps = stamps_of(root / TEAM_FOLDER, map(str, [*files, *source_files(root)]))
    project = workspace.project_of(root)
    first: dict[str, str] = {}
    for file in files:
        place = team_place(tree)._replace(path=storable(file.relative_to(root).as_posix()))
        try:
            fields = parse(workspace, tree, file)
            if place.path.startswith(f"{CUES}/"):
                folder.cues[place.path] = fields
                continue
            if (other := first.setdefault(fields["uri"], place.path)) != place.path:
                raise InputError(f"{place.path} has the URI of {other}. Remove one, or change its URI.")
            folder.supersedes[place.path] = fields.pop("supersedes")
            folder.entries.append(Entry(place, "", "shared", fields | {"project": project}))
        except InputError as error:
            folder.problems[place.path] = str(error)
    return folder


def files_in(root: Path) -> list[Path]:
    """Return the folder's Markdown files, and the links to folders, which are never entered."""
    found = []
    for folder, below, names in os.walk(root / TEAM_FOLDER):
        found += [Path(folder, name) for name in names if name.lower().endswith(".md") and name[0] != "."]
        found += [Path(folder, name) for name in below if Path(folder, name).is_symlink()]
    return sorted(set(found) - {root / TEAM_FOLDER / "README.md"})


def source_files(root: Path) -> list[Path]:
    """Return the files that list the sources. Each source has its own, so that git merges any two."""
    files = sorted((root / SOURCES).glob("*.txt"))
    return [file for file in files if file.is_file() and not file.is_symlink() and is_inside(file, root)]


def listed(root: Path) -> dict[str, Path]:
    """Return each path that the folder lists as a source, as it is written, with the file that has it."""
    found: dict[str, Path] = {}
    for file in source_files(root):
        with suppress(InputError):
            lines = read_text(file, unheard, "utf-8").split("\n")
            found |= {line.strip(): file for line in lines if line.strip() and line.strip().isprintable()}
    return found


def parse(workspace: Workspace, tree: str, file: Path) -> Fields:
    """Return the fields of one file of the folder, without secrets. Raises `InputError`, which names it."""
    path = storable(file.relative_to(tree).as_posix())
    is_markdown = Path(os.path.realpath(file)).suffix.lower() == ".md"
    if not (is_inside(file, Path(tree)) and is_markdown and file.is_file()):
        raise InputError(f"{path} is a link to something other than the repository's Markdown. Remove it.")
    try:
        text = read_text(file, workspace.notify, "utf-8")
    except InputError:
        raise InputError(f"{path} cannot be read as UTF-8 text of at most 1 MB. Save it as that.") from None
    is_cue = path.startswith(f"{CUES}/")
    try:
        refuse_conflict_markers(workspace.db, text, team_place(tree)._replace(path=path))
        fields = memory_file.parse(text, CUE_KEYS if is_cue else MEMORY_KEYS)
    except InputError as error:
        raise InputError(f"{path}{'' if str(error).startswith('line') else ':'} {error}") from None
    if not is_cue and "content" not in fields:
        raise InputError(f"{path} has no text below its fields. Write some, or delete the file.")
    if not is_cue and not fields["uri"]:
        name = path.removeprefix(f"{MEMORIES}/").removeprefix(f"{TEAM_FOLDER}/")[: -len(".md")]
        fields["uri"] = f"team://{'_'.join(name.split())}"
    return writer.without_secrets(fields, set())


def wording_of(file: Path) -> str:
    """Return the words of a file, and none if it cannot be read."""
    with suppress(InputError):
        return wording(read_text(file, unheard)) if file.is_file() else ""
    return ""


def is_inside(path: Path, root: Path) -> bool:
    """Tell whether a path, with its links followed, is a part of the working tree."""
    real = Path(os.path.realpath(path))
    return real.is_relative_to(root) and ".git" not in real.relative_to(root).parts


def link_superseded(workspace: Workspace, folder: TeamFolder) -> None:
    """Link each shared memory to what it supersedes, and keep the passages that it names out of recall."""
    db = workspace.db
    held = cache(partial(held_in, db, folder.tree))
    with db.write():
        for place, successor, *_ in origins.prose_in(db, folder.tree):
            if (named := folder.supersedes.get(place.path)) is None:
                continue
            for memory_id, passage in hidden.superseded_by(db, successor):
                if not any(words for _, words in named) and origins.base_of(db, memory_id):
                    hidden.reveal(db, memory_id, passage.key)
            for uri, words in named:
                for old in _superseded(held(), uri, words or ""):
                    if old.id != successor:
                        _retire(db, old, words, successor)


def _retire(db: Database, old: Memory, words: str | None, successor: str) -> None:
    """Link a memory, or archive its passage. One that its user has suppressed must outlast the successor."""
    if words is None:
        graph.link(db, successor, old.id, "supersedes")
    elif passage := passages.find(passages.split(old.content), words):
        statuses = {concealed.key: concealed.status for concealed in hidden.passages_of(db, old.id)}
        if statuses.get(passage.key) is not Status.SUPPRESSED:
            hidden.hide(db, old.id, HiddenPassage(passage.key, Status.ARCHIVED, passage.text, successor))


def _superseded(held: Sequence[Held], uri: str, words: str) -> list[Memory]:
    """Return this tree's memory with the URI or, where a passage has moved, the rules that have it now."""
    having = [old for old in held if not words or wording(words) in wording(old.memory.content)]
    named = [old.memory for old in having if old.base.fields["uri"] == uri]
    return named or [old.memory for old in having if words and old.base.kind == "rule"]


def _add(entry: Entry | None, name: str, items: Sequence[object]) -> None:
    if entry and items:
        entry.fields = entry.fields | {name: union(entry.fields.get(name, ()), items)}


def _best_fit(path: str, cue: Fields, texts: dict[Entry, str], pairs: Pairs) -> Entry | None:
    """Return the entry that a cue file is about, if any. Its text counts for more than its heading."""
    begins, section = wording(cue["begins"]), stem(cue["uri"])
    anchors = {wording(example.passage) for example in cue["examples"] if example.passage}
    scores = {}
    for entry, text in texts.items():
        holding = entry in pairs and pairs[entry].holding
        share = sum(words in text for words in anchors) / (len(anchors) or 1)
        score = (
            bool(begins) * (1.5 * text.startswith(begins) + 1.5 * (begins in text))
            + 1.75 * (stem(entry.uri) == section)
            + 0.25 * (entry.uri == cue["uri"])
            + 0.1 * bool(holding and holding.cue_file == path)
        )
        # A section that only took over a few of the rules is not the one that the file is about.
        if score or 2 * share >= 1:
            scores[entry] = score + 2 * share
    return max(scores, key=scores.__getitem__, default=None)
