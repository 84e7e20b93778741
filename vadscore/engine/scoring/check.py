"""The first-run check: a backend must agree with its model's reference before its scores are stored."""

import logging
import platform
from typing import Protocol

from vadscore.engine.backends.agreement import Discrepancy
from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.generative.prompts import PROMPTS_VERSION
from vadscore.errors import VadscoreError
from vadscore.export.directory import GRAPHS_VERSION
from vadscore.models.cache import get_directory_digests, get_library_versions, get_or_compute

GPU_KERNELS_VERSION = 1
"""Incremented when the fused layers or their kernels change, which invalidates the cached verdicts of GPUs."""

_LIBRARIES = (
    *("vadscore", "torch", "triton", "transformers", "tokenizers"),
    *("onnxruntime", "onnxruntime-gpu", "onnxscript", "tensorrt"),
)
_DEFAULT_ADVICE = "Choose a higher --precision or another --backend; the transformers backend is the stock model"

log = logging.getLogger(__name__)


class Checkable(Protocol):
    """A model that can be compared with a reference implementation."""

    @property
    def runtime_config(self) -> RuntimeConfig: ...

    @property
    def reference(self) -> str:
        """The reference's name in messages."""

    @property
    def needs_check(self) -> bool: ...

    def compare_with_reference(self, batch_size: int | None) -> list[Discrepancy]:
        """Run synthetic units in batches of `batch_size`, or of the model's default size if it is None."""


def run_first_run_check(
    model: Checkable, batch_size: int | None = None, *, graph_name: str = "", advice: str = _DEFAULT_ADVICE
) -> None:
    """Compare `model` with its reference, unless the cache holds a verdict.

    Args:
        model: The model to check.
        batch_size: The batch size that the user set, if any.
        graph_name: Distinguishes the verdicts of several graphs of one checkpoint.
        advice: The last sentence of the error message.

    Raises:
        VadscoreError: A discrepancy exceeds its tolerance.
    """
    if not model.needs_check:
        return
    config = model.runtime_config
    checkpoint = config.checkpoint
    digests = get_directory_digests(checkpoint.directory) if checkpoint.exported_precision else None
    model_key = checkpoint.revision, digests, graph_name, config.backend, config.precision
    hardware_key = _get_cpu_key() if config.device == "cpu" else _get_gpu_key(config.device, batch_size)
    code_key = get_library_versions(*_LIBRARIES), GRAPHS_VERSION, PROMPTS_VERSION
    get_or_compute("checks", (model_key, hardware_key, code_key), lambda: require_agreement(model, batch_size, advice))


def require_agreement(model: Checkable, batch_size: int | None = None, advice: str = _DEFAULT_ADVICE) -> float:
    """Run the check without the cache, and return the largest ratio of an error to its tolerance."""
    log.info("Checking the %s backend against %s. This happens once.", model.runtime_config.backend, model.reference)
    discrepancies = model.compare_with_reference(batch_size)
    failures = [
        f"{discrepancy.message}, and {discrepancy.tolerance:g} is allowed."
        for discrepancy in discrepancies
        if discrepancy.tolerance_ratio > 1
    ]
    if failures:
        raise VadscoreError(
            f"the first-run check failed for {model.runtime_config}. {' '.join(failures)} Nothing was scored. {advice}"
        )
    log.info("The backend agrees.")
    return max(discrepancy.tolerance_ratio for discrepancy in discrepancies)


def _get_cpu_key() -> tuple[object, ...]:
    from vadscore.export.avx2_session import is_avx2_preferred

    return platform.machine(), is_avx2_preferred()


def _get_gpu_key(device: str, batch_size: int | None) -> tuple[object, ...]:
    """Include whether Triton works: a verdict on the unfused layers says nothing of the fused ones."""
    import torch

    from vadscore.models.devices import supports_triton

    return torch.cuda.get_device_name(device), batch_size, supports_triton(torch.device(device)), GPU_KERNELS_VERSION
