"""Loading a generative model on the configured backend. Each backend imports only its own libraries."""

from vadscore.engine.backends.exported import load_exported_runtime
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.generative.backend import LANGUAGE, VISION, Backend, GraphBackend
from vadscore.engine.generative.calibration import build_calibration_inputs
from vadscore.export.directory import get_graph_directory


def load_backend(runtime_config: RuntimeConfig) -> Backend:
    checkpoint = runtime_config.checkpoint
    if runtime_config.backend == "transformers":
        from vadscore.engine.generative.stock import StockBackend

        return StockBackend(runtime_config)
    if runtime_config.backend == "torch":
        return _load_torch_backend(runtime_config)
    directory = get_graph_directory(checkpoint, runtime_config.precision, lambda: build_calibration_inputs(checkpoint))
    return GraphBackend(runtime_config, load_exported_runtime(runtime_config, directory, [VISION, LANGUAGE]))


def _load_torch_backend(runtime_config: RuntimeConfig) -> Backend:
    if runtime_config.device != "cpu":
        from vadscore.engine.generative.torch_gpu import GpuBackend

        return GpuBackend(runtime_config)
    from vadscore.engine.backends.torch_cpu import TorchRuntime
    from vadscore.models.graphs import load_graphs

    vision, decoder = load_graphs(runtime_config.checkpoint, runtime_config.precision, "cpu")
    return GraphBackend(runtime_config, TorchRuntime({VISION: vision, LANGUAGE: decoder}))
