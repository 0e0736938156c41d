"""Writing an ONNX graph from safetensors weights, without PyTorch."""

from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401  # teaches NumPy, and so safetensors, to read bfloat16
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "model.weights"
FUSED = "com.microsoft"
"""The domain of ONNX Runtime's fused operators."""

_MAPPABLE = 65_536  # a tensor at such an offset is mapped from its file, not copied


class OnnxGraph:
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
        """Rows of a table that is kept in 16 bits. Only the rows in use are ever read from disk."""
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
        return self.op("MultiHeadAttention", query, key, value, "", "", bias, num_heads=heads, domain=FUSED)

    def save(self, folder: Path, inputs: list[str], output: str) -> None:
        graph = helper.make_graph(
            self._nodes,
            "memora",
            [helper.make_tensor_value_info(name, TensorProto.INT64, ["texts", "tokens"]) for name in inputs],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid(FUSED, 1)]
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
        place = {"location": WEIGHTS_FILE, "offset": self._weights.tell(), "length": values.nbytes}
        self._weights.write(np.ascontiguousarray(values).view(np.uint8).data)
        return TensorProto(
            name=name,
            dims=values.shape,
            data_type=helper.np_dtype_to_tensor_dtype(values.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items()],
        )
