"""Real git repositories, each with a store to go with it."""

import os
import subprocess
from pathlib import Path

from memora_cli import Memora

_GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main"]


class Clone:
    """A working tree, and memora as it runs there."""

    def __init__(self, root, home):
        self.root, self.home = Path(root).absolute(), Path(home).absolute()
        self.memora = Memora(self.home, folder=self.root, settings={"embedding.provider": "none"})

    def git(self, *arguments, check=True):
        environ = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        command = [*_GIT, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=self.root, env=environ, capture_output=True, text=True, check=False
        )
        assert not (check and done.returncode), done
        return done.stdout

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, "utf-8")

    def read(self, path):
        return (self.root / path).read_text("utf-8")

    def edit(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    def follow(self, path, text=None, **options):
        if text is not None:
            self.write(path, text)
        return self.memora.files.import_file(self.root / path, **options)

    def sync(self, **options):
        return self.memora.sources.sync(**options)

    def update(self, name, **fields):
        return self.memora.memories.update(name, **fields)

    def get(self, name):
        return self.memora.get(name)

    def active(self):
        """What recall can choose from here."""
        return self.memora.memories.list(visible=True, statuses=["active"])

    def texts(self):
        return sorted(memory.content for memory in self.active())

    def team_files(self):
        files = (self.root / ".memora").rglob("*.md")
        return {file.relative_to(self.root).as_posix(): file.read_text("utf-8") for file in sorted(files)}


class Repositories:
    """Makes clones below a folder, and closes their stores at the end."""

    def __init__(self, folder):
        self._folder, self._clones = Path(folder), []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for clone in self._clones:
            clone.memora.close()

    def at(self, name, home="home"):
        self._clones.append(Clone(self._folder / name, self._folder / home))
        return self._clones[-1]

    def new(self, name="app", home="home"):
        (self._folder / name).mkdir(parents=True)
        clone = self.at(name, home)
        clone.git("init", "-q")
        return clone

    def clone(self, other, name="theirs", home="their-home"):
        other.commit()
        other.git("clone", "-q", other.root, self._folder / name)
        return self.at(name, home)

    def worktree(self, other, name="side"):
        other.commit()
        other.git("worktree", "add", "-q", self._folder / name)
        return self.at(name, other.home)
