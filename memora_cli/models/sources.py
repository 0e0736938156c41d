"""A model's published files, in a local folder or on the hub, and how they say that it is to be used."""

import io
import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from memora_cli.errors import ModelError
from memora_cli.memory import Progress, no_progress
from memora_cli.settings.models import DEFAULT_EMBEDDER
from memora_cli.settings.recall import DEFAULT_RERANKER

# The hub's client reads these as it is imported, which fastembed may do before we do.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
if os.environ.get("HF_ENDPOINT"):  # Xet fetches large files from the hub's own servers, past any mirror
    os.environ.setdefault("HF_HUB_DISABLE_XET", "1")

REVISIONS = {
    DEFAULT_EMBEDDER: "d0638e6c9b1f30388df3fd3187951b547c422883",
    DEFAULT_RERANKER: "1427fd652930e4ba29e8149678df786c240d8825",
}
"""The commits of the default models. Recall's weights were fitted to these, so no other is taken."""

PROXY_ADVICE = "HTTPS_PROXY and ALL_PROXY take an address that starts with http://, https:// or socks5://"

_ANSWER_SECONDS = 8
_MAX_TOKENS = 1024  # attention grows with the square of the length, and long memories are chunked
_SEARCH = "Represent this sentence for searching relevant passages: "
_INSTRUCT = "Instruct: Given a question, retrieve passages that answer it\nQuery: "

# For models whose files don't say: a pattern in the name, the query's prefix and the passage's.
_PREFIXES = (
    (r"e5-.*instruct|qwen3-embedding", _INSTRUCT, ""),
    (r"\be5-", "query: ", "passage: "),
    (r"nomic-embed-text", "search_query: ", "search_document: "),
    (r"embeddinggemma", "task: search result | query: ", "title: none | text: "),
    (r"arctic-embed.*v2", "query: ", ""),
    (r"bge-\w+-en|arctic-embed|mxbai-embed-large", _SEARCH, ""),
    (r"bge-\w+-zh", "为这个句子生成表示以用于检索相关文章：", ""),
)
_POOLINGS = {"cls_token": "cls", "cls": "cls", "mean_tokens": "mean", "mean": "mean", "lasttoken": "last"}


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
        from huggingface_hub import HfApi

        super().__init__(path)
        self._name = name
        self._progress = progress
        hub = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
        self._endpoint = hub.endpoint
        pinned = REVISIONS.get(name)
        try:
            info = hub.model_info(name, timeout=_ANSWER_SECONDS)
            if pinned and info.sha != pinned:  # main is asked first, since some mirrors know nothing else
                info = hub.model_info(name, revision=pinned, timeout=_ANSWER_SECONDS)
        except Exception as error:  # the hub's client lets its transport's errors through
            raise _failure(error) from error
        self._revision = pinned or info.sha
        self.names = [file.rfilename for file in info.siblings or ()]

    def _fetch(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        is_large = name == "tokenizer.json" or not name.endswith(".json")
        try:
            hf_hub_download(
                self._name,
                name,
                revision=self._revision,
                local_dir=self.path,
                endpoint=self._endpoint,
                tqdm_class=_bar(
                    self._progress if is_large else no_progress, f"Downloading {Path(name).name}"
                ),
            )
        except Exception as error:
            raise _failure(error) from error


def _failure(error: Exception) -> DownloadFailed:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return DownloadFailed(f"the hub has no such model or revision, or refuses it: HTTP {status}")
    if isinstance(error, ValueError) and "proxy" in str(error):  # its words could repeat a password
        return DownloadFailed(PROXY_ADVICE)
    if status:
        return DownloadFailed(f"HTTP {status}")
    first_line = str(error).strip().partition("\n")[0]
    return DownloadFailed(first_line[:160] or type(error).__name__)


def _bar(progress: Progress, task: str) -> Any:
    """Return a tqdm class for the hub's client, which draws nothing and reports to `progress`."""
    from huggingface_hub import utils

    tqdm: Any = utils.tqdm  # type: ignore[attr-defined]

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": True})
            self.done = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self.done += int(n or 0)
            progress(task, self.done, self.total)

    return Bar


def prefixes(name: str, source: Folder) -> tuple[str, str]:
    """Return what goes before a query, and before a passage."""
    prompts = source.json("config_sentence_transformers.json").get("prompts") or {}
    stated = prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or ""
    return stated if any(stated) else prefixes_by_name(_known_as(name, source))


def prefixes_by_name(name: str) -> tuple[str, str]:
    """Return the prefixes that a model of this name is known to need."""
    for pattern, query, passage in _PREFIXES:
        if re.search(pattern, name.lower()):
            return query, passage
    return "", ""


def pooling(name: str, source: Folder) -> str:
    """Return how the tokens' states become one vector: cls, mean or last."""
    stated = source.json("1_Pooling/config.json")
    if not stated:
        return "cls" if re.search(r"bge-|arctic-embed|mxbai-|granite-", _known_as(name, source)) else "mean"
    if "pooling_mode" in stated:
        modes = [str(stated["pooling_mode"])]
    else:
        switched_on = [key for key, value in stated.items() if value is True and key != "include_prompt"]
        modes = [key.removeprefix("pooling_mode_") for key in switched_on]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise ValueError(f"its pooling ({', '.join(modes)}) is not supported")
    return _POOLINGS[modes[0]]


def has_extra_layers(source: Folder) -> bool:
    """Tell whether sentence-transformers would run more than the encoder, pooling and normalising."""
    kinds = {module["type"].rpartition(".")[2] for module in source.json("modules.json")}
    return not kinds <= {"Transformer", "Pooling", "Normalize"}


def max_tokens(source: Folder) -> int:
    """Return how many tokens of a text are read."""
    config = source.json("config.json")
    positions = config.get("max_position_embeddings", 512)
    if "roberta" in config.get("model_type", "") or config.get("model_type") == "mpnet":
        positions -= 2  # these count positions from after the padding token's
    stated = source.json("sentence_bert_config.json").get("max_seq_length")
    stated = stated or source.json("tokenizer_config.json").get("model_max_length")
    return int(min(_MAX_TOKENS, positions, stated or positions))


def _known_as(name: str, source: Folder) -> str:
    """Return the model's name without its owner or folder, and the name of what it was exported from."""
    names = name, source.json("config.json").get("_name_or_path") or ""
    return " ".join(re.split(r"[/\\]", path)[-1] for path in names).lower()
