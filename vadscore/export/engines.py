"""Builds TensorRT engines from exported graphs, and loads them."""

import mmap
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from vadscore.errors import VadscoreError
from vadscore.export.profiles import Profile
from vadscore.store.files import atomic_write

_logged_errors: list[str] = []
"""A failed TensorRT call returns None or False, and reports the cause only to the logger."""


class TensorRTError(RuntimeError):
    """Carries TensorRT's message, which distinguishes out-of-memory errors from others."""


def import_tensorrt() -> Any:
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        raise VadscoreError(
            f"TensorRT cannot be imported ({error}). Install it with `pip install 'vadscore[nvidia]'`, "
            "or choose another --backend"
        ) from error
    if not hasattr(tensorrt, "IAttention"):
        raise VadscoreError(f"TensorRT {tensorrt.__version__} is too old; run `pip install 'tensorrt>=11'`")
    return tensorrt


def get_engine_target(device: str) -> str:
    """Return the key of an engine's compatibility: the GPU model, the TensorRT version and the operating system."""
    import torch

    name = f"{torch.cuda.get_device_name(device)}-tensorrt-{import_tensorrt().__version__}-{sys.platform}"
    return re.sub(r"[^a-z0-9]+", "-", name.lower())


def format_engine_name(graph: Path, target: str, profile: Profile) -> str:
    return f"{graph.name}.{target}.{profile}.engine"


def list_engine_targets(directory: Path) -> list[str]:
    """Return the targets for which the engines in `directory` were built."""
    return sorted({path.name.split(".")[2] for path in directory.glob("*.onnx.*.*.engine")})


def build_engine(
    graph_path: Path, engine_path: Path, profile: Profile, typical_sizes: Mapping[str, int], size_step: int
) -> None:
    """Build an engine for the current GPU, tuned to `typical_sizes`. Every tensor keeps its type in the graph."""
    trt = import_tensorrt()
    builder = check_result(trt.Builder(_get_logger(trt)))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _get_logger(trt))  # The parser owns the weights until the build ends.
    if not parser.parse_from_file(str(graph_path)):
        _logged_errors[:] = [str(parser.get_error(index)) for index in range(parser.num_errors)] or _logged_errors
        check_result(False)
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type == trt.LayerType.ATTENTION_INPUT:
            layer.__class__ = trt.IAttentionInputLayer  # TensorRT's documented way to downcast a layer.
            layer.attention.decomposable = True  # Otherwise the build fails where no fused kernel exists.
    optimization_profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        optimization_profile.set_shape(
            tensor.name, *profile.get_shape_range(tensor.name, list(tensor.shape), typical_sizes, size_step)
        )
    config = builder.create_builder_config()
    config.add_optimization_profile(optimization_profile)
    config.clear_flag(trt.BuilderFlag.TF32)  # TF32 would round the float32 head's inputs to 10 bits.
    # A forward pass then allocates for its actual shapes, and not for the profile's maximum.
    config.set_preview_feature(trt.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True)
    plan = check_result(builder.build_serialized_network(network, config))
    with atomic_write(engine_path) as file:
        file.write(plan)


def load_engine(engine_path: Path) -> Any:
    """Deserialise an engine onto the current GPU."""
    if not engine_path.stat().st_size:
        raise TensorRTError("the file is empty")
    with engine_path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as plan:
        return check_result(_get_runtime(import_tensorrt()).deserialize_cuda_engine(plan))


def check_result(result: Any) -> Any:
    """Return the `result` of a TensorRT call, or raise TensorRTError with the logged errors if the call failed."""
    errors = "; ".join(_logged_errors[:3])
    _logged_errors[:] = []
    if result is None or result is False:
        raise TensorRTError(re.sub("OutOfMemory|[Ii]nsufficient memory", "out of memory", errors) or "no reason given")
    return result


@contextmanager
def translate_errors(action: str, advice: str) -> Iterator[None]:
    """Raise VadscoreError with `advice` for any failure but out-of-memory, from which the caller may recover."""
    try:
        yield
    except (TensorRTError, TypeError) as error:  # Without a usable driver, TensorRT's constructors raise TypeError.
        if "out of memory" in str(error):
            raise
        cause = "; ".join([*_logged_errors[:3], str(error)])
        _logged_errors[:] = []
        raise VadscoreError(f"TensorRT cannot {action}: {cause}. {advice}") from error


@cache
def _get_runtime(trt: Any) -> Any:
    """Cached, because the runtime must outlive its engines."""
    runtime = trt.Runtime(_get_logger(trt))
    runtime.engine_host_code_allowed = False  # An engine can embed a library, and may be untrusted.
    return runtime


@cache
def _get_logger(trt: Any) -> Any:
    """Cached, because TensorRT accepts one logger per process."""

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                _logged_errors.append(message.strip())

    return Logger()
