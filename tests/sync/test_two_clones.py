"""Two people edit, sync, branch and merge at random. Nothing is lost or doubled, and they end up alike.

Each line of work, which is a clone on a branch, changes only its own rule file and the fields that it was
first to change. So git must never report a conflict, and the right result is known.
"""

import os
import re
from itertools import count
from tempfile import TemporaryDirectory

from helpers.repositories import Repositories
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

BRANCHES = ("main", "side")
WHO, ANY = st.sampled_from([0, 1]), st.integers(0, 50)
RULE = re.compile(r"## (.+)\n(rule\d+) (.+)\n")


class TwoClones(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = TemporaryDirectory()
        self.repositories = Repositories(self.folder.name)
        self.numbers = count()
        self.branch = ["main", "main"]
        self.owners, self.fields, self.cues, self.own_tags = {}, {}, {}, [{}, {}]
        first = self.repositories.new()
        for who in (0, 1):
            for branch in BRANCHES:
                first.write(f"rules/{who}{branch}.md", f"# Rules\n\n{self.new_rule()}\n{self.new_rule()}")
        first.follow("rules")
        self.clones = [first]
        self.share(0)
        self.clones.append(self.repositories.clone(first))
        self.clones[1].follow("rules")
        self.clones[1].sync()
        for clone in self.clones:
            clone.git("branch", "side")

    def word(self):
        return f"w{next(self.numbers)}"

    def new_rule(self):
        return f"## {self.word()}\nrule{next(self.numbers)} {' '.join(self.word() for _ in range(7))}\n"

    def own_file(self, who):
        [file] = self.clones[who].root.glob(f"rules/**/{who}{self.branch[who]}*.md")
        return file

    def rule_memory(self, who, name):
        [memory] = [one for one in self.clones[who].active() if one.content.split()[0] == name]
        return memory

    @rule(who=WHO)
    def share(self, who):
        uri, text = f"team://{self.word()}", self.word()
        self.clones[who].memora.add(text, uri=uri, shared=True)
        self.fields[uri] = {"content": text}

    @rule(
        who=WHO,
        which=ANY,
        field=st.sampled_from(["content", "title", "trigger", "terms", "tags"]),
        by_hand=st.booleans(),
    )
    def change_shared(self, who, which, field, by_hand):
        self.sync(who)
        clone, line = self.clones[who], (who, self.branch[who])
        uris = sorted(one.uri for one in clone.active() if one.uri in self.fields)
        uri, value = uris[which % len(uris)], self.word()
        if self.owners.setdefault((uri, field), line) != line:
            return
        self.fields[uri][field] = (value,) if field in ("terms", "tags") else value
        if by_hand:
            path = clone.memora.sources.shared_file(uri)
            old, new = (
                (r"\w+\n\Z", f"{value}\n")
                if field == "content"
                else (rf"(?m)^{field}:.*(\n- .*)*", f"{field}: {value}")
            )
            clone.write(path, re.sub(old, new, clone.read(path)))
        else:
            clone.update(uri, **{field: self.fields[uri][field]})

    @rule(who=WHO, which=ANY, how=st.sampled_from(["add", "reword", "retitle", "reorder", "remove", "move"]))
    def change_rules(self, who, which, how):
        file = self.own_file(who)
        rules = [found[0] for found in RULE.finditer(file.read_text())]
        at = which % len(rules)
        if how == "add":
            rules.insert(at, self.new_rule())
        elif how == "reword":
            rules[at] = re.sub(r"\w+\n\Z", f"{self.word()}\n", rules[at])
        elif how == "retitle":
            rules[at] = re.sub(r"## .+", f"## {self.word()}", rules[at])
        elif how == "reorder":
            rules.append(rules.pop(at))
        elif how == "remove" and len(rules) > 1:
            del rules[at]
        elif how == "move":
            file = file.rename(file.with_name(f"{who}{self.branch[who]}-{self.word()}.md"))
        file.write_text("# Rules\n\n" + "\n".join(rules))
        self.sync(who)

    @rule(who=WHO, which=ANY)
    def share_a_cue(self, who, which):
        self.sync(who)
        names = [found[2] for found in RULE.finditer(self.own_file(who).read_text())]
        name, example = names[which % len(names)], self.word()
        self.clones[who].update(self.rule_memory(who, name).uri, add_examples=[example], shared=True)
        self.cues.setdefault(name, set()).add(example)

    @rule(who=WHO, which=ANY)
    def tune_privately(self, who, which):
        rules = sorted(
            (one.content.split()[0], one.id)
            for one in self.clones[who].active()
            if one.uri not in self.fields
        )
        (name, key), tag = rules[which % len(rules)], self.word()
        self.clones[who].update(key, add_tags=[tag])
        self.own_tags[who].setdefault(name, set()).add(tag)

    @rule(who=WHO)
    def switch_branch(self, who):
        self.clones[who].commit()
        self.branch[who] = BRANCHES[self.branch[who] == "main"]
        self.clones[who].git("checkout", "-q", self.branch[who])

    @rule(who=WHO, source=WHO, branch=st.sampled_from(BRANCHES))
    def merge(self, who, source, branch):
        for one in {who, source}:
            self.clones[one].commit()
        self.clones[who].git("pull", "-q", "--no-rebase", "--no-edit", self.clones[source].root, branch)

    @rule(who=WHO, as_hook=st.booleans())
    def sync(self, who, as_hook=False):
        """Afterwards the clone has each memory of its files once, with the tags that its user gave it."""
        clone = self.clones[who]
        if as_hook:
            assert clone.memora.sources.refresh()
        else:
            assert clone.sync().problems == []
        rules = [found for file in clone.root.glob("rules/*.md") for found in RULE.finditer(file.read_text())]
        shared = [text.split()[-1] for path, text in clone.team_files().items() if "/memories/" in path]
        assert clone.texts() == sorted([*shared, *(f"{found[2]} {found[3]}" for found in rules)])
        for memory in clone.active():
            if memory.uri not in self.fields:
                assert set(memory.tags) == self.own_tags[who].get(memory.content.split()[0], set())

    def teardown(self):
        with self.folder, self.repositories:
            for who, source, branch in ((0, 0, "main"), (0, 0, "side"), (0, 1, "main"), (0, 1, "side")):
                self.merge(who, source, branch)
            self.merge(1, 0, self.branch[0])
            views = []
            for who, clone in enumerate(self.clones):
                self.sync(who)
                assert clone.git("status", "--short") == ""
                assert clone.memora.upkeep.status(check=True).faults == []
                for uri, fields in self.fields.items():
                    assert {name: getattr(clone.get(uri), name) for name in fields} == fields
                for memory in clone.active():
                    assert {one.text for one in memory.examples} == self.cues.get(
                        memory.content.split()[0], set()
                    )
                views.append(
                    {one.uri: (one.content, one.title, one.trigger, one.terms) for one in clone.active()}
                )
            assert views[0] == views[1]


TestTwoClones = TwoClones.TestCase
TestTwoClones.settings = settings(
    max_examples=int(os.environ.get("TWO_CLONES_RUNS", "2")), stateful_step_count=40, phases=[Phase.generate]
)
