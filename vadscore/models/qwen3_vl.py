"""Qwen3-VL: interpolated position embeddings, deep-stack features, and interleaved M-RoPE."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vadscore.models.qwen import Qwen, Tower, attend


class Qwen3VL(Qwen):
    def get_clip_pixel_limit(self, frames: int, max_pixels: int) -> int:
        return frames * max_pixels

    def for_processor(self, prompt: str) -> str:
        # The processor adds start and end tokens to each pair. In transformers 5.17 it also keeps the template's.
        start = self.processor.vision_start_token
        video = self.processor.video_token
        end = self.processor.vision_end_token
        return prompt.replace(start + video + end, video)

    def vision(self, stock: Any) -> nn.Module:
        return _Vision(stock.model, self.processor)

    def rotary_axes(self, frequencies: int) -> list[int]:
        return [index % 3 if index < 3 * self.sections[index % 3] else 0 for index in range(frequencies)]


class _Vision(Tower):
    table: Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__(model, processor)
        tower = model.visual
        side = model.visual.num_grid_per_side
        self.deep_layers = list(tower.deepstack_visual_indexes)
        self.deep_mergers = tower.deepstack_merger_list
        self.register_buffer("table", tower.pos_embed.weight.float().T.reshape(1, -1, side, side).contiguous())

    def forward(self, pixels: Tensor) -> Tensor:
        grid = self.embed_patches(pixels)
        position_embeddings = functional.interpolate(self.table, grid.shape[2:], mode="bilinear", align_corners=True)
        hidden, coordinates = self.flatten_grid(grid + position_embeddings.to(grid.dtype))
        rotary_tables = self.compute_rotary_tables(coordinates)
        deepstack_tokens = []
        for depth, layer in enumerate(self.layers):
            hidden = self.apply_layer(layer, hidden, rotary_tables, attend)
            if depth in self.deep_layers:
                deepstack_tokens.append(self.merge_patches(self.deep_mergers[self.deep_layers.index(depth)], hidden))
        return torch.cat([self.merge_patches(self.merger, hidden), *deepstack_tokens], dim=-1)
