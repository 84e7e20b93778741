"""SmolVLM2: a SigLIP tower on one square frame, pixel shuffle, and a Llama decoder."""

from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.smolvlm.video_processing_smolvlm import get_resize_output_image_size

from vadscore.models.family import Family, Normalise, Size


class SmolVLM(Family):
    resizes = True
    image_options = MappingProxyType({"do_image_splitting": False})

    def sizes(self, size: Size, frames: int, max_pixels: int) -> list[Size]:
        # The processor upscales a frame before making it square. Skipping that changes log-likelihoods by 0.02.
        settings = self.processor.video_processor
        enlarged = get_resize_output_image_size(torch.empty(size, device="meta"), settings.size["longest_edge"])
        side = settings.max_image_size["longest_edge"]
        return [enlarged, (side, side)]

    def vision(self, stock: Any) -> nn.Module:
        return _Vision(stock.model, self.processor)


class _Vision(nn.Module):
    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.normalise = Normalise(processor)
        self.tower = model.vision_model
        self.connector = model.connector

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings = self.tower.embeddings
        patches = embeddings.patch_embedding(self.normalise(pixels, self.tower.dtype)[:, 0])
        # A frame fills the square, so no patch is masked and each has its own position.
        hidden = patches.flatten(2).transpose(1, 2) + embeddings.position_embedding.weight  # [N, patches, width]
        for layer in self.tower.encoder.layers:
            hidden = layer(hidden, None)
        tokens: Tensor = self.connector(self.tower.post_layernorm(hidden))
        return tokens
