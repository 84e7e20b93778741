"""A checkpoint whose weights are generated when it is loaded."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from vadscore.errors import require_choice, require_extra
from vadscore.models.cache import get_library_versions, get_or_create_directory
from vadscore.models.checkpoint import DUAL_ENCODER_TYPE, Checkpoint
from vadscore.models.shapes.configs import SHAPES
from vadscore.store.files import compute_key

SHAPES_VERSION = 1
"""Incremented when a shape's processor or weights change, which invalidates its cached files, prompts and graphs."""

_RANDOM_POOL_SIZE = 1_000_003
"""All weights are slices of this many random numbers. It is a prime, so that no two rows of a matrix are equal."""


class RandomCheckpoint(Checkpoint):
    """For a generative model, the directory holds only the config and the processor."""

    is_trained = False

    def load_model(self, dtype: str = "float32", device: str = "cpu") -> Any:
        model = _create_uninitialised_model(self.family.config, dtype, device)
        _fill_random_weights(model)
        self.family.patch(model)
        return model


def random_checkpoint(name: str) -> Checkpoint:
    """Create a checkpoint with random weights, for measuring speed and memory without a download.

    Args:
        name: A key of `SHAPES`, such as "qwen3-vl-8b".

    Returns:
        A model for `Scorer`. Its answers mean nothing, so a generative one needs `min_mass=0`.

    Raises:
        UsageError: `name` is not a shape.
        NotFoundError: The shape is generative, and the extra `vlm` is not installed.
    """
    require_choice("shape", name, SHAPES)
    shape = SHAPES[name]
    revision = compute_key(asdict(shape), SHAPES_VERSION, get_library_versions("transformers", "tokenizers"))

    def write_files(directory: Path) -> int:
        if shape.model_type == DUAL_ENCODER_TYPE:
            from vadscore.models.shapes.siglip import write_siglip

            return write_siglip(shape, directory)
        require_extra("vlm", f"the shape {name}")
        from vadscore.models.shapes.processors import write_config_files

        return int(
            _create_uninitialised_model(write_config_files(shape, directory), "float32", "meta").num_parameters()
        )

    directory = get_or_create_directory(
        "shapes", revision, lambda directory: (directory / "parameters").write_text(str(write_files(directory)))
    )
    parameter_count = int((directory / "parameters").read_text())
    return RandomCheckpoint(f"{name} (random weights)", revision, directory, shape.model_type, parameter_count)


def _create_uninitialised_model(config: Any, dtype: str, device: str) -> Any:
    from copy import deepcopy

    import torch
    from transformers import AutoModelForImageTextToText
    from transformers.initialization import no_init_weights

    with torch.device(device), no_init_weights():
        model = AutoModelForImageTextToText.from_config(
            deepcopy(config), dtype=getattr(torch, dtype), attn_implementation="sdpa"
        )
    model.tie_weights()
    return model.requires_grad_(False).eval()


def _fill_random_weights(model: Any) -> None:
    """Use the same values on every device and in every type, because an export from a CPU is checked on a GPU."""
    import numpy as np
    import torch

    generator = np.random.RandomState(0)
    pool = torch.from_numpy(generator.standard_normal(_RANDOM_POOL_SIZE).astype(np.float32)).to(model.device)
    for name, parameter in model.named_parameters():
        size = parameter.numel()
        noise = pool.roll(-generator.randint(_RANDOM_POOL_SIZE))[:size]
        matrix = parameter.squeeze()
        if matrix.ndim > 1:
            values = noise * matrix[0].numel() ** -0.5  # Keeps activations near 1 at any width.
        else:
            values = noise * 0.1 + (0.0 if name.endswith("bias") else 1.0)
        flat = parameter.view(-1)
        tiled_size = size - size % len(values)
        values = values.bfloat16()
        flat[:tiled_size].view(-1, len(values)).copy_(values)
        flat[tiled_size:].copy_(values[: size - tiled_size])
