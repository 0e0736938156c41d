"""Labelled sets: running one through the real pipeline, and judging what came back.

A set is a folder with its memories and its labels.

- Memories: `memories.jsonl`, or else Markdown files. `cues.jsonl` may give them cues, by `uri` or by `for`.
  A set of episodes has `episodes.jsonl` instead: `uri`, `content`, and `conversation` or `tags`.
- Labels: `cases.jsonl`, as `memora eval` reads it, or `sessions.jsonl`. A session has its `events` as Claude
  Code sends them, its `needs` (a `uri`, the event `at` which it arose, a `quote`) and the URIs to `allow`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from statistics import mean

from memora_cli import Memora, Recall
from memora_cli.agents.actions import action_of
from memora_cli.history import episodes
from memora_cli.memory import Scope, utc_now
from memora_cli.recall import pipeline
from memora_cli.recall.request import Request
from memora_cli.recall.scoring.model import WEIGHTS
from memora_cli.store import sketches

FIGURES = ("recall@10", "hit", "delivered", "early", "quiet", "precision", "characters")


@cache
def holds(text: str, words: str) -> bool:
    return re.sub(r"[\s`*]", "", words) in re.sub(r"[\s`*]", "", text)


def read_lines(path: Path) -> list[dict]:
    lines = path.read_text(encoding="utf-8").split("\n") if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


@dataclass(frozen=True)
class Labelled:
    folder: Path
    with_cues: bool = False

    @property
    def name(self) -> str:
        """Folders whose names differ only after a dot count as one set."""
        return self.folder.name.split(".")[0] + ("+cues" if self.with_cues else "")

    @property
    def store_name(self) -> str:
        return self.folder.name + ("+cues" if self.with_cues else "")

    @property
    def is_of_episodes(self) -> bool:
        return (self.folder / "episodes.jsonl").exists()

    @property
    def size(self) -> int:
        """The number of its cases, or of its sessions' needs."""
        return len(self.cases) + sum(len(session["needs"]) for session in self.sessions)

    @cached_property
    def cases(self) -> list[dict]:
        return read_lines(self.folder / "cases.jsonl")

    @cached_property
    def sessions(self) -> list[dict]:
        return read_lines(self.folder / "sessions.jsonl")

    def recalls(self, stores: Path, settings: dict) -> Iterator[tuple[int, int, Recall]]:
        """Yield each recall after the number of its case or session, and of its event there."""
        home = stores / self.store_name
        with Memora(home, settings={"recall.safety.timeout_ms": 60_000, **settings}) as memora:
            if self.is_of_episodes:
                yield from self._episode_recalls(memora)
                return
            if not memora.memories.list():
                self._fill(memora)
            asked = Request("", memora.workspace.scope(), utc_now(), folder=Path("/repo"))
            for number, case in enumerate(self.cases):
                yield number, 0, pipeline.run(memora.workspace, asked._replace(prompt=case["prompt"]))
            for number, session in enumerate(self.sessions):
                known, reply = frozenset(), ""
                for at, event in enumerate(session["events"]):
                    if event["event"] == "reply":
                        reply = event["text"]
                    elif (action := action_of(event)) or event["event"] == "prompt":
                        request = asked._replace(
                            prompt=event.get("prompt", ""), action=action, known=known, last_reply=reply
                        )
                        recall = pipeline.run(memora.workspace, request)
                        known, reply = known.union(*(shown.given for shown in recall.shown)), ""
                        yield number, at, recall

    def _episode_recalls(self, memora: Memora) -> Iterator[tuple[int, int, Recall]]:
        """Yield each case's recall, with its episodes and their bar in the place of the memories'."""
        scope = Scope(project="set")
        if not sketches.has_episodes(memora.workspace.db):
            past = []
            for row in read_lines(self.folder / "episodes.jsonl"):
                episode = episodes.new_episode(row["uri"], row["content"], scope, utc_now(), row["content"])
                if "conversation" in row:
                    memora.conversations.add(row["conversation"], project=scope.project)
                tags = tuple(row.get("tags", ()))
                past.append(replace(episode, conversation=row.get("conversation"), tags=tags))
            episodes.store(memora.workspace, past, "Indexing")
        for number, case in enumerate(self.cases):
            recall = pipeline.run(memora.workspace, Request(case["prompt"], scope, utc_now()))
            features = {
                name: worth / WEIGHTS["episode"].bar[name] for name, worth in recall.episode_bar.items()
            }
            yield number, 0, replace(recall, candidates=recall.episode_candidates, features=features)

    def _fill(self, memora: Memora) -> None:
        listed = self.folder / "memories.jsonl"
        for file in [listed] if listed.exists() else sorted(self.folder.glob("*.md")):
            memora.files.import_file(file)
        if self.with_cues:
            self._add_cues(memora)

    def _add_cues(self, memora: Memora) -> None:
        stored = sorted(memora.memories.list(limit=0), key=lambda memory: memory.uri)
        cues = defaultdict(lambda: defaultdict(list))
        for row in read_lines(self.folder / "cues.jsonl"):
            words = row.get("for")
            if words:
                memory = next(memory for memory in stored if holds(memory.content, words))
            else:
                memory = next(memory for memory in stored if memory.uri == row["uri"])
            cues[memory.id]["examples"] += [
                {"text": text, "for": words} if words else text for text in row["examples"]
            ]
            for field in ("paths", "commands"):
                cues[memory.id][field] += row.get(field, [])
        for memory_id, fields in cues.items():
            memora.memories.update(memory_id, **fields)


def last_chances(session: dict, need: dict) -> tuple[int, int]:
    """Return the first event that is too late for a need to be met early, and to be met at all."""
    kinds, at = [event["event"] for event in session["events"]], need["at"]
    end = next((later for later in range(at + 1, len(kinds)) if kinds[later] == "prompt"), len(kinds))
    return at + (kinds[at] == "prompt"), end


class Tally:
    """The figures of some sets, gathered recall by recall."""

    def __init__(self) -> None:
        self.values = defaultdict(lambda: defaultdict(list))
        self._sessions = defaultdict(list)

    def add(self, labelled: Labelled, number: int, at: int, recall: Recall) -> None:
        shown = [candidate.uri for candidate in recall.shown]
        if labelled.sessions:
            self._sessions[labelled, number].append((at, recall.block, shown))
            return
        case, values = labelled.cases[number], self.values[labelled.name]
        values["characters"].append(len(recall.block))
        expected = set(case.get("expect", ()))
        fine = expected | set(case.get("allow", ()))
        if texts := case.get("expect_text"):
            values["delivered"].append(all(holds(recall.block, text) for text in texts))
        elif expected:
            first = {candidate.uri for candidate in recall.candidates[:10]}
            values["recall@10"].append(len(expected & first) / min(10, len(expected)))
            values["hit"].append(not expected.isdisjoint(shown))
        else:
            values["quiet"].append(fine.issuperset(shown))
        if not any("expect_text" in other for other in labelled.cases):
            values["precision"] += [uri in fine for uri in shown]

    def figures(self) -> dict[str, dict[str, float]]:
        while self._sessions:
            (labelled, number), given = self._sessions.popitem()
            session, values = labelled.sessions[number], self.values[labelled.name]
            for need in session["needs"]:
                for figure, end in zip(("early", "delivered"), last_chances(session, need), strict=True):
                    values[figure].append(
                        any(holds(block, need["quote"]) for at, block, _ in given if at < end)
                    )
            welcome = {need["uri"] for need in session["needs"]} | set(session["allow"])
            values["precision"] += [uri in welcome for uri in {uri for *_, shown in given for uri in shown}]
            values["characters"].append(sum(len(block) for _, block, _ in given))
        return {
            name: {figure: mean(each) for figure, each in values.items() if each}
            for name, values in sorted(self.values.items())
        }

    def print(self, title: str) -> None:
        print(f"\n{title:<24}" + "".join(f"{figure:>11}" for figure in FIGURES))
        for name, figures in self.figures().items():
            cells = (
                f"{figures[figure]:.{0 if figure == 'characters' else 3}f}" if figure in figures else "-"
                for figure in FIGURES
            )
            print(f"{name:<24}" + "".join(f"{cell:>11}" for cell in cells))
