"""TensorRT engines, built from the exported graphs."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vadscore.engine.backends.cuda_runtime import CudaRuntime
from vadscore.engine.backends.runtime import Graph, RuntimeConfig
from vadscore.export import engines
from vadscore.export.engines import check_result, translate_errors
from vadscore.export.profiles import Profile, get_axis_sizes
from vadscore.models.cache import get_cache_directory, get_file_digest, get_or_create_directory
from vadscore.models.devices import explain_out_of_memory
from vadscore.models.fp8 import require_fp8
from vadscore.store.files import compute_key

_TORCH_DTYPES = {"FLOAT": torch.float32, "HALF": torch.float16, "BF16": torch.bfloat16}
_FAILURE_ADVICE = "Check that the driver suits this TensorRT, or choose --backend torch or onnx"

log = logging.getLogger(__name__)


class TensorRTRuntime(CudaRuntime):
    """Holds one engine a graph, loaded or built on the first pass, and again when an input exceeds its profile."""

    def __init__(self, runtime_config: RuntimeConfig, directory: Path) -> None:
        super().__init__(runtime_config)
        self._directory = directory
        self._target = require_tensorrt(runtime_config.precision, runtime_config.device)
        self.engine_files: list[Path] = []
        self._contexts: dict[str, tuple[Profile, Any, Any]] = {}
        # On the default stream TensorRT synchronises the device, and decoders use the streams of default priority.
        self._stream = torch.cuda.Stream(runtime_config.device, priority=-1)

    def run_pass(self, graph: Graph, batch: Tensor, shared: Mapping[str, Tensor]) -> Tensor:
        inputs = {graph.batched_input: batch, **shared}
        sizes = get_axis_sizes({name: tensor.shape for name, tensor in inputs.items()})
        profile, engine, context = self._get_context(graph.name, sizes)
        with translate_errors(f"run the {graph.name} graph of {self.runtime_config.checkpoint.name}", _FAILURE_ADVICE):
            parts = batch.split(profile.max_sizes["batch"])
            # Views of a split batch are copied, because TensorRT needs aligned inputs.
            aligned_parts = parts if len(parts) == 1 else map(torch.clone, parts)
            return torch.cat(
                [self._execute_engine(engine, context, {**inputs, graph.batched_input: part}) for part in aligned_parts]
            )

    def _execute_engine(self, engine: Any, context: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        for name, tensor in inputs.items():
            check_result(context.set_input_shape(name, tuple(tensor.shape)))
        (output_name,) = set(map(engine.get_tensor_name, range(engine.num_io_tensors))) - set(inputs)
        shape = tuple(context.get_tensor_shape(output_name))
        dtype = _TORCH_DTYPES[engine.get_tensor_dtype(output_name).name]
        output = torch.empty(shape, dtype=dtype, device=self.gpu.device)
        # From PyTorch's pool, so that both engines use the same working memory in turn.
        scratch = torch.empty(context.update_device_memory_size_for_shapes(), dtype=torch.uint8, device=output.device)
        context.set_device_memory(scratch.data_ptr(), len(scratch))
        for name, tensor in {**inputs, output_name: output}.items():
            check_result(context.set_tensor_address(name, tensor.data_ptr()))
        current_stream = torch.cuda.current_stream(self.gpu.device)
        self._stream.wait_stream(current_stream)
        try:
            check_result(context.execute_async_v3(self._stream.cuda_stream))
        finally:
            current_stream.wait_stream(self._stream)  # Before `output` is read or `scratch` is reused.
        return output

    def _get_context(self, graph: str, sizes: Mapping[str, int]) -> tuple[Profile, Any, Any]:
        previous_profile = self._contexts[graph][0] if graph in self._contexts else None
        profile = Profile.from_sizes(sizes, self.runtime_config.precision, previous_profile)
        if profile != previous_profile:
            if self._contexts.pop(graph, None):
                self._stream.synchronize()
            self.gpu.release_memory()  # TensorRT cannot use PyTorch's cached memory, such as the stock model's.
            with explain_out_of_memory(
                f"the {graph} engine of {self.runtime_config.checkpoint.name}", self.runtime_config.device
            ):
                path = self._find_or_build_engine(self._directory / f"{graph}.onnx", profile, sizes)
                self.engine_files.append(path)
                with translate_errors(f"load {path}", "Delete that file, and an engine for this GPU will be built"):
                    engine = engines.load_engine(path)
                    strategy = engines.import_tensorrt().ExecutionContextAllocationStrategy.USER_MANAGED
                    self._contexts[graph] = profile, engine, check_result(engine.create_execution_context(strategy))
        return self._contexts[graph]

    def _find_or_build_engine(self, graph: Path, profile: Profile, sizes: Mapping[str, int]) -> Path:
        name = engines.format_engine_name(graph, self._target, profile)
        if (self._directory / name).exists():
            return self._directory / name

        def build_into(directory: Path) -> None:
            log.info("Building a TensorRT engine of %s. This takes minutes, and happens once.", graph.name)
            size_step = self.runtime_config.checkpoint.family.size_step if "height" in sizes else None
            with translate_errors(f"build {graph}", _FAILURE_ADVICE):
                engines.build_engine(graph, directory / name, profile, sizes, size_step or 1)

        # An engine in the model's directory would change that directory's default backend.
        return (
            get_or_create_directory("engines", f"{_hash_graphs(self._directory)}-{compute_key(name)}", build_into)
            / name
        )


def require_tensorrt(precision: str, device: str) -> str:
    """Return the target name of this GPU's engines. An export calls this first, to fail before its slow steps."""
    target = engines.get_engine_target(device)
    if precision == "fp8":
        require_fp8(device)
    return target


def list_cached_engines(graphs_directory: Path) -> set[Path]:
    """Return the cache directories that hold an engine of these graphs."""
    return {
        path for path in get_cache_directory("engines").glob(f"{_hash_graphs(graphs_directory)}-*") if path.is_dir()
    }


def _hash_graphs(graphs_directory: Path) -> str:
    return compute_key(
        sorted(map(get_file_digest, [*graphs_directory.glob("*.onnx"), *graphs_directory.glob("*.onnx.data")]))
    )
