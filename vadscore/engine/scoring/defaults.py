"""The defaults of device, model, backend and precision, and which combinations are valid."""

import logging
from functools import cache

from vadscore.engine.backends import gpu_detection
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import NotFoundError, UsageError, VadscoreError, require_extra
from vadscore.export.engines import get_engine_target, list_engine_targets
from vadscore.models.checkpoint import (
    LARGE_DUAL_ENCODER,
    LARGE_MODEL,
    SMALL_DUAL_ENCODER,
    SMALL_MODEL,
    Checkpoint,
    find_checkpoint,
)

LARGE_MODEL_BYTES = 21 << 30
"""17 GB of bfloat16 weights, 2.5 GB of float32 head, and one unit's activations. GPUs sold as 24 GB report
as little as 21.98 GiB."""

SUPPORTED_PRECISIONS = {
    ("onnx", "cpu"): ("fp32", "int8"),
    ("onnx", "cuda"): ("bf16", "fp16", "fp32"),
    ("torch", "cpu"): ("fp32", "bf16"),
    ("torch", "cuda"): ("bf16", "fp16", "fp32", "fp8"),
    ("tensorrt", "cuda"): ("bf16", "fp16", "fp32", "fp8"),
    ("transformers", "cpu"): ("fp32", "bf16"),
    ("transformers", "cuda"): ("bf16", "fp16", "fp32"),
}
"""The precisions of each backend on each device type. The first is the default."""

_NO_GPU_ADVICE = (
    "Check that `nvidia-smi` lists the GPU, install NVIDIA's driver and a CUDA build of PyTorch that it supports"
)

log = logging.getLogger(__name__)


def resolve_runtime_config(settings: Settings) -> RuntimeConfig:
    """Fill in the options that `settings` leaves open, and validate their combination.

    Raises:
        UsageError: The model, backend, precision and device do not fit together.
        NotFoundError: The model, the device or a required extra is missing.
    """
    device = resolve_device(settings)
    model = settings.model or _get_default_model(settings, device)
    checkpoint = model if isinstance(model, Checkpoint) else find_checkpoint(model)
    if checkpoint.exported_precision == "int8" and settings.device is None:
        device = "cpu"
    has_engine = device != "cpu" and settings.backend in (None, "tensorrt") and _has_matching_engine(checkpoint, device)
    backend = settings.backend or ("tensorrt" if has_engine else _get_default_backend(checkpoint, device))
    _validate_backend(checkpoint, backend, device)
    precision = settings.precision or _get_default_precision(checkpoint, backend, device)
    _validate_precision(checkpoint, backend, precision, device)
    return RuntimeConfig(checkpoint, backend, precision, device)


def _validate_backend(checkpoint: Checkpoint, backend: str, device: str) -> None:
    if extra := checkpoint.kind.required_extra:
        require_extra(extra, f"{checkpoint.name} is a {checkpoint.kind.name}, which")
    if backend in ("torch", "transformers"):
        require_extra("vlm", f"the {backend} backend")
    if backend != "transformers":
        checkpoint.require_graphs()
    if checkpoint.exported_precision and backend not in ("onnx", "tensorrt"):
        raise UsageError(f"{checkpoint.directory} holds graphs and no checkpoint; choose the backend onnx or tensorrt")
    if (backend, _get_device_type(device)) not in SUPPORTED_PRECISIONS:
        raise UsageError(
            f"the {backend} backend needs an NVIDIA GPU. {_NO_GPU_ADVICE}; "
            "or on a CPU choose onnx, torch or transformers"
        )


def _validate_precision(checkpoint: Checkpoint, backend: str, precision: str, device: str) -> None:
    if precision in checkpoint.kind.unsupported_precisions:
        raise UsageError(
            f"{checkpoint.name} is a {checkpoint.kind.name}, which has no {precision}; choose bf16 or fp16"
        )
    if (checkpoint.name, precision) == (SMALL_MODEL, "fp8"):  # The change is too small for the first-run check.
        raise UsageError(f"fp8 changes the ranking of {checkpoint.name}; choose bf16 or fp16")
    if checkpoint.exported_precision not in (None, precision):
        raise UsageError(
            f"{checkpoint.directory} was exported in {checkpoint.exported_precision}; export again for {precision}"
        )
    supported = SUPPORTED_PRECISIONS[backend, _get_device_type(device)]
    if precision not in supported:
        alternatives = [" on ".join(key) for key, precisions in SUPPORTED_PRECISIONS.items() if precision in precisions]
        raise UsageError(
            f"the {backend} backend on {_get_device_type(device)} runs in {', '.join(supported)}; "
            f"{precision} needs {', '.join(alternatives)}"
        )
    if precision == "bf16" and backend in ("onnx", "tensorrt") and not _has_bfloat16(device):
        raise UsageError(f"{device} has no bfloat16, which came with Ampere (RTX 30, A100); use --precision fp16")
    if precision == "fp8" and backend == "torch":
        from vadscore.models.fp8 import require_fp8

        require_fp8(device)  # Before the first-run check spends a minute on the stock model.


def resolve_device(settings: Settings) -> str:
    if settings.needs_cpu:
        return "cpu"
    gpu_count = count_gpus()
    if settings.device is None:
        if gpu_count and (cause := gpu_detection.diagnose_unsupported_device("cuda")):
            log.warning("The GPU is not used: %s", cause)
            return "cpu"
        return "cuda" if gpu_count else "cpu"
    require_extra("vlm", "a GPU")
    if int(settings.device.partition(":")[2] or 0) >= gpu_count:
        raise NotFoundError(
            f"no device {settings.device} exists: PyTorch sees {gpu_count} GPUs. {_NO_GPU_ADVICE}, or pass --device cpu"
        )
    if cause := gpu_detection.diagnose_unsupported_device(settings.device):
        raise UsageError(f"{cause}, or pass --device cpu")
    return settings.device


@cache
def count_gpus() -> int:
    """Return the number of usable GPUs. Without a driver, torch is not imported, which saves seconds."""
    if (driver_version := gpu_detection.get_driver_cuda_version()) is None:
        return 0
    if cause := gpu_detection.diagnose_cuda_unavailable(driver_version):
        log.warning("This machine's NVIDIA GPU is not used: %s", cause)
        return 0
    import torch

    return torch.cuda.device_count()


def _get_default_model(settings: Settings, device: str) -> str:
    if not settings.dual_encoder_option and device != "cpu":
        import torch

        # Total memory, not free memory, so that the same command always selects the same model.
        if torch.cuda.get_device_properties(device).total_memory >= LARGE_MODEL_BYTES:
            return LARGE_MODEL
    if settings.generative_option:
        return SMALL_MODEL
    return SMALL_DUAL_ENCODER if device == "cpu" else LARGE_DUAL_ENCODER


def _get_default_backend(checkpoint: Checkpoint, device: str) -> str:
    if not checkpoint.has_graphs:
        return "transformers"
    if checkpoint.exported_precision == "fp8":
        return "tensorrt"
    return "onnx" if checkpoint.exported_precision or device == "cpu" else "torch"


def _has_matching_engine(checkpoint: Checkpoint, device: str) -> bool:
    """Return whether the model's directory has engines for `device`. Engines for other GPUs get a warning."""
    targets = list_engine_targets(checkpoint.directory) if checkpoint.exported_precision else []
    try:
        if not targets or (required_target := get_engine_target(device)) in targets:
            return bool(targets)
        advice = (
            f"This machine needs {required_target}: `vadscore export DIR --out NEW --tensorrt` makes a directory "
            "with those, and --backend tensorrt builds them into the cache"
        )
    except VadscoreError as error:
        advice = str(error)
    log.warning("%s holds engines for %s, which are not used. %s.", checkpoint.directory, ", ".join(targets), advice)
    return False


def _get_default_precision(checkpoint: Checkpoint, backend: str, device: str) -> str:
    if checkpoint.exported_precision:
        return checkpoint.exported_precision
    if (backend, device) == ("onnx", "cpu"):
        return checkpoint.kind.default_cpu_precision
    precision = SUPPORTED_PRECISIONS[backend, _get_device_type(device)][0]
    return "fp16" if precision == "bf16" and not _has_bfloat16(device) else precision


def _get_device_type(device: str) -> str:
    return device.partition(":")[0]


def _has_bfloat16(device: str) -> bool:
    import torch

    return torch.cuda.get_device_capability(device)[0] >= 8
