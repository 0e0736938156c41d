"""A scripted OpenAI-compatible server on loopback, which counts what it is asked.

    def test_something(llm):
        llm.reply("first answer", Fault(429, retry_after=0), {"sent": "as JSON"})   # in turn
        llm.default = lambda request: request.text.upper()                          # once those are used up
        ...
        assert llm.calls == 3 and llm.peak == 1

A script is text, a dict or list, one of the classes below, or a function from a `Request` to any of them.
"""

import json
import re
import threading
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pytest


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def messages(self):
        return self.body.get("messages", [])

    @property
    def text(self):
        """All that the messages say."""
        return "\n".join(str(message.get("content") or "") for message in self.messages)


@dataclass(frozen=True)
class Call:
    """The model calls a tool. A list of these calls several."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Fault:
    status: int = 500
    message: str = "scripted fault"
    retry_after: float | str | None = None


@dataclass(frozen=True)
class Raw:
    """HTTP 200 with exactly this body, sent a byte every `drip` seconds if that is set."""

    body: str
    content_type: str = "application/json"
    drip: float = 0


@dataclass(frozen=True)
class Slow:
    seconds: float
    then: Any = "late"


@dataclass(frozen=True)
class HangUp:
    """The connection closes with no response."""


OVERFLOW = Fault(400, "This model's maximum context length is 4096 tokens.")


def word_vector(text, dimensions=64):
    """Texts that share words get similar vectors."""
    vector = [0.01] * dimensions
    for word in re.findall(r"[a-z0-9]+|\w", text.lower()):
        vector[zlib.crc32(word.encode()) % dimensions] += 1
    return vector


class LlmServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.default = "OK"
        self.vector = word_vector
        self.refuse_embeddings = lambda texts: None
        """Gives a fault for the texts of a request, or None."""
        self.requests = []
        """Chat requests, retries included."""
        self.embedding_requests = []
        self.peak = 0
        """The most requests that were being thought about at once."""
        self.closing = threading.Event()
        self._scripts = {True: deque(), False: deque()}
        self._active = 0
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def calls(self):
        return len(self.requests)

    def reply(self, *scripts):
        self._scripts[True].extend(scripts)

    def reply_to_embeddings(self, *scripts):
        """Faults to come before the usual vectors."""
        self._scripts[False].extend(scripts)

    def think(self, request):
        chat = not request.path.endswith("/embeddings")
        with self._lock:
            (self.requests if chat else self.embedding_requests).append(request)
            queue = self._scripts[chat]
            script = queue.popleft() if queue else self.default if chat else self._embeddings
            self._active += 1
            self.peak = max(self.peak, self._active)
        try:
            while callable(script) or isinstance(script, Slow):
                if isinstance(script, Slow):
                    self.closing.wait(script.seconds)
                script = script(request) if callable(script) else script.then
            return script
        finally:
            with self._lock:
                self._active -= 1

    def _embeddings(self, request):
        if fault := self.refuse_embeddings(request.body["input"]):
            return fault
        rows = [{"index": n, "embedding": self.vector(text)} for n, text in enumerate(request.body["input"])]
        return Raw(json.dumps({"data": rows[::-1]}))  # the index, not the order, says which is which


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        """Keep the tests' output clean."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = self.server.think(Request(self.path, dict(self.headers), body))
        with suppress(ConnectionError):  # a client that gave up
            if isinstance(script, Fault):
                wait = {} if script.retry_after is None else {"Retry-After": str(script.retry_after)}
                self._send(Raw(json.dumps({"error": {"message": script.message}})), script.status, wait)
            elif isinstance(script, Raw):
                self._send(script)
            elif not isinstance(script, HangUp):
                self._send((_streamed if body.get("stream") else _whole)(*_answer(script)))

    def _send(self, raw, status=200, headers=None):
        content = raw.body.encode()
        self.send_response(status)
        for name, value in {"Content-Type": raw.content_type, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in _pieces(content, 1) if raw.drip else [content]:
            self.wfile.write(piece)
            self.server.closing.wait(raw.drip)


def _answer(script):
    """The text and the tool calls that a script stands for."""
    calls = [script] if isinstance(script, Call) else script
    if isinstance(calls, list) and calls and isinstance(calls[0], Call):
        functions = [{"name": call.name, "arguments": json.dumps(call.arguments)} for call in calls]
        return "", [{"id": f"call_{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return script if isinstance(script, str) else json.dumps(script, ensure_ascii=False), []


def _whole(text, calls):
    message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    return Raw(json.dumps({"choices": [choice]}))


def _streamed(text, calls):
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text, 4))]
    for index, call in enumerate(calls):
        function = call["function"]
        parts = [call | {"function": function | {"arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(function["arguments"], 4)]
        deltas += [{"tool_calls": [part | {"index": index}]} for part in parts]
    choices = [{"delta": delta} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": "tool_calls" if calls else "stop"})
    events = [json.dumps({"choices": [choice]}, ensure_ascii=False) for choice in choices]
    return Raw("".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), "text/event-stream")


def _pieces(whole, size):
    return [whole[start : start + size] for start in range(0, len(whole), size)]


@pytest.fixture
def llm(home, monkeypatch):
    """A running server that memora is set to use. It comes after `home`, which clears the variables."""
    with LlmServer() as server:
        monkeypatch.setenv("MEMORA_LLM__BASE_URL", server.url)
        monkeypatch.setenv("MEMORA_LLM__MODEL", "scripted")
        yield server
