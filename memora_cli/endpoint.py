"""HTTP to an OpenAI-compatible endpoint: its key, retries, time-outs and errors."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from memora_cli.deadline import Deadline
from memora_cli.errors import ProviderError
from memora_cli.text.secrets import MARK, redact

if TYPE_CHECKING:
    import ssl

    import httpx

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
_LARGEST_BODY = 64_000_000
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OVERFLOW = (
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too long|too many tokens"
    r"|exceeds the maximum number of tokens|reduce the length|exceeded model token limit"
)


class ContextOverflow(ProviderError):
    """The request does not fit into the model's context window."""


class _Transient(ProviderError):
    """A fault that may pass."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Endpoint:
    """`section` is the settings' section that configures it, for error messages."""

    def __init__(self, section: str, base_url: str, key_variable: str, retries: int) -> None:
        self._section = section
        self._base_url = base_url.strip()
        self._key_variable = key_variable
        self._retries = retries
        self.name = re.sub(r"[^/]*@|\?.*", "", self._base_url).rstrip("/")
        """The address without any credentials that it holds."""

    def post(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Any:
        """The reply's JSON, or None if it is something else. The deadline covers every try."""

        def fetch() -> Any:
            with self.open(path, body, deadline) as response:
                content = _read(response, deadline)
            return loads(content)

        return deadline.run(fetch)

    @contextmanager
    def open(self, path: str, body: Mapping[str, Any], deadline: Deadline) -> Iterator["httpx.Response"]:
        """A successful response, yet to be read. Only faults before it begins are retried."""
        import httpx

        try:
            url = httpx.URL(self._base_url)
            if url.scheme not in ("http", "https") or not url.host:
                raise httpx.InvalidURL(self.name)
            url = url.copy_with(path=url.path.rstrip("/").removesuffix(path) + path)
            with _client(url) as client:
                yield self._send(client, url, json.dumps(body).encode(), deadline)
        except (httpx.InvalidURL, UnicodeError):
            raise ProviderError(
                f"{self._section}.base_url must be an address such as http://localhost:11434/v1, "
                f"not {self.name!r}."
            ) from None
        except httpx.TimeoutException:
            raise deadline.late() from None
        except httpx.HTTPError as error:
            raise ProviderError(f"the connection to {self.name} failed: {self._tidy(error)}.") from None

    def fault(self, detail: object, status: int | None = None) -> ProviderError:
        """The error for what the endpoint said, without any secret that it echoed."""
        said = self._tidy(_message(detail))
        message = f"{self.name} answered {f'HTTP {status}' if status else 'with an error'}"
        message += f": {said}." if said else "."
        if status in (401, 403):
            return ProviderError(
                f"{message} Check the key in the variable that {self._section}.api_key_env names."
            )
        if status and (status == 404 or 300 <= status < 400):
            return ProviderError(f"{message} Check {self._section}.base_url and {self._section}.model.")
        if status == 413 or (status != 429 and re.search(_OVERFLOW, str(detail), re.IGNORECASE)):
            return ContextOverflow(message)
        return ProviderError(message)

    def _send(
        self, client: "httpx.Client", url: "httpx.URL", body: bytes, deadline: Deadline
    ) -> "httpx.Response":
        tries = 0
        while True:
            try:
                return self._try(client, url, body, deadline)
            except _Transient as fault:
                backoff = min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE)
                pause = backoff if fault.retry_after is None else fault.retry_after
                tries += 1
                if tries > self._retries or pause >= (deadline.left() or _LONGEST_PAUSE * 15):
                    raise ProviderError(str(fault)) from None
                time.sleep(pause)

    def _try(
        self, client: "httpx.Client", url: "httpx.URL", body: bytes, deadline: Deadline
    ) -> "httpx.Response":
        import httpx

        request = client.build_request(
            "POST", url, content=body, headers=self._headers(), timeout=deadline.left()
        )
        try:
            response = client.send(request, stream=True)
        except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
            raise _Transient(
                f"could not reach {self.name}: {self._tidy(error)}. Check {self._section}.base_url, "
                "and that the server is running."
            ) from None
        status = response.status_code
        if response.is_success:
            return response
        content = _read(response, deadline)
        fault = self.fault(loads(content) or content.decode(errors="replace"), status)
        may_pass = status in (408, 409, 429) or (status >= 500 and status != 501)  # 501: not implemented
        if may_pass and not isinstance(fault, ContextOverflow):
            raise _Transient(str(fault), _retry_after(response.headers.get("retry-after", "")))
        raise fault

    def _key(self) -> str:
        return os.environ.get(self._key_variable, "").strip() if self._key_variable else ""

    def _headers(self) -> dict[str, str]:
        headers, key = {"Content-Type": "application/json"}, self._key()
        if self._key_variable and not (key and key.isascii() and key.isprintable()):
            # The setting's value is not repeated: it might be the key itself.
            raise ProviderError(
                f"the variable that {self._section}.api_key_env names is unset or holds no key."
            )
        return headers | {"Authorization": f"Bearer {key}"} if key else headers

    def _tidy(self, said: object) -> str:
        text = str(said).replace(key, MARK) if (key := self._key()) else str(said)
        printable = "".join(char if char.isprintable() else " " for char in redact(text[:4000]).text)
        return " ".join(printable.split())[:300].rstrip(".")


def loads(text: str | bytes) -> Any:
    """JSON, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _client(url: "httpx.URL") -> "httpx.Client":
    import httpx

    try:
        # A proxy from the environment could not reach a server on this machine.
        return httpx.Client(verify=_certificates(), trust_env=url.host not in _LOOPBACK)
    except (httpx.InvalidURL, ValueError, ImportError):  # their words could repeat a proxy's password
        raise ProviderError(
            "the proxy cannot be used. Check HTTPS_PROXY, ALL_PROXY and NO_PROXY; "
            "a socks5:// proxy needs the socksio package."
        ) from None


def _read(response: "httpx.Response", deadline: Deadline) -> bytes:
    content = bytearray()
    for chunk in response.iter_bytes():
        deadline.left()
        content += chunk
        if len(content) > _LARGEST_BODY:
            raise ProviderError(f"the reply from {response.url.host} is too large to be an answer.")
    return bytes(content)


def _message(detail: object) -> object:
    """Servers nest their words under `error`, `message` or `detail`."""
    while isinstance(detail, dict) and (
        inner := detail.get("error") or detail.get("message") or detail.get("detail")
    ):
        detail = inner
    return detail


def _retry_after(header: str) -> float | None:
    """Seconds, from a number of them or from a date."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


@cache
def _certificates() -> "ssl.SSLContext":
    import httpx

    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise ProviderError(f"could not read the certificates ({error}). Check SSL_CERT_FILE.") from None
