"""Embedding at an OpenAI-compatible endpoint."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from memora_cli.deadline import Deadline
from memora_cli.endpoint import Endpoint
from memora_cli.errors import ModelError, ProviderError
from memora_cli.models.conventions import prefixes_by_name
from memora_cli.settings.models import Embedding
from memora_cli.text.secrets import redact

_TEXTS_PER_REQUEST = 32  # the most that some servers take
_MAX_CHARS = 4000
_REQUEST_SECONDS = 120.0
_RETRIES = 2


class RemoteEmbedder:
    def __init__(self, settings: Embedding) -> None:
        if not settings.base_url:
            raise ModelError('embedding.provider is "openai", so embedding.base_url must name the endpoint.')
        self._model = settings.model
        self._endpoint = Endpoint("embedding", settings.base_url, settings.api_key_env, _RETRIES)
        # The address counts too, because many local servers answer to any model's name.
        self.fingerprint = f"{self._model} at {self._endpoint.name}"

    def embed(self, texts: Sequence[str], query: bool, timeout: float | None) -> list[bytes]:
        prefix = prefixes_by_name(self._model)[0 if query else 1]
        inputs = [prefix + redact(text).text[:_MAX_CHARS] or " " for text in texts]  # "" is refused
        whole = Deadline(timeout, self._endpoint.name)
        vectors: list[bytes] = []
        for start in range(0, len(inputs), _TEXTS_PER_REQUEST):
            batch = inputs[start : start + _TEXTS_PER_REQUEST]
            deadline = Deadline(_REQUEST_SECONDS, self._endpoint.name) if timeout is None else whole
            reply = self._endpoint.post("/embeddings", {"model": self._model, "input": batch}, deadline)
            vectors += self._vectors(reply, len(batch))
        if len(set(map(len, vectors))) > 1:
            raise ProviderError(f"{self._endpoint.name} gave vectors of different lengths.")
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
