"""Turning a model's name into files that are ready to run.

One process at a time works in a draft folder, which takes the model's place only once it has run.
"""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from memora_cli.errors import ModelError
from memora_cli.memory import Progress
from memora_cli.models import architectures, runtime, sources
from memora_cli.models.architectures import GRAPH_FILE
from memora_cli.models.prepared import Prepared, Role, digest, find, folder_for, is_local, stamp
from memora_cli.models.sources import REVISIONS, DownloadFailed, Folder, Repository
from memora_cli.models.vocabulary import TOKENIZER_FILE, write_tokenizer

_SETTING = {"embedder": "embedding.model", "reranker": "reranker.model"}
_SAFETENSORS = "model.safetensors"
_FASTEMBED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def prepare(cache: Path, name: str, role: Role, progress: Progress) -> Prepared:
    """Fetch and prepare a model, unless a whole one is there once we hold its lock."""
    folder = folder_for(cache, name, role)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{folder}.lock")
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            progress("Waiting for another memora to fetch the model", 0, None)
            held = lock.acquire()
        with held:
            return find(folder, verify=True) or _install(folder, name, role, progress)
    except DownloadFailed as error:
        raise ModelError(
            f"could not download {name} ({error}). Check the name and the connection, point HF_ENDPOINT "
            f"at a mirror, or set {_SETTING[role]} to a local folder such as ~/models/mine."
        ) from error
    except OSError as error:
        raise ModelError(
            f"could not prepare {name} in {cache}: {error}. MEMORA_CACHE chooses another folder."
        ) from error


def _install(folder: Path, name: str, role: Role, progress: Progress) -> Prepared:
    draft, downloads = Path(f"{folder}.draft"), Path(f"{folder}.download")
    _remove(draft)
    draft.mkdir()
    try:
        source, builtin = _open(name, role, downloads, progress)
        model = _convert(source, builtin, draft, name, role, progress)
        runtime.try_out(model)
        model.save(draft)
        _remove(folder)
        draft.rename(folder)
    except (DownloadFailed, OSError):
        raise  # what has been downloaded so far is kept for the next try
    except Exception as error:  # each library has its own errors for a file that it cannot read
        _remove(downloads)
        cause = error.__cause__ if isinstance(error, ModelError) and error.__cause__ else error
        raise ModelError(
            f"{name} cannot serve as the {role}: {str(cause).rstrip('.')}. {_SETTING[role]} takes a "
            "fastembed model, or a hub repository or local folder with tokenizer.json and either ONNX or "
            "the safetensors of a BERT, RoBERTa or ModernBERT model."
        ) from error
    finally:
        _remove(draft)
    _remove(downloads)
    progress("Preparing the model", 1, 1)
    return model._replace(folder=str(folder))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _open(name: str, role: Role, downloads: Path, progress: Progress) -> tuple[Folder, dict[str, Any] | None]:
    """Return the model's files, and fastembed's description if they are fastembed's."""
    if is_local(name):
        if not Path(name).is_dir():
            raise ValueError("there is no such folder")
        return Folder(Path(name)), None
    if name not in REVISIONS and (builtin := runtime.fastembed_description(name, role)):
        with suppress(DownloadFailed):  # a mirror that lacks fastembed's copy may have the original
            return Repository(builtin["sources"]["hf"], downloads, progress), builtin
    return Repository(name, downloads, progress), None


def _convert(
    source: Folder, builtin: dict[str, Any] | None, draft: Path, name: str, role: Role, progress: Progress
) -> Prepared:
    max_tokens = sources.max_tokens(source)
    prefixes = sources.prefixes(name, source) if role == "embedder" else ("", "")
    tokenizer = source.file(TOKENIZER_FILE)
    if builtin:
        pooling, graph = "fastembed", builtin["model_file"]
        weights = _copy(source, [graph, *builtin["additional_files"]], draft)
        _copy(source, [file for file in _FASTEMBED_FILES if file in source.names], draft)
    else:
        pooling = sources.pooling(name, source) if role == "embedder" else "score"
        graph, weights = _write_graph(source, draft, pooling, max_tokens, progress)
        write_tokenizer(tokenizer, draft)
    identity = json.dumps([[digest(file) for file in (*weights, tokenizer)], pooling, prefixes])
    files = [file for file in draft.rglob("*") if file.is_file()]
    return Prepared(
        folder=str(draft),
        name=name,
        role=role,
        fingerprint=hashlib.sha256(identity.encode()).hexdigest()[:16],
        graph=graph,
        pooling=pooling,
        max_tokens=max_tokens,
        query_prefix=prefixes[0],
        passage_prefix=prefixes[1],
        files={file.relative_to(draft).as_posix(): [*stamp(file), digest(file)] for file in files},
        origin={file: stamp(source.path / file) for file in source.used} if is_local(name) else {},
    )


def _write_graph(
    source: Folder, draft: Path, pooling: str, max_tokens: int, progress: Progress
) -> tuple[str, list[Path]]:
    """Write the graph into the draft. Return its name, and the files that its weights came from."""
    if sources.has_extra_layers(source):
        raise ValueError("it has layers after its pooling")
    config = source.json("config.json")
    if _SAFETENSORS in source.names and architectures.can_build(config):
        weights = source.file(_SAFETENSORS)
        progress("Preparing the model", 0, 1)
        architectures.build(weights, config, draft, pooling=pooling, max_tokens=max_tokens)
        return GRAPH_FILE, [weights]
    graphs = [file for file in source.names if file.endswith(".onnx")]
    if not graphs:
        raise ValueError("it has no weights that memora can read")
    graph = min(graphs, key=lambda file: (Path(file).name != GRAPH_FILE, len(file), file))
    return graph, _copy(source, sorted(file for file in source.names if file.startswith(graph)), draft)


def _copy(source: Folder, names: list[str], draft: Path) -> list[Path]:
    files = [source.file(name) for name in names]
    for name, file in zip(names, files, strict=True):
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, draft / name)
    return files
