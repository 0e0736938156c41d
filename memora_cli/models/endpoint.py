"""HTTP to an OpenAI-compatible endpoint: its key, proxy, retries, time-outs and errors.

httpx takes long to import, so import this module only when a request is about to be made.
"""

import json
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx
from httpx_retries import Retry, RetryTransport
from httpx_sse import EventSource
from socksio import SOCKSError

from memora_cli.deadline import Deadline
from memora_cli.errors import ProviderError
from memora_cli.settings.models import public_address
from memora_cli.text.secrets import MARK, redact

DONE = "[DONE]"

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_RETRIED = frozenset({408, 409, 429, *range(500, 600)}) - {501}  # 501: not implemented
_LARGEST_BODY = 64_000_000
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OVERFLOW = (
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too (long|large)|too many tokens"
    r"|exceeds the maximum number of tokens|reduce the length|exceeded model token limit"
    r"|range of input length|less than \d+ tokens"
)


class RequestRefused(ProviderError):
    """The endpoint objects to what the request holds."""


class ContextOverflow(RequestRefused):
    """The request does not fit into the model's context window."""


class Endpoint:
    """One endpoint. `section` is the settings' section that configures it, for error messages."""

    def __init__(
        self, section: str, base_url: str, key_variable: str, retries: int, environ: Mapping[str, str]
    ) -> None:
        self._section = section
        self._base_url = base_url.strip()
        self._key_variable = key_variable
        self._retries = retries
        self._environ = environ
        self.name = public_address(base_url)

    def post(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Any:
        """Return the reply's JSON, or None if it is something else. The deadline covers every try."""

        def fetch() -> Any:
            with self._open(path, body, deadline) as response:
                return _loads(_read(response, deadline))

        return deadline.run(fetch)

    def events(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Iterator[Any]:
        """Yield the JSON of each server-sent event, then `DONE` if the server marks the end.

        The whole answer of a server that does not stream counts as one event.
        """
        with self._open(path, body, deadline) as response:
            if "json" in response.headers.get("content-type", ""):
                yield from (_loads(response.read()), DONE)
                return
            response.headers["content-type"] = "text/event-stream"  # some servers call it text/plain
            for event in EventSource(response).iter_sse():
                yield DONE if event.data.strip() == DONE else _loads(event.data)

    def fault(self, detail: object, status: int | None = None) -> ProviderError:
        """Build the error for what the endpoint said, without any secret that it echoed."""
        said = self._tidy(_message(detail))
        message = f"{self.name} answered {f'HTTP {status}' if status else 'with an error'}"
        message += f": {said}." if said else "."
        if status in (401, 403):
            return ProviderError(
                f"{message} Check the key in the variable that {self._section}.api_key_env names."
            )
        if status and (status == 404 or 300 <= status < 400):
            return ProviderError(f"{message} Check {self._section}.base_url and {self._section}.model.")
        if status == 429:
            return ProviderError(f"{message} That is a rate limit or a quota, so try again later.")
        if status == 413 or re.search(_OVERFLOW, str(detail), re.IGNORECASE):
            return ContextOverflow(message)
        return RequestRefused(message) if status in (None, 400, 422) else ProviderError(message)

    @contextmanager
    def _open(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Iterator[httpx.Response]:
        """Yield a successful response, yet to be read. Only faults before it begins are retried."""
        failed = f"could not reach {self.name}"
        advice = f" Check {self._section}.base_url, any proxy, and that the server is running."
        try:
            url = httpx.URL(self._base_url)
            if url.scheme not in ("http", "https") or not url.host:
                raise httpx.InvalidURL(self.name)
            url = url.copy_with(path=url.path.rstrip("/").removesuffix(path) + path)
            with self._client(url) as client:
                request = client.build_request("POST", url, content=json.dumps(body), headers=self._headers())
                response = self._send(client, request, deadline)
                failed, advice = f"the connection to {self.name} failed", ""
                yield response
        except (httpx.InvalidURL, UnicodeError):
            raise ProviderError(
                f"{self._section}.base_url must be an address such as http://localhost:11434/v1, "
                f"not {self.name!r}."
            ) from None
        except httpx.TimeoutException:
            raise deadline.late() from None
        except (httpx.HTTPError, SOCKSError) as error:
            raise ProviderError(f"{failed}: {self._tidy(error)}.{advice}") from None

    def _send(self, client: httpx.Client, request: httpx.Request, deadline: Deadline) -> httpx.Response:
        seconds = deadline.left() or _LONGEST_PAUSE
        retry = Retry(
            total=sum(_FIRST_PAUSE * (2 ** (n + 1) - 1) < seconds for n in range(self._retries)),
            allowed_methods=["POST"],
            status_forcelist=_RETRIED,
            retry_on_exceptions=[httpx.NetworkError, httpx.RemoteProtocolError],
            backoff_factor=_FIRST_PAUSE / 2,
            backoff_jitter=0,
            max_backoff_wait=seconds,
        )
        faults: list[ProviderError] = []

        def attempt(request: httpx.Request) -> httpx.Response:
            request.extensions["timeout"] = httpx.Timeout(deadline.left()).as_dict()
            response = client.send(request, stream=True)
            if not response.is_success:
                content = _read(response, deadline)
                faults.append(
                    self.fault(_loads(content) or content.decode(errors="replace"), response.status_code)
                )
                pause = 0.0
                with suppress(ValueError):
                    pause = retry.parse_retry_after(response.headers.get("retry-after", ""))
                if isinstance(faults[-1], ContextOverflow) or pause >= (deadline.left() or _LONGEST_PAUSE):
                    raise faults[-1]
            return response

        response = RetryTransport(_Attempt(attempt), retry).handle_request(request)
        if not response.is_success:
            raise faults[-1]
        return response

    def _client(self, url: httpx.URL) -> httpx.Client:
        try:
            return httpx.Client(verify=_certificates(), proxy=_proxy(url, self._environ), trust_env=False)
        except (httpx.InvalidURL, ValueError):  # their words could repeat a proxy's password
            raise ProviderError(
                "the proxy cannot be used. HTTPS_PROXY and ALL_PROXY take an address that starts with "
                "http://, https:// or socks5://."
            ) from None

    def _key(self) -> str:
        return self._environ.get(self._key_variable, "").strip() if self._key_variable else ""

    def _headers(self) -> dict[str, str]:
        headers, key = {"Content-Type": "application/json"}, self._key()
        if self._key_variable and not (key and key.isascii() and key.isprintable()):
            # The setting's value is not repeated: it might be the key itself.
            raise ProviderError(
                f"the variable that {self._section}.api_key_env names is unset or holds no key."
            )
        return headers | {"Authorization": f"Bearer {key}"} if key else headers

    def _tidy(self, said: object) -> str:
        return quotable(str(said).replace(key, MARK) if (key := self._key()) else str(said))


class _Attempt(httpx.BaseTransport):
    """Lets a function stand in for the transport that is retried."""

    def __init__(self, send: Callable[[httpx.Request], httpx.Response]) -> None:
        self._send = send

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._send(request)


def quotable(said: str) -> str:
    """Return a provider's words as one short line, without secrets or control characters."""
    printable = "".join(char if char.isprintable() else " " for char in redact(said[:4000]).text)
    return " ".join(printable.split())[:300].rstrip(".")


def usable_proxy(address: str) -> str:
    """Return a proxy's address as httpx takes it. Desktops write socks:// for SOCKS 5."""
    return re.sub(r"(?i)^socks://", "socks5://", address if "://" in address else f"http://{address}")


def _proxy(url: httpx.URL, environ: Mapping[str, str]) -> str | None:
    """Return the proxy for an address. One from the environment could not reach this machine."""
    proxies = getproxies() if environ is os.environ else {}  # these include the system's settings
    # Lower case sorts last, and wins as it does in curl.
    proxies |= {
        name[:-6].lower(): environ[name] for name in sorted(environ) if name.lower().endswith("_proxy")
    }
    if url.host in _LOOPBACK or proxy_bypass_environment(url.netloc.decode(), proxies):
        return None
    address = proxies.get(url.scheme) or proxies.get("all")
    return usable_proxy(address) if address else None


def _loads(text: str | bytes) -> Any:
    """Return the parsed JSON, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _read(response: httpx.Response, deadline: Deadline) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        deadline.left()
        content += chunk
        if len(content) > _LARGEST_BODY:
            raise ProviderError(f"the reply from {response.url.host} is too large to be an answer.")
    return bytes(content)


def _message(detail: object) -> object:
    """Return a server's words, which it may nest under `error`, `message` or `detail`."""
    while isinstance(detail, dict) and (
        inner := detail.get("error") or detail.get("message") or detail.get("detail")
    ):
        detail = inner
    return detail


@cache
def _certificates() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ProviderError(f"could not read the certificates ({error}). Check SSL_CERT_FILE.") from None
