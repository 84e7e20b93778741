"""LLaVA-OneVision: a SigLIP tower on one square frame, pooled to half its side, and a Qwen2 decoder."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from vadscore.models.family import Family, Normalise, Size, truncate_layers


class LlavaOnevision(Family):
    resizes = True
    image_options = None  # The processor would tile an image, and skip the pooling.

    def sizes(self, size: Size, frames: int, max_pixels: int) -> list[Size]:
        side = self.config.vision_config.image_size
        return [(side, side)]

    def vision(self, stock: Any) -> nn.Module:
        return _Vision(stock.model, self.processor)

    def slots(self, tokens: NDArray[np.int64], frames: int) -> NDArray[np.int64]:
        # A clip ends in one newline token. Any frame may be a window's last, so each frame's tokens include one.
        slots = super().slots(tokens, frames)
        tokens_per_frame = slots.max() // frames
        return np.where(slots < 0, -1, slots + np.minimum(slots // tokens_per_frame, frames - 1))


class _Vision(nn.Module):
    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        config = model.config
        tower = model.vision_tower
        self.normalise = Normalise(processor)
        self.embeddings = tower.embeddings
        self.layers = truncate_layers(tower.encoder.layers, config.vision_feature_layer)
        self.projector = model.multi_modal_projector
        self.newline = model.image_newline
        self.side = config.vision_config.image_size // config.vision_config.patch_size

    def forward(self, pixels: Tensor) -> Tensor:
        hidden = self.embeddings(self.normalise(pixels, self.newline.dtype)[:, 0])
        for layer in self.layers:
            hidden = layer(hidden, None)  # [N, patches, width]
        grid = self.projector(hidden).transpose(1, 2).unflatten(2, (self.side, self.side))
        # ONNX Runtime has no bfloat16 kernel for Resize.
        pooled = functional.interpolate(grid.float(), (self.side + 1) // 2, mode="bilinear").to(hidden.dtype)
        return torch.cat([pooled.flatten(2).transpose(1, 2), self.newline.expand(pixels.shape[0], 1, -1)], dim=1)
