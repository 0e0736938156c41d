"""Running a prepared model in this process."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memora_cli.deadline import Check, native_step
from memora_cli.errors import ModelError
from memora_cli.models.prepared import Prepared, Role, pull_command
from memora_cli.models.vocabulary import Tokenizer, Tokens

# Left alone, ONNX Runtime reports to its makers over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

Array = NDArray[Any]
Batches = Iterator[tuple[list[int], Any]]

_BATCH_TOKENS = 512  # larger batches are no quicker on a CPU, and take more memory
_CHARS_AT_ONCE = 20_000
_KEPT_QUERIES, _KEPT_CHARS = 4096, 1000


class Engine:
    """A loaded model. Threads may share it."""

    def __init__(self, model: Prepared) -> None:
        self.model = model
        # Queries have a lane of their own, so they never queue behind an import.
        self._lanes = {True: threading.Lock(), False: threading.Lock()}
        self._queries: dict[str, bytes] = {}

    def embed(self, texts: Sequence[str], check: Check, *, query: bool) -> list[bytes]:
        """Return a unit vector for each text. An agent repeats itself, so a lone query's vector is kept."""
        # Only a lone one, since in a batch the last digits depend on the other texts.
        key = texts[0] if query and len(texts) == 1 and len(texts[0]) <= _KEPT_CHARS else None
        if key and (known := self._queries.get(key)):
            return [known]
        prefix = self.model.query_prefix if query else self.model.passage_prefix
        rows = self._rows([prefix + text for text in texts], check, query=query)
        vectors = [(row / (np.linalg.norm(row) or 1)).astype("<f4").tobytes() for row in rows]
        if key:
            if len(self._queries) >= _KEPT_QUERIES:
                self._queries.clear()
            self._queries[key] = vectors[0]
        return vectors

    def rerank(self, query: str, texts: Sequence[str], check: Check) -> list[float]:
        """Return the logit of each text for the query."""
        return [float(row[-1]) for row in self._rows(texts, check, after=query, query=True)]

    def _rows(
        self, texts: Sequence[str], check: Check, *, after: str | None = None, query: bool = False
    ) -> list[Array]:
        """Return the model's output for each text, alone or paired with the text that it comes `after`."""
        rows: dict[int, Array] = {}
        try:
            for places, batch in self._batches(texts, after, check):
                with self._lanes[query], native_step():
                    check()
                    rows.update(zip(places, self._run(batch, query=query).astype(np.float32), strict=True))
        except ModelError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base of their own
            raise _broken(self.model, "run", error) from error
        return [rows[place] for place in range(len(texts))]

    def _batches(self, texts: Sequence[str], after: str | None, check: Check) -> Batches:
        """Yield the model's inputs, each with the places of its texts."""
        raise NotImplementedError

    def _run(self, batch: Any, *, query: bool) -> Array:
        """Return one row for each text."""
        raise NotImplementedError


class _Onnx(Engine):
    """A graph run on ONNX Runtime directly, which spares the half second of importing fastembed."""

    def __init__(self, model: Prepared) -> None:
        super().__init__(model)
        with native_step():
            import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.enable_mem_pattern = False  # it would keep a plan for every shape of batch
        # While the cores are busy, as during a build, threads that spin double the work.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with native_step():
            graph = str(Path(model.folder, model.graph))
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        self._tokenizer = Tokenizer(Path(model.folder), model.max_tokens)

    def _batches(self, texts: Sequence[str], after: str | None, check: Check) -> Batches:
        tokens: list[Tokens] = []
        step = max(1, _CHARS_AT_ONCE // max([1, *map(len, texts)]))
        for start in range(0, len(texts), step):
            check()
            tokens += self._tokenizer.encode(texts[start : start + step], after=after)
        # Quantised graphs scale by the whole batch, which would make a vector depend on its neighbours.
        alone = Path(self.model.graph).name != "model.onnx"
        for places in _by_length([len(text.ids) for text in tokens], 0 if alone else _BATCH_TOKENS):
            yield places, [tokens[place] for place in places]

    def _run(self, batch: list[Tokens], *, query: bool) -> Array:
        ids, types, mask = np.zeros((3, len(batch), max(len(text.ids) for text in batch)), np.int64)
        for row, text in enumerate(batch):
            size = len(text.ids)
            ids[row, :size], types[row, :size], mask[row, :size] = text.ids, text.types, 1
        known = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
        states: Array = self._session.run([self._output], {name: known[name] for name in self._inputs})[0]
        if states.ndim == 2:
            return states
        if self.model.pooling == "mean":
            return np.asarray((states * mask[:, :, None]).sum(axis=1))  # its length is set later
        place = mask.sum(axis=1) - 1 if self.model.pooling == "last" else 0
        return np.asarray(states[np.arange(len(batch)), place])


def _by_length(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Yield batches of places whose texts are of like length, so that little is padding."""
    batch: list[int] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        padded = lengths[place] * len(batch)
        padding = padded - sum(lengths[member] for member in batch)
        if batch and (padded + lengths[place] > budget or padding > budget // 16):
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch


class _Fastembed(Engine):
    """One of fastembed's own models. Many are quantised, so texts go one at a time."""

    def __init__(self, model: Prepared) -> None:
        super().__init__(model)
        with native_step(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it announces changes since its earlier versions
            self._model = _fastembed(model.role)(
                model.name, cache_dir=model.folder, specific_model_path=model.folder, local_files_only=True
            )

    def _batches(self, texts: Sequence[str], after: str | None, check: Check) -> Batches:
        limit = self.model.max_tokens * 4
        return (([place], (after, text[:limit])) for place, text in enumerate(texts))

    def _run(self, batch: tuple[str | None, str], *, query: bool) -> Array:
        after, text = batch
        if after is not None:
            return np.array([list(self._model.rerank(after, [text]))])
        return np.array(list((self._model.query_embed if query else self._model.passage_embed)([text])))


def _fastembed(role: Role) -> Any:
    from fastembed import TextEmbedding
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    return TextEmbedding if role == "embedder" else TextCrossEncoder


def fastembed_description(name: str, role: Role) -> dict[str, Any] | None:
    """Return what fastembed knows of a model, or None if it is not one of its own."""
    described: list[dict[str, Any]] = _fastembed(role).list_supported_models()
    return next((model for model in described if model["model"].lower() == name.lower()), None)


def load(model: Prepared) -> Engine:
    """Load a prepared model. Raise `ModelError` if it is damaged."""
    try:
        return _Fastembed(model) if model.pooling == "fastembed" else _Onnx(model)
    except ModelError:
        raise
    except Exception as error:
        raise _broken(model, "load", error) from error


def try_out(model: Prepared) -> None:
    """Raise unless the model loads and answers as its role requires."""
    reranks = model.role == "reranker"
    [row] = load(model)._rows(["A first try."], lambda: None, after="Does it run?" if reranks else None)
    if not np.isfinite(row).all() or (row.size == 1) != reranks:
        raise ValueError(f"it does not give {'one score' if reranks else 'a vector'} for a text")


def _broken(model: Prepared, verb: str, error: Exception) -> ModelError:
    command = pull_command(model.role)
    return ModelError(
        f"could not {verb} {model.name}: {str(error).rstrip('.')}. `{command}` checks and repairs it."
    )
