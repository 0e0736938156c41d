"""Calling an OpenAI-compatible endpoint, and embedding at one.

httpx takes long to import, so import this module only when a request is about to be made.
"""

import json
import math
import re
import ssl
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import httpx
from httpx_retries import Retry, retry_request
from httpx_sse import EventSource
from socksio import SOCKSError

from memora_cli.deadline import Deadline
from memora_cli.errors import ModelError, ProviderError
from memora_cli.models.replies import first_choice, quotable
from memora_cli.models.sources import PROXY_ADVICE, prefixes_by_name
from memora_cli.settings.models import Embedding, public_address
from memora_cli.text.secrets import MARK, redact

DONE = "[DONE]"

_RETRIED = frozenset({408, 409, 429, *range(500, 600)}) - {501}  # 501: not implemented
_MAX_REPLY_BYTES = 64_000_000
_LOOPBACK = r"(.+\.)?localhost|127\.[\d.]+|0\.0\.0\.0|::1"
_OVERFLOW = (
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too (long|large)|too many tokens"
    r"|exceeds the maximum number of tokens|reduce the length|exceeded model token limit"
    r"|range of input length|less than \d+ tokens"
)

_MAX_EMBEDDED_CHARS = 4000
_SHORTEST_CUT = 100
_EMBEDDING_SECONDS = 120.0
_EMBEDDING_RETRIES = 2


class RequestRefused(ProviderError):
    """The endpoint objects to what the request holds."""


class ContextOverflow(RequestRefused):
    """The request does not fit into the model's context window."""


class _StreamingClient(httpx.Client):
    """A client that leaves each body unread, so that its size can be limited and its events streamed."""

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        return super().send(request, stream=True)


class Endpoint:
    """One endpoint. `section` is the settings' section that configures it, for error messages."""

    def __init__(
        self, section: str, base_url: str, key_variable: str, retries: int, environ: Mapping[str, str]
    ) -> None:
        self._section = section
        self._base_url = base_url.strip()
        self._key_variable = key_variable
        self._key = environ.get(key_variable, "").strip()
        self._retries = retries
        self.name = public_address(base_url)

    def post(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Any:
        """Return the reply's JSON, or None if it is something else. The deadline covers every try."""

        def fetch() -> Any:
            with self._open(path, body, deadline) as response:
                return self._parse(b"".join(self._chunks(response, deadline)))

        return deadline.run(fetch)

    def events(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Iterator[Any]:
        """Yield the JSON of each server-sent event, then `DONE` if the server marks the end.

        The whole answer of a server that does not stream counts as one event.
        """
        with self._open(path, body, deadline) as response:
            chunks = self._chunks(response, Deadline(None, self.name))
            if "json" in response.headers.get("content-type", ""):
                yield self._parse(b"".join(chunks))
                yield DONE
                return
            # Some servers call their events text/plain.
            stream = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=chunks)
            for event in EventSource(stream).iter_sse():
                yield DONE if event.data.strip() == DONE else self._parse(event.data)

    @contextmanager
    def _open(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Iterator[httpx.Response]:
        """Yield a successful response, yet to be read. Only faults before it begins are retried."""
        url, headers, seconds = self._url(path), self._headers(), deadline.left()
        retry = Retry(
            total=self._retries,
            allowed_methods=["POST"],
            status_forcelist=_RETRIED,
            retry_on_exceptions=[httpx.NetworkError, httpx.RemoteProtocolError],
            backoff_factor=0.125,
            backoff_jitter=0,
            total_timeout=seconds and seconds / 2,  # of the pauses, so that the last try has time
        )
        try:
            with _client(url) as client:
                response = retry_request(
                    client,
                    "POST",
                    url,
                    retry=retry,
                    content=json.dumps(body),
                    headers=headers,
                    timeout=seconds,
                )
                if not response.is_success:
                    content = b"".join(self._chunks(response, deadline))
                    raise self._fault(
                        _loads(content) or content.decode(errors="replace"), response.status_code
                    )
                yield response
        except httpx.TimeoutException:
            raise deadline.late() from None
        except (httpx.HTTPError, SOCKSError) as error:
            raise ProviderError(
                f"could not reach {self.name}: {self._quote(error)}. "
                f"Check {self._section}.base_url, any proxy, and that the server is running."
            ) from None

    def _url(self, path: str) -> httpx.URL:
        """Return the address of a path. The base may have been pasted with the path already on it."""
        try:
            base = httpx.URL(self._base_url)
            if base.scheme not in ("http", "https") or not base.host:
                raise httpx.InvalidURL(self.name)
            base.host.encode("idna")  # as the connection will
            return base.copy_with(path=base.path.rstrip("/").removesuffix(path) + path)
        except (httpx.InvalidURL, UnicodeError):
            raise ProviderError(
                f"{self._section}.base_url must be an address such as http://localhost:11434/v1, "
                f"not {self.name!r}."
            ) from None

    def _headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if not self._key_variable:
            return headers
        if not (self._key and self._key.isascii() and self._key.isprintable()):
            # The setting's value is not repeated: it might be the key itself.
            raise ProviderError(
                f"the variable that {self._section}.api_key_env names is unset or holds no key."
            )
        return headers | {"Authorization": f"Bearer {self._key}"}

    def _chunks(self, response: httpx.Response, deadline: Deadline) -> Iterator[bytes]:
        """Yield a response's body, as long as it is within the limit and the deadline."""
        size = 0
        for chunk in response.iter_bytes():
            deadline.left()
            size += len(chunk)
            if size > _MAX_REPLY_BYTES:
                raise ProviderError(
                    f"the reply from {self.name} is over the limit of {_MAX_REPLY_BYTES // 1_000_000} MB. "
                    f"Check {self._section}.base_url."
                )
            yield chunk

    def _parse(self, content: str | bytes) -> Any:
        """Return a reply's JSON, or raise the error in it. OpenRouter sends errors with HTTP 200."""
        reply = _loads(content)
        if isinstance(reply, dict) and (error := reply.get("error") or first_choice(reply).get("error")):
            code = error.get("code") if isinstance(error, dict) else None
            raise self._fault(error, code if code in range(400, 600) else None)
        return reply

    def _fault(self, detail: object, status: int | None) -> ProviderError:
        """Build the error for what the endpoint said."""
        message = f"{self.name} answered HTTP {status}" if status else f"{self.name} answered with an error"
        if said := self._quote(_innermost_message(detail)):
            message += f": {said}"
        section = self._section
        if status in (401, 403):
            return ProviderError(
                f"{message}. Check the key in the variable that {section}.api_key_env names."
            )
        if status == 404 or status in range(300, 400):
            return ProviderError(f"{message}. Check {section}.base_url and {section}.model.")
        if status in (402, 429):
            return ProviderError(f"{message}. That is a rate limit or a quota, so try again later.")
        if status == 413 or re.search(_OVERFLOW, str(detail), re.IGNORECASE):
            return ContextOverflow(f"{message}.")
        if status in (None, 400, 422):
            return RequestRefused(f"{message}.")
        return ProviderError(f"{message}.")

    def _quote(self, said: object) -> str:
        """Return a server's words as one line, without the key if it echoed that."""
        return quotable(str(said).replace(self._key, MARK) if self._key else str(said))


class RemoteEmbedder:
    """The embedder of `embedding.provider = "openai"`."""

    def __init__(self, settings: Embedding, environ: Mapping[str, str]) -> None:
        if not settings.base_url:
            raise ModelError('embedding.provider is "openai", so embedding.base_url must name the endpoint.')
        self._model = settings.model
        self._endpoint = Endpoint(
            "embedding", settings.base_url, settings.api_key_env, _EMBEDDING_RETRIES, environ
        )
        self._batch_size = settings.batch_size
        # The address counts too, because many local servers answer to any model's name.
        self.fingerprint = f"{self._model} at {self._endpoint.name}"

    def embed(self, texts: Sequence[str], *, query: bool, timeout: float | None) -> list[bytes]:
        """Return a unit vector for each text. The timeout covers all the requests that this takes."""
        query_prefix, passage_prefix = prefixes_by_name(self._model)
        prefix = query_prefix if query else passage_prefix
        inputs = [prefix + redact(text).text[:_MAX_EMBEDDED_CHARS] or " " for text in texts]  # "" is refused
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
                vectors = self._request(batch, deadline or Deadline(_EMBEDDING_SECONDS, self._endpoint.name))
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

    def _request(self, batch: list[str], deadline: Deadline) -> list[bytes]:
        reply = self._endpoint.post("/embeddings", {"model": self._model, "input": batch}, deadline)
        try:
            rows = {row.get("index", place): row["embedding"] for place, row in enumerate(reply["data"])}
            return [_unit_vector(rows[place]) for place in range(len(batch))]
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
            raise ProviderError(
                f"{self._endpoint.name} did not give a vector for each text. "
                "Check that embedding.model is an embedding model."
            ) from None


def _client(url: httpx.URL) -> httpx.Client:
    """Return a client with the environment's proxies, unless the endpoint is on this machine."""
    try:
        return _StreamingClient(verify=_certificates(), trust_env=not re.fullmatch(_LOOPBACK, url.host))
    except (httpx.InvalidURL, ValueError):  # their words could repeat a proxy's password
        raise ProviderError(f"the proxy cannot be used: {PROXY_ADVICE}.") from None


@cache
def _certificates() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ProviderError(f"could not read the certificates ({error}). Check SSL_CERT_FILE.") from None


def _loads(text: str | bytes) -> Any:
    """Return the parsed JSON, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _innermost_message(detail: object) -> object:
    """Return a server's words, which it may nest under `error`, `message` or `detail`."""
    while isinstance(detail, dict):
        inner = detail.get("error") or detail.get("message") or detail.get("detail")
        if not inner:
            break
        detail = inner
    return detail


def _unit_vector(vector: Sequence[float]) -> bytes:
    length = math.hypot(*vector)
    if not 0 < length < math.inf:
        raise ValueError(length)
    return struct.pack(f"<{len(vector)}f", *(value / length for value in vector))
