"""Writes an ONNX graph node by node. Weights are streamed to its data file, so none stays in memory."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 23
INLINE_BYTES = 256
_ALIGNMENT = 64
DTYPES: dict[str, Any] = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def align_offset(file: BinaryIO) -> int:
    """Seek to the next aligned offset in `file`, and return it."""
    return file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)


class GraphWriter:
    """A string operand names a value. Any other operand becomes a constant, in `dtype` if it is floating-point."""

    def __init__(self, data_file: BinaryIO, dtype: Any) -> None:
        self.dtype = dtype
        self._data_file = data_file
        self.graph = helper.make_graph([], "graph", [], [])

    def add_input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, _get_tensor_type(dtype), shape))
        return name

    def add_outputs(self, values: Mapping[str, str]) -> None:
        """Add float32 graph outputs. `values` maps each output's name to the value that it casts."""
        for name, value in values.items():
            self.graph.node.append(helper.make_node("Cast", [value], [name], to=onnx.TensorProto.FLOAT))
            self.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self.add_constant(operand) for operand in inputs]
        output = f"{op_type}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op_type, names, [output], **attributes))
        return output

    def add_cast(self, value: str, dtype: Any) -> str:
        return self.add_node("Cast", value, to=_get_tensor_type(dtype))

    def add_constant(self, value: Any, dtype: Any = None) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self.graph.initializer)}"
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype), order="C", copy=False)
        if array.nbytes <= INLINE_BYTES:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        tensor = self.graph.initializer.add(name=name, dims=array.shape, data_type=_get_tensor_type(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        external_data = {
            "location": Path(self._data_file.name).name,
            "offset": align_offset(self._data_file),
            "length": array.nbytes,
        }
        for key, entry in external_data.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._data_file.write(array.reshape(-1).view(np.uint8).data)
        return name


@contextmanager
def open_graph_writer(path: Path, dtype: str = "float32") -> Iterator[GraphWriter]:
    with path.with_name(f"{path.name}.data").open("wb") as data_file:
        writer = GraphWriter(data_file, DTYPES[dtype])
        yield writer
    domains = {"": OPSET} | {node.domain: 1 for node in writer.graph.node if node.domain}
    imports = [helper.make_opsetid(*opset) for opset in domains.items()]
    version = helper.find_min_ir_version_for(imports[:1])
    path.write_bytes(helper.make_model(writer.graph, opset_imports=imports, ir_version=version).SerializeToString())


def _get_tensor_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
