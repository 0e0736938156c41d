"""Where a model's files come from: a local folder, or a repository on the hub."""

import io
import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from memora_cli.errors import ModelError
from memora_cli.memory import Progress
from memora_cli.settings.models import DEFAULT_EMBEDDER
from memora_cli.settings.recall import DEFAULT_RERANKER

# The hub's client reads these as it is imported, which fastembed may do before we do.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")

REVISIONS = {
    DEFAULT_EMBEDDER: "d0638e6c9b1f30388df3fd3187951b547c422883",
    DEFAULT_RERANKER: "1427fd652930e4ba29e8149678df786c240d8825",
}
_ANSWER_SECONDS = 8


class DownloadFailed(ModelError):
    """The hub could not be reached, or would not give the model."""


class Folder:
    """A model's files on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.used: set[str] = set()

    @cached_property
    def names(self) -> Sequence[str]:
        files = [*self.path.glob("*"), *self.path.glob("*/*")]
        return [file.relative_to(self.path).as_posix() for file in files if file.is_file()]

    def file(self, name: str) -> Path:
        if name not in self.names:
            raise ValueError(f"it has no {name}")
        if name not in self.used:
            self._fetch(name)
            self.used.add(name)
        return self.path / name

    def json(self, name: str) -> Any:
        """Return the content of a JSON file, or an empty mapping where there is none."""
        return json.loads(self.file(name).read_bytes()) if name in self.names else {}

    def _fetch(self, name: str) -> None:
        """A local file is already here."""


class Repository(Folder):
    """A hub repository, whose files are downloaded into `path` as they are asked for."""

    def __init__(self, name: str, path: Path, progress: Progress) -> None:
        super().__init__(path)
        self._name = name
        self._progress = progress
        info = self._describe()
        self._revision = info.sha
        self.names = [file.rfilename for file in info.siblings or ()]

    def _describe(self) -> Any:
        from huggingface_hub import HfApi
        from huggingface_hub.errors import HfHubHTTPError

        from memora_cli.models.endpoint import usable_proxy

        for name, address in os.environ.items():  # the hub's client takes its proxy from nowhere else
            if name.lower() in ("all_proxy", "https_proxy", "http_proxy") and address:
                os.environ[name] = usable_proxy(address)
        hub = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
        self._endpoint = hub.endpoint
        try:
            try:
                return hub.model_info(self._name, revision=REVISIONS.get(self._name), timeout=_ANSWER_SECONDS)
            except HfHubHTTPError:
                if self._name not in REVISIONS:
                    raise
                return hub.model_info(self._name, timeout=_ANSWER_SECONDS)  # a mirror may hold only main
        except Exception as error:  # the hub's client lets its transport's errors through
            raise _failure(error) from error

    def _fetch(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(
                self._name,
                name,
                revision=self._revision,
                local_dir=self.path,
                endpoint=self._endpoint,
                tqdm_class=_bar(self._progress, f"Downloading {Path(name).name}", shown=_is_large(name)),
            )
        except Exception as error:
            raise _failure(error) from error


def _is_large(name: str) -> bool:
    return name == "tokenizer.json" or not name.endswith(".json")


def _failure(error: Exception) -> DownloadFailed:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return DownloadFailed(f"the hub has no such model, or refuses it: HTTP {status}")
    if isinstance(error, ValueError) and "proxy" in str(error):  # its words could repeat a password
        return DownloadFailed("the proxy's address must start with http://, https:// or socks5://")
    lines = str(error).strip().splitlines()
    return DownloadFailed(f"HTTP {status}" if status else lines[0][:160] if lines else type(error).__name__)


def _bar(progress: Progress, task: str, *, shown: bool) -> Any:
    """Return a tqdm class for the hub's client, which draws nothing and reports to `progress`."""
    from huggingface_hub import utils

    tqdm: Any = utils.tqdm  # type: ignore[attr-defined]

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": True})
            self.done = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self.done += int(n or 0)
            if shown:
                progress(task, self.done, self.total)

    return Bar
