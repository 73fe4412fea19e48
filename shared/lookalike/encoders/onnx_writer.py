"""Writes an ONNX graph node by node, streaming its weights to an external data file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from lookalike.encoders.base import Array

_MAX_INLINE_BYTES = 16_384
_DATA_ALIGNMENT_BYTES = 4096


class OnnxWriter:
    """Accumulates a graph for `graph_path`. Large constants go directly to a `.data` file beside it."""

    def __init__(self, graph_path: Path) -> None:
        self._graph_path = graph_path
        self._data_path = graph_path.with_suffix(".data")
        self._inputs: list[ValueInfoProto] = []
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """Declare a graph input, and return `name`. A string in `shape` names a variable dimension."""
        self._inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        return name

    def add_node(self, operator: str, *inputs: str | Array | np.generic, **attributes: Any) -> str:
        """Append a node, and return the name of its output. Each of `inputs` is a tensor name or a constant."""
        names = [value if isinstance(value, str) else self.add_constant(np.asarray(value)) for value in inputs]
        output = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_cast(self, tensor: str, dtype: DTypeLike) -> str:
        """Convert `tensor` to `dtype`."""
        return self.add_node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_constant(self, value: Array) -> str:
        """Store `value`, with float64 narrowed to float32, and return its name."""
        name = f"c{len(self._constants)}"
        tensor = numpy_helper.from_array(value.astype(np.float32) if value.dtype == np.float64 else value, name)
        self._constants.append(self._write_external_data(tensor) if value.nbytes > _MAX_INLINE_BYTES else tensor)
        return name

    def save_graph(self, outputs: Sequence[str]) -> None:
        """Write the graph file, with the float32 tensors named in `outputs` as its outputs."""
        output_infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        model = helper.make_model(
            helper.make_graph(self._nodes, "encoder", self._inputs, output_infos, self._constants),
            opset_imports=[helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)],
            ir_version=11,
        )
        self._graph_path.write_bytes(model.SerializeToString())

    def _write_external_data(self, tensor: TensorProto) -> TensorProto:
        """Append the values of `tensor` to the data file, and return a tensor that refers to them."""
        with self._data_path.open("ab") as file:
            file.write(bytes(-file.tell() % _DATA_ALIGNMENT_BYTES))
            entries = {"location": self._data_path.name, "offset": file.tell(), "length": file.write(tensor.raw_data)}
        # Clearing a field does not release a protobuf message's memory, so the reference is a new message.
        reference = TensorProto(
            name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, data_location=TensorProto.EXTERNAL
        )
        for key, value in entries.items():
            reference.external_data.add(key=key, value=str(value))
        return reference
