"""Tiny models with random weights, and a model hub on loopback that serves them."""

import hashlib
import json
import string
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WIDTH = 16
_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *":.?"]
_TOKENS += [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
COMMIT = "0123456789abcdef0123456789abcdef01234567"


def _common_files():
    tokenizer = Tokenizer(models.WordPiece({token: n for n, token in enumerate(_TOKENS)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    config = {"model_type": "bert", "hidden_act": "gelu", "max_position_embeddings": 64, "pad_token_id": 0}
    tables = {
        "config.json": config | {"num_attention_heads": 2, "num_hidden_layers": 1},
        "tokenizer_config.json": {"model_max_length": 64, "pad_token": "[PAD]"},
        "special_tokens_map.json": {"pad_token": "[PAD]"},
    }
    files = {name: json.dumps(table).encode() for name, table in tables.items()}
    return files | {"tokenizer.json": tokenizer.to_str().encode()}


def bert_files(seed=0, *, scores=False):
    """A BERT of one layer as safetensors: an embedder, or with `scores` a cross-encoder."""
    rows = {"word": len(_TOKENS), "position": 64, "token_type": 2}
    shapes = {f"embeddings.{kind}_embeddings": (count, WIDTH) for kind, count in rows.items()}
    layer = "encoder.layer.0"
    squares = [f"attention.self.{part}" for part in ("query", "key", "value")]
    squares += [f"{block}.dense" for block in ("attention.output", "intermediate", "output")]
    shapes |= {f"{layer}.{name}": (WIDTH, WIDTH) for name in squares}
    blocks = "embeddings", f"{layer}.attention.output", f"{layer}.output"
    shapes |= {f"{block}.LayerNorm": (WIDTH,) for block in blocks}
    shapes |= {"pooler.dense": (WIDTH, WIDTH), "classifier": (1, WIDTH)} if scores else {}
    random = np.random.default_rng(seed)
    weights = {f"{name}.weight": random.normal(0, 0.4, shape).astype("f4") for name, shape in shapes.items()}
    return _common_files() | {"model.safetensors": safetensors.numpy.save(weights)}


def onnx_files(graph_name="onnx/model.onnx"):
    """An ONNX embedder that only looks its tokens up."""
    table = np.random.default_rng(0).normal(size=(len(_TOKENS), WIDTH)).astype("f4")
    inputs = "input_ids", "attention_mask", "token_type_ids"
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["states"])],
        "lookup",
        [helper.make_tensor_value_info(name, TensorProto.INT64, ["texts", "tokens"]) for name in inputs],
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(table, "table")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return _common_files() | {graph_name: model.SerializeToString()}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class Hub(ThreadingHTTPServer):
    """Like some mirrors, it holds only each model's main branch."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = {}
        """The files of each repository."""
        self.requests = []
        self.weights_asked_for = threading.Event()
        self.flowing = threading.Event()
        """Clear it, and a download of weights stops halfway until it is set."""
        self.flowing.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def downloads(self, file):
        return sum(method == "GET" and path.endswith(f"/{file}") for method, path in self.requests)

    def content(self, path):
        for name, files in self.models.items():
            if path == f"/api/models/{name}":
                siblings = [{"rfilename": file} for file in files]
                return json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode()
            if (file := path.removeprefix(f"/{name}/resolve/{COMMIT}/")) in files:
                return files[file]
        return None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        """Keep the tests' output clean."""

    def do_HEAD(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((self.command, path))
        content = self.server.content(path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.send_header("ETag", f'"{hashlib.sha256(content or b"").hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content or b""

    def do_GET(self):
        content = self.do_HEAD()
        half = len(content) // 2
        with suppress(ConnectionError):  # a client that was killed
            self.wfile.write(content[:half])
            if self.path.endswith(".safetensors"):
                self.server.weights_asked_for.set()
                self.server.flowing.wait(60)
            self.wfile.write(content[half:])
