"""Writing an ONNX graph from the safetensors of a ModernBERT, BERT or (XLM-)RoBERTa, without PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401  # teaches NumPy, and so safetensors, to read bfloat16
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

Array = NDArray[Any]

GRAPH_FILE = "model.onnx"
_WEIGHTS_FILE = "model.weights"
_FUSED = "com.microsoft"
"""The domain of ONNX Runtime's fused operators."""

_MAPPABLE = 65_536  # a tensor at such an offset is mapped from its file, not copied
_MASKED = -1e9  # finite, so that a padding token whose whole window is padding yields no NaN
_WRAPPERS = ("", "model.", "bert.", "roberta.")


class _Graph:
    """A graph under construction. Values are known by name, and weights go straight to their file."""

    def __init__(self, weights: BinaryIO) -> None:
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def ints(self, values: int | list[int]) -> str:
        return self._constant(np.array(values, np.int64))

    def floats(self, values: Array | float) -> str:
        return self._constant(np.asarray(values, np.float32))

    def lookup(self, table: Array, ids: str) -> str:
        """Return rows of a table that is kept in 16 bits. Only the rows in use are ever read from disk."""
        halved = table if table.itemsize == 2 else table.astype(np.float16)
        return self.op("Cast", self.op("Gather", self._constant(halved), ids), to=TensorProto.FLOAT)

    def linear(self, x: str, weight: Array, bias: Array | None = None) -> str:
        product = self.op("MatMul", x, self.floats(weight.T))
        return product if bias is None else self.op("Add", product, self.floats(bias))

    def norm(self, x: str, scale: Array, bias: Array | None, epsilon: float) -> str:
        shift = np.zeros(len(scale)) if bias is None else bias
        return self.op("LayerNormalization", x, self.floats(scale), self.floats(shift), epsilon=epsilon)

    def first_token(self, x: str, axis: int = 1) -> str:
        return self.op("Slice", x, self.ints([0]), self.ints([1]), self.ints([axis]))

    def attention(self, query: str, key: str, value: str, bias: str, heads: int) -> str:
        return self.op("MultiHeadAttention", query, key, value, "", "", bias, num_heads=heads, domain=_FUSED)

    def save(self, folder: Path, inputs: list[str], output: str) -> None:
        graph = helper.make_graph(
            self._nodes,
            "memora",
            [helper.make_tensor_value_info(name, TensorProto.INT64, ["texts", "tokens"]) for name in inputs],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_FUSED, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        (folder / GRAPH_FILE).write_bytes(model.SerializeToString())

    def _constant(self, values: Array) -> str:
        name = f"constant_{len(self._constants)}"
        large = values.nbytes >= _MAPPABLE
        self._constants.append(
            self._external(name, values) if large else numpy_helper.from_array(values, name)
        )
        return name

    def _external(self, name: str, values: Array) -> TensorProto:
        self._weights.write(bytes(-self._weights.tell() % _MAPPABLE))
        place = {"location": _WEIGHTS_FILE, "offset": self._weights.tell(), "length": values.nbytes}
        self._weights.write(np.ascontiguousarray(values).view(np.uint8).data)
        return TensorProto(
            name=name,
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items()],
        )


class _Encoder:
    """What the architectures share. Inputs are padded on the right."""

    inputs = ("input_ids", "attention_mask")

    def __init__(self, graph: _Graph, tensors: Any, config: Mapping[str, Any], max_tokens: int) -> None:
        self.graph = graph
        self.config = config
        self.max_tokens = max_tokens
        self.heads: int = config["num_attention_heads"]
        self.layers: int = config["num_hidden_layers"]
        self._tensors = tensors
        self._names = set(tensors.keys())
        length = graph.op("Gather", graph.op("Shape", "input_ids"), graph.ints(1))
        self.positions = graph.op("Range", graph.ints(0), length, graph.ints(1))

    def encode(self, first_only: bool) -> str:
        """Return the last hidden states. With `first_only`, the last layer computes only the first token."""
        raise NotImplementedError

    def score(self, first: str) -> str:
        """Return a cross-encoder's logits, from the first token's state."""
        raise NotImplementedError

    def find(self, name: str) -> Array | None:
        stored = next((wrapper + name for wrapper in _WRAPPERS if wrapper + name in self._names), None)
        return None if stored is None else np.asarray(self._tensors.get_tensor(stored))

    def weight(self, layer: str) -> Array:
        if (found := self.find(f"{layer}.weight")) is None:
            raise ValueError(f"its weights lack {layer}")
        return found

    def linear(self, x: str, layer: str) -> str:
        return self.graph.linear(x, self.weight(layer), self.find(f"{layer}.bias"))

    def linears(self, x: str, layer: str, count: int) -> list[str]:
        """Return the projections that one stored matrix holds side by side."""
        bias = self.find(f"{layer}.bias")
        biases = [None] * count if bias is None else np.split(bias, count)
        weights = np.split(self.weight(layer), count)
        return [self.graph.linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)]

    def norm(self, x: str, layer: str) -> str:
        epsilon = self.config.get("norm_eps") or self.config.get("layer_norm_eps", 1e-12)
        return self.graph.norm(x, self.weight(layer), self.find(f"{layer}.bias"), epsilon)

    def activate(self, x: str, kind: str) -> str:
        if kind == "gelu":
            return self.graph.op("Gelu", x, domain=_FUSED)
        if kind in ("silu", "swish"):
            return self.graph.op("QuickGelu", x, alpha=1.0, domain=_FUSED)
        raise ValueError(f"its activation {kind} is not supported")

    def attention_bias(self, reach: int) -> str:
        """Return what keeps a token from attending to padding, and to tokens further off than `reach`."""
        op, ints, floats = self.graph.op, self.graph.ints, self.graph.floats
        distance = op("Abs", op("Sub", op("Unsqueeze", self.positions, ints([1])), self.positions))
        real = op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.BOOL), ints([1, 2]))
        seen = op("And", real, op("LessOrEqual", distance, ints(reach)))
        return op("Where", seen, floats(0), floats(_MASKED))


class _ModernBert(_Encoder):
    def encode(self, first_only: bool) -> str:
        graph, config = self.graph, self.config
        every = config.get("global_attn_every_n_layers", 3)
        kinds = config.get("layer_types") or [
            "sliding_attention" if n % every else "full_attention" for n in range(self.layers)
        ]
        reach = {"full_attention": self.max_tokens, "sliding_attention": config["local_attention"] // 2}
        biases = {kind: self.attention_bias(reach[kind]) for kind in sorted(set(kinds))}
        angles = {kind: self._angles(kind) for kind in biases}
        x = self.norm(graph.lookup(self.weight("embeddings.tok_embeddings"), "input_ids"), "embeddings.norm")
        for n, kind in enumerate(kinds):
            layer, bias = f"layers.{n}", biases[kind]
            normed = self.norm(x, f"{layer}.attn_norm") if n else x
            query, key, value = self.linears(normed, f"{layer}.attn.Wqkv", 3)
            query, key = self._rotate(query, angles[kind]), self._rotate(key, angles[kind])
            if first_only and n == self.layers - 1:
                x, query, bias = graph.first_token(x), graph.first_token(query), graph.first_token(bias, 2)
            attended = graph.attention(query, key, value, bias, self.heads)
            x = graph.op("Add", x, self.linear(attended, f"{layer}.attn.Wo"))
            inner, gate = self.linears(self.norm(x, f"{layer}.mlp_norm"), f"{layer}.mlp.Wi", 2)
            gated = graph.op("Mul", self.activate(inner, config["hidden_activation"]), gate)
            x = graph.op("Add", x, self.linear(gated, f"{layer}.mlp.Wo"))
        return self.norm(x, "final_norm")

    def score(self, first: str) -> str:
        raise ValueError("a ModernBERT reranker must come as ONNX")

    def _angles(self, kind: str) -> tuple[str, str]:
        """Return the cosines and sines of rotary position embedding."""
        config = self.config
        if "rope_parameters" in config:
            theta = config["rope_parameters"][kind]["rope_theta"]
        else:
            local = config.get("local_rope_theta") if kind == "sliding_attention" else None
            theta = local or config["global_rope_theta"]
        width = config["hidden_size"] // self.heads
        angles = np.outer(np.arange(self.max_tokens), float(theta) ** (-np.arange(0, width, 2) / width))
        return self.graph.floats(np.cos(angles)), self.graph.floats(np.sin(angles))

    def _rotate(self, x: str, angles: tuple[str, str]) -> str:
        return self.graph.op("RotaryEmbedding", x, self.graph.ints([0]), *angles, domain=_FUSED)


class _Bert(_Encoder):
    inputs = (*_Encoder.inputs, "token_type_ids")  # type: ignore[assignment]

    def encode(self, first_only: bool) -> str:
        graph = self.graph
        x, bias = self._embeddings(), self.attention_bias(self.max_tokens)
        for n in range(self.layers):
            layer = f"encoder.layer.{n}"
            key, value = (self.linear(x, f"{layer}.attention.self.{part}") for part in ("key", "value"))
            if first_only and n == self.layers - 1:
                x, bias = graph.first_token(x), graph.first_token(bias, 2)
            query = self.linear(x, f"{layer}.attention.self.query")
            x = self._join(
                x, graph.attention(query, key, value, bias, self.heads), f"{layer}.attention.output"
            )
            inner = self.activate(self.linear(x, f"{layer}.intermediate.dense"), self.config["hidden_act"])
            x = self._join(x, inner, f"{layer}.output")
        return x

    def score(self, first: str) -> str:
        bert = self.config["model_type"] == "bert"
        dense, out = ("pooler.dense", "classifier") if bert else ("classifier.dense", "classifier.out_proj")
        return self.linear(self.graph.op("Tanh", self.linear(first, dense)), out)

    def _embeddings(self) -> str:
        graph, config = self.graph, self.config
        if config.get("position_embedding_type", "absolute") != "absolute":
            raise ValueError("its position embedding is not supported")
        start = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        places = graph.floats(self.weight("embeddings.position_embeddings")[start:])
        types = graph.floats(self.weight("embeddings.token_type_embeddings"))
        x = graph.lookup(self.weight("embeddings.word_embeddings"), "input_ids")
        x = graph.op("Add", x, graph.op("Gather", places, self.positions))
        x = graph.op("Add", x, graph.op("Gather", types, "token_type_ids"))
        return self.norm(x, "embeddings.LayerNorm")

    def _join(self, residual: str, x: str, block: str) -> str:
        return self.norm(
            self.graph.op("Add", self.linear(x, f"{block}.dense"), residual), f"{block}.LayerNorm"
        )


_ARCHITECTURES = {"modernbert": _ModernBert, "bert": _Bert, "roberta": _Bert, "xlm-roberta": _Bert}


def can_build(config: Mapping[str, Any]) -> bool:
    """Tell whether the architecture is known. A model with its own code may differ from what it names."""
    return config.get("model_type") in _ARCHITECTURES and "auto_map" not in config


def build(weights: Path, config: Mapping[str, Any], folder: Path, *, pooling: str, max_tokens: int) -> None:
    """Write the graph into `folder`. It gives hidden states, or logits where `pooling` is "score"."""
    with safe_open(weights, "np") as tensors, (folder / _WEIGHTS_FILE).open("wb") as file:
        graph = _Graph(file)
        encoder = _ARCHITECTURES[config["model_type"]](graph, tensors, config, max_tokens)
        states = encoder.encode(first_only=pooling in ("cls", "score"))
        graph.save(folder, list(encoder.inputs), encoder.score(states) if pooling == "score" else states)
