"""Reading a repository's `.memora/` folder: its shared memories, its rule files' cues, and its sources."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from memora_cli.errors import InputError
from memora_cli.files import read_text, unheard
from memora_cli.memories import writer
from memora_cli.memories.writer import Fields
from memora_cli.memory import Example, Memory, Scope, Status, union
from memora_cli.repository import storable
from memora_cli.store import graph, hidden, memories, origins
from memora_cli.store.hidden import HiddenPassage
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


class CueFile(NamedTuple):
    path: str
    fields: Fields


@dataclass
class TeamFolder:
    """What the folder holds. Paths are relative to the working tree."""

    tree: str
    entries: list[Entry] = field(default_factory=list)
    supersedes: dict[str, tuple[Example, ...]] = field(default_factory=dict)
    """By a shared memory's path: the URIs that it supersedes, each with a passage's words or None."""
    cues: list[CueFile] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    stamps: Stamps = field(default_factory=dict)

    def retired(self) -> list[str]:
        """Return the URIs that shared memories supersede whole."""
        return sorted({uri for named in self.supersedes.values() for uri, words in named if not words})

    def add_cues(self, entries: list[Entry], pairs: Pairs) -> None:
        """Add to the entries of rule files what the team has said of them."""
        text_of = cache(self._wording_of)
        by_section, by_file = defaultdict(list), defaultdict(list)
        for entry in entries:
            by_section[entry.path, stem(entry.uri)].append(entry)
            by_file[entry.path].append(entry)
        for cue in self.cues:
            named, own_text = cue.fields["file"], partial(text_of, cue.fields["file"])
            # Most cue files are up to date, and need no search through all the sections.
            in_place = _best_fit(cue, by_section[named, stem(cue.fields["uri"])], pairs)
            section = in_place
            if not (in_place and wording(in_place.text).startswith(wording(cue.fields["begins"]))):
                section = self._section_for(cue, entries, pairs, own_text)
            _give_cues(cue, section, by_file[section.path if section else named], entries, own_text)
        retired = set(self.retired())
        for entry in entries:
            known = pairs.get(entry)
            if known and known.holding and known.holding.cue_file in self.problems:
                kept = {name: value for name, value in known.base.fields.items() if name in tuning.CUES}
                entry.fields, entry.cue_file = entry.fields | kept, known.holding.cue_file
            if entry.uri in retired:
                entry.fields = entry.fields | {"status": Status.ARCHIVED}

    def _section_for(
        self, cue: CueFile, entries: Sequence[Entry], pairs: Pairs, own_text: Callable[[], str]
    ) -> Entry | None:
        """Return the section that a cue file is about. In another file, its text must have left this one."""
        named = cue.fields["file"]
        if not Path(self.tree, named).is_file() or Path(self.tree, named).is_symlink():
            return _best_fit(cue, entries, pairs)
        section = _best_fit(cue, [entry for entry in entries if entry.path == named], pairs)
        if section or wording(cue.fields["begins"]) in own_text():
            return section
        return _best_fit(cue, [entry for entry in entries if entry.path != named], pairs)

    def _wording_of(self, path: str) -> str:
        file = Path(self.tree, path)
        with suppress(InputError):
            if is_inside(file, Path(self.tree)) and file.is_file():
                return wording(read_text(file, unheard))
        return ""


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
                folder.cues.append(CueFile(place.path, fields))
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
    refuse_conflict_markers(workspace.db, file, path, team_place(tree)._replace(path=path))
    is_cue = path.startswith(f"{CUES}/")
    try:
        fields = memory_file.parse(text, CUE_KEYS if is_cue else MEMORY_KEYS)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not is_cue and "content" not in fields:
        raise InputError(f"{path} has no text below its fields. Write some, or delete the file.")
    if not is_cue and not fields["uri"]:
        name = path.removeprefix(f"{MEMORIES}/").removeprefix(f"{TEAM_FOLDER}/")[: -len(".md")]
        fields["uri"] = f"team://{'_'.join(name.split())}"
    return writer.without_secrets(fields, set())


def is_inside(path: Path, root: Path) -> bool:
    """Tell whether a path, with its links followed, is a part of the working tree."""
    real = Path(os.path.realpath(path))
    return real.is_relative_to(root) and ".git" not in real.relative_to(root).parts


def link_superseded(workspace: Workspace, folder: TeamFolder) -> None:
    """Link each shared memory to what it supersedes, and keep the passages that it names out of recall."""
    db = workspace.db
    holdings = origins.prose_in(db, folder.tree)
    held = [holding.memory_id for holding in holdings]
    with db.write():
        for holding in holdings:
            if (named := folder.supersedes.get(holding.place.path)) is None:
                continue
            for memory_id, passage in hidden.superseded_by(db, holding.memory_id):
                if not any(words for _, words in named) and origins.base_of(db, memory_id):
                    hidden.reveal(db, memory_id, passage.key)
            for uri, words in named:
                for old in _superseded(workspace, folder.tree, uri, words, held):
                    if old.id == holding.memory_id:
                        continue
                    if words is None:
                        graph.link(db, holding.memory_id, old.id, "supersedes")
                    elif found := passages.find(passages.split(old.content), words):
                        _retire(workspace, old, found, holding.memory_id)


def _retire(workspace: Workspace, memory: Memory, passage: passages.Passage, successor: str) -> None:
    """Archive a passage, unless its user has suppressed it, which must outlast the successor."""
    db = workspace.db
    statuses = {concealed.key: concealed.status for concealed in hidden.passages_of(db, memory.id)}
    if statuses.get(passage.key) is not Status.SUPPRESSED:
        hidden.hide(db, memory.id, HiddenPassage(passage.key, Status.ARCHIVED, passage.text, successor))


def _superseded(
    workspace: Workspace, tree: str, uri: str, words: str | None, held: Sequence[str]
) -> list[Memory]:
    """Return this tree's memory with the URI or, where a passage has moved, the one that has it now."""
    db = workspace.db
    named = memories.by_uri(db, uri, Scope(project=workspace.project_of(Path(tree))))
    found = memories.by_ids(db, {*origins.copies_of(db, named.id), named.id} & {*held} if named else ())
    if not words or any(wording(words) in wording(memory.content) for memory in found.values()):
        return list(found.values())
    rules = (key for key, base in origins.bases_of(db, held).items() if base.kind == "rule")
    return [
        memory for memory in memories.by_ids(db, rules).values() if wording(words) in wording(memory.content)
    ]


def _give_cues(
    cue: CueFile,
    section: Entry | None,
    same_file: Sequence[Entry],
    entries: Sequence[Entry],
    own_text: Callable[[], str],
) -> None:
    """Give a file's cues to its section, and each example to whichever section has its rule now.

    Another file gets them only for text that has left the named one, so that a copy takes nothing.
    """
    if section:
        section.cue_file = section.cue_file or cue.path
        if cue.fields["trigger"]:
            section.fields = section.fields | {"trigger": cue.fields["trigger"]}
    for name in ("terms", "examples", "paths", "commands"):
        for item in cue.fields[name]:
            words = wording(item.passage or "") if name == "examples" else ""
            home = _holder(words, [section] if section else []) or _holder(words, same_file)
            if not home and (moved := _holder(words, entries)) and words not in own_text():
                home = moved
            if home := home or section:
                home.fields = home.fields | {name: union(home.fields.get(name, ()), [item])}


def _best_fit(cue: CueFile, entries: Sequence[Entry], pairs: Pairs) -> Entry | None:
    scores = {entry: score for entry in entries if (score := _fit(cue, entry, pairs))}
    return max(scores, key=scores.__getitem__, default=None)


def _fit(cue: CueFile, entry: Entry, pairs: Pairs) -> float:
    """Score how well an entry fits a cue file. Its text counts for more than its heading."""
    text, begins = wording(entry.text), wording(cue.fields["begins"])
    anchors = {wording(example.passage) for example in cue.fields["examples"] if example.passage}
    holding = entry in pairs and pairs[entry].holding
    share = sum(words in text for words in anchors) / (len(anchors) or 1)
    score = (
        bool(begins) * (1.5 * text.startswith(begins) + 1.5 * (begins in text))
        + 1.75 * (stem(entry.uri) == stem(cue.fields["uri"]))
        + 0.25 * (entry.uri == cue.fields["uri"])
        + 0.1 * bool(holding and holding.cue_file == cue.path)
    )
    # A section that only took over a few of the rules is not the one that the file is about.
    return score + 2 * share if score or 2 * share >= 1 else 0


def _holder(words: str, entries: Sequence[Entry]) -> Entry | None:
    return next((entry for entry in entries if words in wording(entry.text)), None) if words else None
