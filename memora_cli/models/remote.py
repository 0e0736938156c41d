"""Embedding at an OpenAI-compatible endpoint."""

import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from memora_cli.deadline import Deadline
from memora_cli.errors import ModelError, ProviderError
from memora_cli.models.conventions import prefixes_by_name
from memora_cli.models.endpoint import ContextOverflow, Endpoint, RequestRefused
from memora_cli.settings.models import Embedding
from memora_cli.text.secrets import redact

_MAX_CHARS = 4000
_SHORTEST_CUT = 100
_REQUEST_SECONDS = 120.0
_RETRIES = 2


class RemoteEmbedder:
    def __init__(self, settings: Embedding, environ: Mapping[str, str] = os.environ) -> None:
        if not settings.base_url:
            raise ModelError('embedding.provider is "openai", so embedding.base_url must name the endpoint.')
        self._model = settings.model
        self._endpoint = Endpoint("embedding", settings.base_url, settings.api_key_env, _RETRIES, environ)
        self._batch_size = settings.batch_size
        # The address counts too, because many local servers answer to any model's name.
        self.fingerprint = f"{self._model} at {self._endpoint.name}"

    def embed(self, texts: Sequence[str], query: bool, timeout: float | None) -> list[bytes]:
        """Return a unit vector for each text. The timeout covers all the requests that this takes."""
        prefix = prefixes_by_name(self._model)[0 if query else 1]
        inputs = [prefix + redact(text).text[:_MAX_CHARS] or " " for text in texts]  # "" is refused
        deadline = None if timeout is None else Deadline(timeout, self._endpoint.name)
        vectors: list[bytes] = []
        while len(vectors) < len(inputs):
            vectors += self._embed_first(inputs[len(vectors) : len(vectors) + self._batch_size], deadline)
        if len(set(map(len, vectors))) > 1:
            raise ProviderError(f"{self._endpoint.name} gave vectors of different lengths.")
        return vectors

    def _embed_first(self, batch: list[str], deadline: Deadline | None) -> list[bytes]:
        """Return vectors for as many of the first texts as the endpoint takes in one request.

        A refused batch is halved, and so is a single text that is too long for the model.
        """
        too_many = False
        while True:
            try:
                body = {"model": self._model, "input": batch}
                limit = deadline or Deadline(_REQUEST_SECONDS, self._endpoint.name)
                vectors = self._vectors(self._endpoint.post("/embeddings", body, limit), len(batch))
            except RequestRefused as error:
                too_long = isinstance(error, ContextOverflow) and "batch size" not in str(error)
                if len(batch) > 1:
                    batch, too_many = batch[: len(batch) // 2], not too_long
                elif isinstance(error, ContextOverflow) and len(batch[0]) > _SHORTEST_CUT:
                    batch, too_many = [batch[0][: len(batch[0]) // 2]], False
                else:
                    raise
            else:
                if too_many:
                    self._batch_size = len(batch)
                return vectors

    def _vectors(self, reply: Any, count: int) -> list[bytes]:
        try:
            rows = {row.get("index", place): row["embedding"] for place, row in enumerate(reply["data"])}
            return [_unit(rows[place]) for place in range(count)]
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
            if isinstance(reply, dict) and reply.get("error"):
                raise self._endpoint.fault(reply) from None
            raise ProviderError(
                f"{self._endpoint.name} did not give a vector for each text. "
                "Check that embedding.model is an embedding model."
            ) from None


def _unit(vector: Sequence[float]) -> bytes:
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ValueError(length)
    return struct.pack(f"<{len(vector)}f", *(value / length for value in vector))
