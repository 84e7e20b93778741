"""Selecting the runtime for exported graphs. Imports are lazy, because importing torch takes seconds."""

from collections.abc import Sequence
from pathlib import Path

from vadscore.engine.backends.runtime import Graph, Runtime, RuntimeConfig


def load_exported_runtime(
    runtime_config: RuntimeConfig, directory: Path, graphs: Sequence[Graph], item_threads: bool = False
) -> Runtime:
    """Load the `graphs` in `directory` on ONNX Runtime or TensorRT. `item_threads` is passed to `OnnxRuntime`."""
    if runtime_config.backend == "tensorrt":
        from vadscore.engine.backends.tensorrt import TensorRTRuntime

        return TensorRTRuntime(runtime_config, directory)
    if runtime_config.device != "cpu":
        from vadscore.engine.backends.onnx_cuda import OnnxCudaRuntime

        return OnnxCudaRuntime(runtime_config, directory, graphs)
    from vadscore.engine.backends.onnx import OnnxRuntime

    return OnnxRuntime(directory, graphs, item_threads)
