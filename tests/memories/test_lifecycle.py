"""Any sequence of changes leaves the store agreeing with a dictionary of histories."""

import json
from copy import deepcopy
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from memora_cli import Conflict, Memora
from memora_cli.store.check import faults

WORDS = ("apple", "basalt", "comet")
URIS = st.sampled_from(["n://1", "n://2", "n://3"])
TEXTS = st.sampled_from(WORDS)
PICK = st.integers(0, 9)
not_empty = precondition(lambda self: self.model)


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.memora = Memora(self.folder.name)
        self.memories = self.memora.memories
        self.model = {}  # URI → each (content, status) that it has had
        self.saved = None
        self.numbers = count()

    def teardown(self):
        try:
            assert faults(self.memora.workspace.db) == []
        finally:
            self.memora.close()
            self.folder.cleanup()

    def some(self, pick):
        return sorted(self.model)[pick % len(self.model)]

    def becomes(self, uri, content=None, status=None):
        history = self.model.setdefault(uri, [])
        state = (content or history[-1][0], status or (history[-1][1] if history else "active"))
        history += [state] * (history[-1:] != [state])

    @rule(uri=URIS, text=TEXTS)
    def add(self, uri, text):
        content, status = self.model.get(uri, [(text, "active")])[-1]
        if content != text:
            with pytest.raises(Conflict):
                self.memora.add(text, uri=uri)
        else:
            self.memora.add(text, uri=uri)
            self.becomes(uri, text, "active" if status == "archived" else status)

    @rule(uri=URIS, text=TEXTS)
    def import_line(self, uri, text):
        file = Path(self.folder.name, f"{next(self.numbers)}.jsonl")  # a file that is new is simply obeyed
        file.write_text(json.dumps({"uri": uri, "content": text}))
        self.memora.files.import_file(file)
        now = {key: history[-1] for key, history in self.model.items()}
        if not (now[uri][1] == "suppressed" if uri in now else (text, "suppressed") in now.values()):
            self.becomes(uri, text)

    @not_empty
    @rule(pick=PICK, text=TEXTS)
    def update(self, pick, text):
        self.memories.update(self.some(pick), content=text)
        self.becomes(self.some(pick), text)

    @not_empty
    @rule(pick=PICK, status=st.sampled_from(["active", "archived", "suppressed"]))
    def set_status(self, pick, status):
        self.memories.set_status(self.some(pick), status)
        self.becomes(self.some(pick), status=status)

    @not_empty
    @rule(pick=PICK, version=PICK)
    def roll_back(self, pick, version):
        history = self.model[self.some(pick)]
        self.memories.rollback(self.some(pick), version % len(history) + 1)
        self.becomes(self.some(pick), *history[version % len(history)])

    @not_empty
    @rule(pick=PICK)
    def delete(self, pick):
        self.memories.delete(self.some(pick))
        del self.model[self.some(pick)]

    @not_empty
    @rule()
    def back_up(self):
        self.saved = self.memora.backups.create().path, deepcopy(self.model)

    @precondition(lambda self: self.saved)
    @rule()
    def restore(self):
        self.memora.backups.restore(self.saved[0])
        self.model = deepcopy(self.saved[1])

    @invariant()
    def histories_agree(self):
        assert self.model == {
            memory.uri: [(one.memory.content, one.memory.status) for one in self.memories.history(memory.id)]
            for memory in self.memories.list()
        }

    @invariant()
    def search_and_recall_agree(self):
        for word in WORDS:
            holders = {uri: history[-1][1] for uri, history in self.model.items() if history[-1][0] == word}
            assert {memory.uri for memory in self.memories.search(word)} == {
                uri for uri in holders if holders[uri] != "suppressed"
            }
            assert {one.uri for one in self.memora.trace(word).candidates} == {
                uri for uri in holders if holders[uri] == "active"
            }


def test_the_store_follows_the_model(no_embedder):
    run_state_machine_as_test(Lifecycle, settings=settings(max_examples=12, stateful_step_count=25))


def test_an_edit_outlasts_another_import_of_the_same_line(no_embedder, memora):
    Path("line.jsonl").write_text(json.dumps({"uri": "n://3", "content": "apple"}))
    memora.files.import_file("line.jsonl")
    memora.memories.update("n://3", content="basalt")
    assert memora.files.import_file("line.jsonl").differing == ["n://3"]
    assert [version.memory.content for version in memora.memories.history("n://3")] == ["apple", "basalt"]
