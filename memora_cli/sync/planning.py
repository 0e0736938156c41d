"""Deciding which memory each entry of a Markdown file goes to, and under which URI.

Two working trees share a memory while their files agree. Where they differ, the memory stays with the
first tree, and the other gets a copy of its own until they agree again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, takewhile
from pathlib import Path
from typing import NamedTuple

from memora_cli.fields import DEFAULTS
from memora_cli.memories.writer import Fields
from memora_cli.memory import LIST_FIELDS, Memory, MemoryType, Scope, Status
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.store.origins import Base, Holding, Kind
from memora_cli.store.sources import Location
from memora_cli.sync import matching, merging, tuning
from memora_cli.sync.matching import Entry, Known, Pairs
from memora_cli.sync.tuning import Move
from memora_cli.text.digests import digest
from memora_cli.text.uris import slug


class FileEntries(NamedTuple):
    """What the files of one kind, in one working tree and scope, were found to say."""

    tree: str
    scope: str
    kind: Kind
    entries: list[Entry]
    is_known: Callable[[Location], bool]
    """Whether the entries hold all that a file says now. They do for a file that has gone."""


@dataclass(eq=False)
class Step:
    """What happens to one memory."""

    known: Known | None
    """None for a new memory."""
    entry: Entry | None = None
    """None for a memory that leaves its file, or only makes way."""
    uri: str = ""
    released: list[Holding] = field(default_factory=list)
    arrivals: list[Move] = field(default_factory=list)
    moved_away: set[str] = field(default_factory=set)
    original: Known | None = None
    """The memory that this one is a working tree's copy of."""
    absorbed: Known | None = None
    """A copy that is needed no more."""

    @property
    def place(self) -> Location | None:
        return self.entry.place if self.entry else self.released[0].place if self.released else None

    def changes_base(self) -> bool:
        return not (
            self.entry and self.known and _agree(self.known.base.fields, merging.said(self.entry.fields))
        )

    def other_files(self) -> set[Location]:
        """Return the file that the memory leaves, and those of its cues if they have changed."""
        files = {one.place for one in self.released}
        before, after = self.known.base.fields if self.known else {}, self.entry.fields if self.entry else {}
        if self.entry and any(before.get(name) != after.get(name) for name in tuning.CUES):
            paths = [self.entry.cue_file, *(one.cue_file for one in self.released)]
            files |= {self.entry.place._replace(path=path) for path in paths if path}
        return files


def steps_for(
    db: Database,
    reading: FileEntries,
    trees: Sequence[str],
    add_cues: Callable[[list[Entry], Pairs], None] | None,
) -> list[Step]:
    """Return what to do. `trees` are the project's working trees, in their order of precedence."""
    entries, known = reading.entries, _candidates(db, reading, trees)
    pairs = (matching.pair_shared if reading.kind == "shared" else matching.pair_rules)(entries, known)
    if add_cues:
        add_cues(entries, pairs)
    for entry in entries:
        if entry not in pairs and (stranger := _stranger(db, entry)):
            pairs[entry] = stranger
    arrivals = tuning.moves(entries, known, pairs) if reading.kind == "rule" else {}
    ahead = trees[: trees.index(reading.tree)] if reading.tree in trees else trees
    paired = {one.memory.id for one in pairs.values()}
    own = {one.memory.id: one for one in known}
    steps = [_step(db, entry, pairs.get(entry), ahead, paired, own) for entry in entries]
    by_memory = {step.known.memory.id: step for step in steps if step.known}
    for step, entry in zip(steps, entries, strict=True):
        for move in arrivals.get(entry, ()):
            if move.donor.memory.id == (step.known and step.known.memory.id):
                continue
            step.arrivals.append(move)
            if donor := by_memory.get(move.donor.memory.id):
                donor.moved_away |= move.rules
    staying = paired | by_memory.keys()
    leaving = [
        Step(one, released=[one.holding]) for one in known if one.holding and one.memory.id not in staying
    ]
    return _with_uris(db, steps + leaving, behind=set(trees) - {*ahead, reading.tree})


def in_waves(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Yield the steps so that none takes a URI before another has given it up."""
    waiting = list(steps)
    holders = {_address(step, step.known.memory.uri): step for step in steps if step.known}
    while waiting:
        ready = [step for step in waiting if holders.get(_address(step, step.uri), step) is step]
        waiting = [step for step in waiting if holders.get(_address(step, step.uri), step) is not step]
        if not ready:  # they swap URIs, so one steps aside first
            ready = [_aside(next(step.known for step in waiting if step.known and step in holders.values()))]
        yield ready
        for step in ready:
            if step.known and step.uri != step.known.memory.uri:
                holders.pop(_address(step, step.known.memory.uri), None)


def base_from_history(db: Database, memory: Memory, kind: Kind) -> Base | None:
    """Return what a file last said of a memory that has no base, as far as its versions tell."""
    history = versions.history(db, memory.id)
    imported = [version.memory for version in history if version.action.startswith("imported")]
    if not imported:
        return None
    # Its other fields may have come from an export, which the file must not be taken to have dropped.
    fields = {name: getattr(imported[-1], name) for name in ("uri", "title", "content", *Scope._fields)}
    if memory.type is MemoryType.DECISION and imported[0].status is Status.ARCHIVED:
        fields["status"] = Status.ARCHIVED
    return Base(kind, fields, pruned=merging.was_pruned(db, memory))


def _candidates(db: Database, reading: FileEntries, trees: Sequence[str]) -> list[Known]:
    """Return the memories that the entries may be: the tree's own, other trees', then departed ones."""

    def held_in(tree: str) -> list[Holding]:
        return [one for one in origins.prose_in(db, tree) if one.place.scope == reading.scope]

    own = held_in(reading.tree)
    others = [one for tree in trees if tree != reading.tree for one in held_in(tree)]
    holdings: dict[str, Holding | None] = {one.memory_id: one for one in own if reading.is_known(one.place)}
    others = [one for one in others if reading.is_known(one.place._replace(tree=reading.tree))]
    bases = origins.bases_of(db, [*holdings, *(one.memory_id for one in others)])
    taken = {one.memory_id for one in own} | {bases[key].original for key in holdings}
    holdings |= {
        one.memory_id: None for one in others if not (one.memory_id in taken or bases[one.memory_id].original)
    }
    scopes = {merging.scope_of(entry.fields) for entry in reading.entries}
    departed = {
        key: base
        for one in {scope.project for scope in scopes}
        for key, base in origins.departed(db, one).items()
    }
    found, bases = memories.by_ids(db, [*holdings, *departed]), bases | departed
    holdings |= {
        key: None
        for key in departed
        if key not in taken and (found[key].scope in scopes or reading.kind == "shared")
    }
    return [
        Known(found[key], bases[key], held, _retired_texts(db, found[key]))
        for key, held in holdings.items()
        if bases[key].kind == reading.kind
    ]


def _retired_texts(db: Database, memory: Memory) -> list[str]:
    history = versions.history(db, memory.id) if memory.status is not Status.ACTIVE else []
    since = takewhile(lambda version: version.memory.status is memory.status, reversed(history))
    return list({version.memory.content for version in since} - {memory.content})


def _stranger(db: Database, entry: Entry) -> Known | None:
    """Return the memory that has an entry's URI and came from no Markdown file, if the file may take it."""
    memory = memories.by_uri(db, entry.uri, merging.scope_of(entry.fields))
    if memory is None or not _is_unfiled(db, memory):
        return None
    if (entry.kind == "shared" or memory.guard) and memory.content != entry.text:
        return None
    base = base_from_history(db, memory, entry.kind) if entry.kind == "rule" else None
    given = {name: getattr(memory, name) for name in merging.said(entry.fields) if name not in LIST_FIELDS}
    return Known(memory, base or Base(entry.kind, given))


def _is_unfiled(db: Database, memory: Memory) -> bool:
    base = origins.base_of(db, memory.id)
    return base is None or base.kind == "record"


def _step(
    db: Database,
    entry: Entry,
    known: Known | None,
    ahead: Sequence[str],
    paired: set[str],
    own: dict[str, Known],
) -> Step:
    """Decide whether an entry is its memory itself, or this working tree's copy of it."""
    if known is None:
        return Step(None, entry)
    original = known
    if (key := known.base.original) and key not in paired:
        paired.add(key)
        original = own.get(key) or _known(db, key) or known
    released = [one.holding for one in dict.fromkeys([known, original]) if one.holding]
    if _is_unfiled(db, known.memory):
        released = origins.holdings_of(db, known.memory.id)  # it was a data file's
    is_taken = ahead and any(one.place.tree in ahead for one in origins.holdings_of(db, original.memory.id))
    if is_taken and not _agree(original.base.fields, merging.said(entry.fields)):
        return Step(None if known is original else known, entry, released=released, original=original)
    if known is original:
        return Step(known, entry, released=released)
    arrivals = [Move(known, matching.wordings(known.text))]
    return Step(original, entry, released=released, arrivals=arrivals, absorbed=known)


def _known(db: Database, memory_id: str) -> Known | None:
    memory, base = memories.by_id(db, memory_id), origins.base_of(db, memory_id)
    return Known(memory, base) if memory and base else None


def _agree(one: Fields, other: Fields) -> bool:
    return all(one.get(name, DEFAULTS[name]) == other.get(name, DEFAULTS[name]) for name in {*one, *other})


def _with_uris(db: Database, steps: list[Step], behind: set[str]) -> list[Step]:
    """Give each step its URI. A memory that is in no file, or only in the trees `behind`, makes way."""
    by_memory = {step.known.memory.id: step for step in steps if step.known}
    released = {holding for step in steps for holding in step.released}
    claimed: set[tuple[str, Scope]] = set()

    def claim(step: Step, uri: str, kind: Kind) -> bool:
        """Take a URI for a step if it is free, or if its holder can be moved aside."""
        if (address := _address(step, uri)) in claimed:
            return False
        holder = memories.by_uri(db, *address)
        other = by_memory.get(holder.id) if holder else None
        if holder and not (other and other.entry):
            held = set(origins.holdings_of(db, holder.id)) - released
            if any(one.place.tree not in behind for one in held) or (
                kind == "rule" and _is_unfiled(db, holder)
            ):
                return False
            aside = _aside(Known(holder, origins.base_of(db, holder.id) or Base("record", {})))
            if other:
                other.uri = aside.uri
            else:
                steps.append(aside)
        claimed.add(address)
        return True

    for step in steps:
        step.uri = _wanted_uri(step)
    for step in sorted(steps, key=lambda step: not step.known or step.known.memory.uri != step.uri):
        if entry := step.entry:
            marks = (f"~{digest(f'{entry.place}{number}').hex()[:4]}" for number in count())
            choices = (step.uri + mark for mark in chain([""], marks))
            step.uri = next(uri for uri in choices if claim(step, uri, entry.kind))
    return steps


def _wanted_uri(step: Step) -> str:
    entry, known = step.entry, step.known
    if entry is None:
        return known.memory.uri if known else ""
    if step.original:
        return f"{entry.uri}@{slug(Path(entry.place.tree).name)}"
    is_renamed_by_hand = known and not known.memory.uri.startswith((f"{known.uri}~", f"{known.uri}@"))
    return known.memory.uri if known and is_renamed_by_hand and known.uri == entry.uri else entry.uri


def _address(step: Step, uri: str) -> tuple[str, Scope]:
    known = step.known or step.original
    return uri, known.memory.scope if known else merging.scope_of(step.entry.fields if step.entry else {})


def _aside(known: Known) -> Step:
    return Step(known, uri=f"{known.memory.uri}~{known.memory.id[:6]}")
