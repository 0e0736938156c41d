"""Deciding which memory each entry of a Markdown file goes to, and under which URI.

Two working trees share a memory while their files agree. Where they differ, the memory stays with the
first tree, and the other gets a copy of its own until they agree again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, takewhile
from pathlib import Path
from typing import NamedTuple

from memora_cli.fields import DEFAULTS
from memora_cli.memory import LIST_FIELDS, Memory, MemoryType, Scope, Status
from memora_cli.store import memories, origins, versions
from memora_cli.store.database import Database
from memora_cli.store.origins import Base, Holding, Kind
from memora_cli.store.sources import Location
from memora_cli.sync import matching, merging, tuning
from memora_cli.sync.matching import Entry, Known, Pairs
from memora_cli.sync.places import real_path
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
    taken_over: Sequence[Holding] = ()
    """What the same files held under other options."""


@dataclass(eq=False)
class Step:
    """What happens to one memory."""

    known: Known | None
    """None for a new memory, and for a row, which finds its memory as it is written."""
    entry: Entry | None = None
    """None for a memory that leaves its file, or only makes way."""
    uri: str = ""
    released: list[Holding] = field(default_factory=list)
    arrivals: list[Move] = field(default_factory=list)
    moved_away: set[str] = field(default_factory=set)
    original: Known | None = None
    """The memory that this one is a working tree's copy of."""
    absorbed: list[Known] = field(default_factory=list)
    """Copies that are needed no more."""

    @property
    def place(self) -> Location | None:
        if self.entry:
            return self.entry.place
        return self.released[0].place if self.released else None

    @property
    def is_row(self) -> bool:
        return self.entry is not None and self.entry.kind == "record"

    def changes_base(self) -> bool:
        return not (self.entry and self.known and _agree(self.known, self.entry))

    def other_files(self) -> set[Location]:
        """Return the file that the memory leaves, and those of its cues if they have changed."""
        files = {holding.place for holding in self.released}
        before = self.known.base.fields if self.known else {}
        if self.entry and any(before.get(name) != self.entry.fields.get(name) for name in tuning.CUES):
            paths = [self.entry.cue_file, *(holding.cue_file for holding in self.released)]
            files |= {self.entry.place._replace(path=path) for path in paths if path}
        return files


def steps_for(
    db: Database,
    group: FileEntries,
    trees: Sequence[str],
    add_cues: Callable[[list[Entry], Pairs], None] | None,
) -> list[Step]:
    """Return what to do. `trees` are the project's working trees, in their order of precedence."""
    entries, known = group.entries, _candidates(db, group, trees)
    pairs = (matching.pair_shared if group.kind == "shared" else matching.pair_rules)(entries, known)
    if add_cues and group.kind == "rule":
        add_cues(entries, pairs)
    for entry in entries:
        if entry not in pairs and (unfiled := _unfiled_memory(db, entry)):
            pairs[entry] = unfiled
    arrivals = tuning.moves(entries, known, pairs) if group.kind == "rule" else {}
    ahead = trees[: trees.index(group.tree)] if group.tree in trees else trees
    paired = {old.memory.id for old in pairs.values()}
    own = {old.memory.id: old for old in known}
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
    for old in known:
        if old.memory.id not in staying:
            steps += [Step(gone, released=[gone.holding]) for gone in (old, *old.doubles) if gone.holding]
    return _with_uris(db, steps, later_trees=set(trees) - {*ahead, group.tree})


def in_waves(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Yield the steps so that none takes a URI before another has given it up."""
    holders = {(step.known.memory.uri, step.known.memory.scope): step for step in steps if step.known}
    ready: list[Step] = []
    waiting_for: dict[Step, list[Step]] = defaultdict(list)
    for step in steps:
        holder = holders.get(_address(step, step.uri), step)
        (ready if holder is step else waiting_for[holder]).append(step)
    while ready or waiting_for:
        if ready:
            yield ready
        else:  # they swap URIs, so one steps aside first
            ready = [next(iter(waiting_for))]
            yield [_aside(step.known) for step in ready if step.known]
        ready = [follower for step in ready for follower in waiting_for.pop(step, [])]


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


def _candidates(db: Database, group: FileEntries, trees: Sequence[str]) -> list[Known]:
    """Return the memories that the entries may be: the tree's own, other trees', then departed ones."""

    def held_in(tree: str) -> list[Holding]:
        return [holding for holding in origins.prose_in(db, tree) if holding.place.scope == group.scope]

    own = held_in(group.tree)
    in_play = [*(holding for holding in own if group.is_known(holding.place)), *group.taken_over]
    holdings: dict[str, Holding | None] = {holding.memory_id: holding for holding in in_play}
    elsewhere = [
        holding.memory_id
        for tree in trees
        if tree != group.tree
        for holding in held_in(tree)
        if group.is_known(holding.place._replace(tree=group.tree))
    ]
    scopes = {merging.scope_of(entry.fields) for entry in group.entries}
    departed = origins.departed(db, {scope.project for scope in scopes})
    bases = origins.bases_of(db, [*holdings, *elsewhere, *departed])
    found = memories.by_ids(db, bases)
    taken = {holding.memory_id for holding in own} | {bases[key].original for key in holdings}
    free = [key for key in elsewhere if not bases[key].original]
    free += [key for key in departed if found[key].scope in scopes or group.kind == "shared"]
    for key in free:
        if key not in taken:
            holdings.setdefault(key, None)
    known = {
        key: Known(found[key], bases[key], holding, _retired_texts(db, found[key]))
        for key, holding in holdings.items()
        if bases[key].kind == group.kind
    }
    doubles = _set_doubles_aside([known[key] for key in bases if key in known])
    return [old for old in known.values() if old not in doubles]


def _set_doubles_aside(oldest_first: Sequence[Known]) -> set[Known]:
    """Give each memory the younger ones that the same text of the same file made, and return all those."""
    first_held: dict[tuple[str, str, str | None], Known] = {}
    first_pruned: dict[tuple[str, str], Known] = {}
    doubles = set()
    for known in oldest_first:
        if known.base.original or known.base.kind != "rule":
            continue
        if known.base.departed:
            first_pruned.setdefault((known.uri, known.text), known)
        elif known.holding:
            key = (real_path(known.holding.place), known.text, known.base.fields.get("title"))
            # Where both imports gave one URI, the second archived the first one's memories.
            first = first_held.setdefault(key, first_pruned.pop((known.uri, known.text), known))
            if first is not known and not (first.holding and first.holding.place == known.holding.place):
                first.doubles.append(known)
                doubles.add(known)
    return doubles


def _retired_texts(db: Database, memory: Memory) -> list[str]:
    history = versions.history(db, memory.id) if memory.status is not Status.ACTIVE else []
    since = takewhile(lambda version: version.memory.status is memory.status, reversed(history))
    return list({version.memory.content for version in since} - {memory.content})


def _unfiled_memory(db: Database, entry: Entry) -> Known | None:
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
    released = [old.holding for old in dict.fromkeys([known, original]) if old.holding]
    is_taken_over = known.holding and not known.holding.place.is_beside(entry.place)
    if is_taken_over or _is_unfiled(db, known.memory):  # from another import of the file, or from a data file
        released = origins.holdings_of(db, known.memory.id)
    released += [double.holding for double in known.doubles if double.holding]
    is_taken = ahead and any(
        holding.place.tree in ahead for holding in origins.holdings_of(db, original.memory.id)
    )
    if is_taken and not _agree(original, entry):
        return Step(None if known is original else known, entry, released=released, original=original)
    absorbed = known.doubles if known is original else [known]
    arrivals = [Move(copy, matching.wordings(copy.text)) for copy in absorbed]
    return Step(original, entry, released=released, arrivals=arrivals, absorbed=absorbed)


def _known(db: Database, memory_id: str) -> Known | None:
    memory, base = memories.by_id(db, memory_id), origins.base_of(db, memory_id)
    return Known(memory, base) if memory and base else None


def _agree(known: Known, entry: Entry) -> bool:
    """Tell whether an entry says just what the memory's file last did."""
    return DEFAULTS | known.base.fields == DEFAULTS | merging.said(entry.fields)


def _with_uris(db: Database, steps: list[Step], later_trees: set[str]) -> list[Step]:
    """Give each step its URI. A memory that is in no file, or only in `later_trees`, makes way."""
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
            if any(holding.place.tree not in later_trees for holding in held) or (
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
    """Return a URI with the scope that the step's memory will have."""
    known = step.known or step.original
    if known is None:
        return uri, merging.scope_of(step.entry.fields if step.entry else {})
    if step.entry is None:
        return uri, known.memory.scope
    given = merging.scope_of(step.entry.fields)._asdict()
    merged, _ = merging.three_way(known.base.fields, known.memory.scope._asdict(), given)
    return uri, Scope(**merged)


def _aside(known: Known) -> Step:
    return Step(known, uri=f"{known.memory.uri}~{known.memory.id[:6]}")
