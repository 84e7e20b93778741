"""`vadscore export`: a directory that scores on another machine, without the checkpoint."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.dual_encoder import probe as dual_encoder_probe
from vadscore.engine.dual_encoder.image_tower import draw_calibration_images
from vadscore.engine.generative import probe as generative_probe
from vadscore.engine.generative.calibration import build_calibration_inputs
from vadscore.engine.scoring.check import require_agreement
from vadscore.engine.scoring.defaults import resolve_device, resolve_runtime_config
from vadscore.engine.scoring.model import make_model
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import UsageError, require_extra
from vadscore.export.directory import create_directory_atomically, finish_export, populate_export
from vadscore.models.checkpoint import Checkpoint, find_checkpoint
from vadscore.models.kinds import DUAL_ENCODER, GENERATIVE
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip

log = logging.getLogger(__name__)


class _SyntheticInputs(NamedTuple):
    write_probe: Callable[[Path, RuntimeConfig], None]
    load_calibration: Callable[[Checkpoint], Any]


_SYNTHETIC_INPUTS = {
    DUAL_ENCODER: _SyntheticInputs(
        dual_encoder_probe.write_probe, lambda checkpoint: draw_calibration_images(Siglip(checkpoint.directory))
    ),
    GENERATIVE: _SyntheticInputs(generative_probe.write_probe, build_calibration_inputs),
}


def export(
    model: str | Path, out: str | Path, precision: str | None = None, tensorrt: bool = False, device: str | None = None
) -> Path:
    """Export a model's graphs, its processor, and a probe for the first-run check.

    Args:
        model: A Hugging Face ID or a checkpoint directory. With `tensorrt`, it may be an exported directory.
        out: The output directory, which must be new or empty. It appears only once it is complete.
        precision: By default, that of the onnx backend on a CPU, or with `tensorrt` that backend's.
        tensorrt: Whether to add TensorRT engines for this machine's GPU.
        device: The device on which the probe is scored and the engines are built.

    Returns:
        `out`, as a path.

    Raises:
        UsageError: `model` cannot be exported, or does not support `precision`.
        NotFoundError: `model` does not exist, or a required extra is not installed.
        ConflictError: `out` is not empty.
    """
    if (Path(model) / "images.json").is_file():
        raise UsageError(f"{model} is an image detector, not a model; export it with `vadscore images export`")
    settings = Settings(model, backend="tensorrt" if tensorrt else None, precision=precision, device=device)
    checkpoint = find_checkpoint(model)
    checkpoint.require_graphs()
    kind = checkpoint.kind
    if kind.required_extra:
        require_extra(kind.required_extra, f"{checkpoint.name} is a {kind.name}, which")
    if checkpoint.exported_precision and not tensorrt:
        raise UsageError(f"{model} is already an exported directory; export from its checkpoint, {checkpoint.name}")
    engine_config = resolve_runtime_config(replace(settings, model=checkpoint)) if tensorrt else None
    if engine_config:
        from vadscore.engine.backends.tensorrt import require_tensorrt

        require_tensorrt(engine_config.precision, engine_config.device)
    precision = engine_config.precision if engine_config else precision or kind.default_cpu_precision
    if precision in kind.unsupported_precisions:
        raise UsageError(f"{checkpoint.name} is a {kind.name}, which has no {precision}; choose bf16 or fp16")
    with create_directory_atomically(Path(out)) as directory:
        if checkpoint.exported_precision:
            _copy_without_engines(checkpoint, directory)
        else:
            # The probe comes first, so that a model that does not fit in memory fails before the slow export.
            probe_device = _select_probe_device(precision, settings)
            _write_probe(directory, RuntimeConfig(checkpoint, "onnx", precision, probe_device))
            load_calibration = partial(_SYNTHETIC_INPUTS[kind].load_calibration, checkpoint)
            populate_export(directory, checkpoint, precision, load_calibration)
        finish_export(directory, checkpoint, precision)
        if engine_config:
            _add_engines(replace(engine_config, checkpoint=find_checkpoint(directory)))
            finish_export(directory, checkpoint, precision)
    return Path(out)


def _copy_without_engines(checkpoint: Checkpoint, directory: Path) -> None:
    for path in checkpoint.directory.iterdir():
        if path.is_file() and path.suffix != ".engine":
            shutil.copyfile(path, directory / path.name, follow_symlinks=False)


def _select_probe_device(precision: str, settings: Settings) -> str:
    """Prefer a GPU for half precision, in which most CPUs take many minutes for one unit of an 8B model."""
    return "cpu" if settings.device is None and PRECISIONS[precision].dtype == "float32" else resolve_device(settings)


def _write_probe(directory: Path, runtime_config: RuntimeConfig) -> None:
    """Write images and their reference results, so that the first-run check needs no checkpoint."""
    log.info("Computing the probe's reference results on %s.", runtime_config.device)
    _SYNTHETIC_INPUTS[runtime_config.checkpoint.kind].write_probe(directory, runtime_config)


def _add_engines(runtime_config: RuntimeConfig) -> None:
    """Build the engines by running the first-run check, so that only engines that pass it are exported."""
    from vadscore.engine.backends.tensorrt import list_cached_engines

    directory = runtime_config.checkpoint.directory
    preexisting_engines = list_cached_engines(directory)
    try:
        require_agreement(model := make_model(runtime_config, Settings()))
        for engine_path in model.backend.runtime.engine_files:
            shutil.copyfile(engine_path, directory / engine_path.name)
    finally:
        for cache_directory in list_cached_engines(directory) - preexisting_engines:
            shutil.rmtree(cache_directory, ignore_errors=True)
