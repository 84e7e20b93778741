"""Runs SigLIP's int8 graphs with their transformer layers on the kernels in `kernels/_encoder.pyx`.

The weights are read from the graph, and the integer sums equal ONNX Runtime's, so exports and runs are the same for
both implementations. ONNX Runtime runs the nodes before and after the layers.
"""

import base64
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.models.cache import get_or_compute

_PLAN_VERSION = 1
"""Part of the cache key. Increment it when the output of `avx2_plan.build_plan` changes."""


@cache
def is_avx2_preferred() -> bool:
    """Return whether the kernels run on this CPU, and it has no VNNI or AVX-512, for which ONNX Runtime has its own."""
    from vadscore.kernels import _core

    if not _core.HAS_AVX2 or not find_spec("vadscore.kernels._encoder"):
        return False
    from vadscore.kernels._encoder import read_cpuid

    has_fma = read_cpuid(1, 0)["ecx"] & 1 << 12
    has_avx512bw = read_cpuid(7, 0)["ebx"] & 1 << 30
    has_avx_vnni = read_cpuid(7, 1)["eax"] & 1 << 4
    return bool(has_fma and not has_avx512bw and not has_avx_vnni)


class Avx2Session:
    """`encoders` maps the name of each hidden state that `epilogue` reads to the layers since the previous one."""

    def __init__(self, prologue: Any, encoders: Mapping[str, Any], epilogue: Any) -> None:
        self._prologue = prologue
        self._encoders = encoders
        self._epilogue = epilogue

    def run(self, output_names: Sequence[str] | None, inputs: Mapping[str, NDArray[Any]]) -> Any:
        """Run the graph, like `onnxruntime.InferenceSession.run`."""
        (hidden,) = self._prologue.run(None, inputs)  # [batch, tokens, width]
        hidden_states = {}
        for name, encoder in self._encoders.items():
            hidden = hidden_states[name] = hidden.copy()
            for tokens in hidden:
                encoder.run(tokens)
        return self._epilogue.run(output_names, hidden_states)


def create_avx2_session(path: Path, load_subgraph: Callable[[bytes], Any]) -> Avx2Session | None:
    """Load the graph at `path`, or return None if it has no int8 layers that the kernels support.

    `load_subgraph` creates an ONNX Runtime session from a serialised model.
    """
    serialised_model = path.read_bytes()
    if b"MatMulIntegerToFloat" not in serialised_model:
        return None

    def compute_plan() -> dict[str, Any]:
        from vadscore.export.avx2_plan import build_plan  # Importing onnx takes 0.7 s, so the plan is cached.

        return build_plan(serialised_model)

    plan = get_or_compute("plans", (hashlib.sha256(serialised_model).hexdigest(), _PLAN_VERSION), compute_plan)
    if not plan:
        return None
    prologue, epilogue = (load_subgraph(base64.b64decode(plan[part])) for part in ("prologue", "epilogue"))
    encoders = {name: _load_encoder(layers, path.parent) for name, layers in plan["encoders"]}
    return Avx2Session(prologue, encoders, epilogue)


def _load_encoder(layers: Sequence[Mapping[str, Any]], directory: Path) -> Any:
    from vadscore.kernels._encoder import Encoder, Layer, LayerNorm, Linear

    def read_arguments(module: Mapping[str, Any], scalar_key: str) -> list[Any]:
        return [*(_read_tensor(tensor, directory) for tensor in module["tensors"]), module[scalar_key]]

    def load_layer(layer: Mapping[str, Any]) -> Layer:
        norms = [LayerNorm(*read_arguments(norm, "epsilon")) for norm in layer["norms"]]
        linears = [Linear(*read_arguments(linear, "zero_point")) for linear in layer["linears"]]
        return Layer(norms, linears, layer["head_count"], layer["min_gelu_scale"])

    return Encoder(map(load_layer, layers))


def _read_tensor(tensor: Mapping[str, Any], directory: Path) -> NDArray[Any]:
    if "values" in tensor:
        return np.array(tensor["values"], tensor["dtype"])
    count = math.prod(tensor["shape"])
    values = np.fromfile(directory / tensor["location"], tensor["dtype"], count, offset=int(tensor["offset"]))
    return values.reshape(tensor["shape"])
