"""Endpoints with limits of their own, and proxies in front of them."""

import json
import select
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from helpers.llm_server import Fault, Raw

from memora_cli.models import endpoint

NOTES = [{"content": f"Service {number} listens on port {8000 + number}."} for number in range(40)]


@pytest.fixture
def embeddings(llm, monkeypatch):
    for name, value in {"PROVIDER": "openai", "BASE_URL": llm.url, "MODEL": "scripted"}.items():
        monkeypatch.setenv(f"MEMORA_EMBEDDING__{name}", value)
    return llm


def sizes(server):
    return [len(request.body["input"]) for request in server.embedding_requests]


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_refused_batch_is_halved_until_it_is_taken(cli, embeddings, status):
    refusal = Fault(status, "batch size is invalid, it should not be larger than 10")
    embeddings.refuse_embeddings = lambda texts: refusal if len(texts) > 10 else None
    cli("import", "-", "--format", "jsonl", stdin="\n".join(map(json.dumps, NOTES)))
    assert cli.json("status")["pending_vectors"] == 0
    assert sum(size > 10 for size in sizes(embeddings)) == 2


def test_the_batch_size_can_be_set(cli, embeddings):
    cli("add", "We use pnpm.", "--set", "embedding.batch_size=5")
    assert max(sizes(embeddings)) == 5


def test_a_text_that_is_too_long_for_the_model_is_cut(embeddings, memora):
    overflow = Fault(400, "Range of input length should be [1, 512]")
    embeddings.refuse_embeddings = lambda texts: overflow if max(map(len, texts)) > 512 else None
    assert len(memora.workspace.models.embed(["short", "long " * 400])) == 2
    assert len(embeddings.embedding_requests[-1].body["input"][0]) == 500


def test_status_reports_an_endpoint_that_gave_no_vectors(cli, embeddings):
    embeddings.refuse_embeddings = lambda texts: Fault(400, "no such model")
    assert "no such model" in cli("add", "We use pnpm.").err
    assert cli.json("status", code=None)["problems"]


def chunk(delta):
    event = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]})
    return Raw(f"data: {event}\n\n", "text/event-stream")


@pytest.mark.usefixtures("no_embedder")
def test_reasoning_goes_back_in_later_turns_to_the_model_that_gave_it(cli, llm):
    call = {"id": "a", "function": {"name": "recall_long_term_memory", "arguments": '{"query": "ci"}'}}
    llm.reply(
        chunk({"reasoning_content": "Look it up.", "tool_calls": [call]}),
        chunk({"reasoning_content": "Nothing there.", "content": "No idea."}),
    )
    for model in ("deepseek-flash", "deepseek-flash", "another"):
        cli("ask", "Which CI?", "--conversation", "c", "--set", f"llm.model={model}")
    same, other = (
        [one.get("reasoning_content") for one in request.messages if one["role"] == "assistant"]
        for request in llm.requests[2:]
    )
    assert (same, other) == (["Look it up.", "Nothing there."], [None] * 3)


@pytest.mark.usefixtures("no_embedder")
def test_a_model_that_wants_a_reasoning_effort_leads_to_the_setting(cli, llm):
    llm.reply(Fault(400, "Function tools with reasoning_effort are not supported for this model."))
    assert "llm.extra_body" in cli("ask", "Hello", code=3).err


class Socks(BaseRequestHandler):
    """SOCKS 5 without a password, to a port on loopback."""

    def handle(self):
        self.request.recv(64)
        self.request.sendall(b"\x05\x00")
        port = int.from_bytes(self.request.recv(512)[-2:])
        self.server.ports.add(port)
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
            other = {self.request: server, server: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture(params=["socks5", "socks5h"])
def socks(request, monkeypatch):
    with ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads, proxy.ports = True, set()
        threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        monkeypatch.setenv("ALL_PROXY", f"{request.param}://127.0.0.1:{proxy.server_address[1]}")
        yield proxy
        proxy.shutdown()


@pytest.mark.usefixtures("no_embedder")
def test_an_endpoint_is_reached_through_a_socks_proxy(cli, llm, socks, monkeypatch):
    monkeypatch.setattr(endpoint, "_LOOPBACK", "none")
    assert cli("ask", "Hello").out == "OK\n"
    assert socks.ports == {llm.server_port}


def test_a_model_is_downloaded_through_a_socks_proxy(cli, hub, socks):
    from huggingface_hub import close_session

    close_session()  # its client reads the proxy variables once
    try:
        cli("model", "pull")
    finally:
        close_session()
    assert socks.ports == {hub.server_port}
