"""The interface of a model family. The base class serves checkpoints that only transformers runs."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vadscore.errors import UsageError

Size = tuple[int, int]
"""Height and width."""


class Family:
    """The preprocessing and vision tower of one `model_type`. A subclass overrides what differs.

    Args:
        config: The checkpoint's transformers config.
        processor: The checkpoint's transformers processor.
    """

    group: ClassVar[int] = 1
    """The number of frames that the tower encodes together."""
    resizes: ClassVar[bool] = False
    """Whether `sizes` ends at the tower's size. If not, the processor resizes further."""
    size_step: int | None = None
    """The multiple to which height and width are rounded, or None if the tower has a fixed input size."""
    image_options: ClassVar[Mapping[str, Any] | None] = MappingProxyType({})
    """Processor options that preprocess an image like one video frame. If None, an image is a one-frame clip."""

    def __init__(self, config: Any, processor: Any) -> None:
        self.config = config
        self.processor = processor

    @property
    def resample(self) -> int:
        """The checkpoint's resampling filter, as a Pillow constant."""
        return int(self.processor.video_processor.resample)

    def sizes(self, size: Size, frames: int, max_pixels: int) -> list[Size]:
        """Return the successive sizes to which the processor resizes a frame.

        Args:
            size: The source frame's height and width.
            frames: The number of frames in the clip. A clip of `group` frames is treated as an image.
            max_pixels: The maximum area of a frame, for towers with a variable input size.
        """
        scale = min(1.0, math.sqrt(max_pixels / (size[0] * size[1])))
        return [(max(1, int(size[0] * scale)), max(1, int(size[1] * scale)))]

    def patch(self, stock: Any) -> None:
        """Fix defects of the `stock` model in place. Every backend starts from the patched model."""

    def for_processor(self, prompt: str) -> str:
        """Return the rendered `prompt` in the form that the processor requires."""
        return prompt

    def vision(self, stock: Any) -> nn.Module:
        """Build the vision tower from the `stock` model.

        Returns:
            A module from uint8 RGB [N, group, H, W, 3] to visual tokens [N, tokens, width × (1 + deep-stack levels)].
            It must export to ONNX with a dynamic N and, if there is a `size_step`, dynamic H and W.
        """
        raise NotImplementedError

    def slots(self, tokens: NDArray[np.int64], frames: int) -> NDArray[np.int64]:
        """Return, for each of `tokens`, its index among the visual tokens of `frames` frames, or -1 for text."""
        token_ids = [getattr(self.config, name, None) for name in ("image_token_id", "video_token_id")]
        is_visual = np.isin(tokens, [token_id for token_id in token_ids if token_id is not None])
        return np.where(is_visual, np.cumsum(is_visual) - 1, -1)

    def positions(self, inputs: Mapping[str, Tensor]) -> NDArray[np.int64]:
        """Return the rotary positions [3, tokens] (time, row, column) for the processor's output `inputs`."""
        return np.tile(np.arange(inputs["input_ids"].shape[1]), (3, 1))

    def rotary_axes(self, frequencies: int) -> list[int]:
        """Return, for each of the rotary `frequencies`, the index of the position axis that it encodes."""
        return [0] * frequencies


class Normalise(nn.Module):
    """Converts uint8 RGB [..., H, W, 3] to the processor's normalised floats [..., 3, H, W].

    This module comes first in a graph, since Cast is TensorRT's only operator for uint8.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, processor: Any) -> None:
        super().__init__()
        settings = processor.video_processor
        for name, values in (("mean", settings.image_mean), ("std", settings.image_std)):
            self.register_buffer(name, torch.tensor(values) * (1.0 / settings.rescale_factor))

    def forward(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).to(dtype).movedim(-1, -3)


def reorder_into_blocks(grid: Tensor, side: int) -> Tensor:
    """Flatten `grid` [N, rows, columns, width] so that the patches of each `side` × `side` block are adjacent."""
    batch_size, rows, columns, width = grid.shape
    blocks = grid.reshape(batch_size, rows // side, side, columns // side, side, width)
    return blocks.transpose(2, 3).reshape(batch_size, -1, width)


def truncate_layers(layers: nn.ModuleList, feature_layer: object) -> nn.ModuleList:
    """Return the layers up to `feature_layer`, a config's `vision_feature_layer`, in which the embeddings are 0."""
    if not isinstance(feature_layer, int):
        raise UsageError(f"vision_feature_layer {feature_layer} joins several layers; choose the transformers backend")
    return nn.ModuleList(list(layers)[: feature_layer % (len(layers) + 1)])


def apply_rotary_embedding(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate each feature in the first half of a head together with its counterpart in the second half."""
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
