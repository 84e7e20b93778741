"""Shared by Qwen2.5-VL and Qwen3-VL: frames of any size, encoded in pairs, with time, row and column positions.

transformers' towers take all frames as one sequence of patches, and split it by sizes that they read back from the
device. Here the same layers run on a batch of equal frames, so that every shape follows from the input's shape.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForImageTextToText

from vadscore.models.family import Family, Normalise, Size, apply_rotary_embedding, reorder_into_blocks

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps queries, keys and values to the attention's output, each [N, patches, heads, size]."""


class Qwen(Family):
    group = 2
    resizes = True

    def __init__(self, config: Any, processor: Any) -> None:
        super().__init__(config, processor)
        self.size_step = config.vision_config.patch_size * config.vision_config.spatial_merge_size
        # If unset, this option warns on every run and its default will change. `max_pixels` is the limit.
        processor.video_processor.cap_pixels_per_frame = False

    def get_clip_pixel_limit(self, frames: int, max_pixels: int) -> int:
        """Convert `max_pixels`, a limit per frame, to the limit that the video processor takes."""
        return max_pixels

    def sizes(self, size: Size, frames: int, max_pixels: int) -> list[Size]:
        clip = torch.zeros((), dtype=torch.uint8).expand(frames, 3, *size)
        options: dict[str, Any] = {"input_data_format": "channels_first", "return_tensors": "pt"}
        if frames == self.group:
            images = self.processor.image_processor
            grid = images([clip[0]], size=_cap_size_limits(images.size, max_pixels), **options)["image_grid_thw"]
        else:
            videos = self.processor.video_processor
            limits = _cap_size_limits(videos.size, self.get_clip_pixel_limit(frames, max_pixels))
            grid = videos([clip], size=limits, do_sample_frames=False, **options)["video_grid_thw"]
        _, height, width = (grid[0] * self.config.vision_config.patch_size).tolist()
        return [(height, width)]

    def patch(self, stock: Any) -> None:
        if stock.dtype == torch.float16:  # The tower's activations overflow float16.
            stock.model.visual.float()

    def positions(self, inputs: Mapping[str, Tensor]) -> NDArray[np.int64]:
        return np.asarray(self._meta_model.get_rope_index(**inputs)[0][:, 0].numpy())

    @property
    def sections(self) -> list[int]:
        """The number of rotary frequencies for each of time, row and column."""
        return list(self._meta_model.language_model.rotary_emb.mrope_section)

    @cached_property
    def _meta_model(self) -> Any:
        with torch.device("meta"):
            stock = AutoModelForImageTextToText.from_config(
                deepcopy(self.config), attn_implementation="sdpa", trust_remote_code=False
            )
        self.patch(stock)
        return stock.model


def _cap_size_limits(limits: Any, pixels: int) -> dict[str, int]:
    """Limit both values of `limits` to `pixels`. Despite their names, both are areas."""
    return {name: min(limits[name], pixels) for name in ("shortest_edge", "longest_edge")}


class Tower(nn.Module):
    """The shared parts of both towers. Patches are ordered by the blocks that are merged into one token each."""

    frequencies: Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        tower = model.visual
        config = model.visual.config
        self.normalise = Normalise(processor)
        self.layers = tower.blocks
        self.merger = tower.merger
        self.merge = config.spatial_merge_size
        self.heads = config.num_heads
        self.token_dtype = model.language_model.dtype
        # A 3-D convolution over a pair of frames equals a faster 2-D one over both frames' channels.
        conv3d = tower.patch_embed.proj
        self.patches = nn.Conv2d(1, 1, config.patch_size, config.patch_size, device="meta")
        self.patches.weight = nn.Parameter(conv3d.weight.flatten(1, 2), requires_grad=False)
        self.patches.bias = conv3d.bias
        rotary = getattr(tower, "rotary_emb", None) or tower.rotary_pos_emb  # Its name in transformers 5.17.
        self.register_buffer("frequencies", rotary.inv_freq.float())

    def embed_patches(self, pixels: Tensor) -> Tensor:
        """Map `pixels` [N, 2, H, W, 3] to patch embeddings [N, width, rows, columns]."""
        frames = self.normalise(pixels, self.patches.weight.dtype)
        grid: Tensor = self.patches(frames.transpose(1, 2).flatten(1, 2))
        return grid

    def flatten_grid(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the patches [N, patches, width], and their row and column coordinates [patches, 2]."""
        rows, columns = (torch.arange(side, device=grid.device) for side in grid.shape[2:])
        coordinates = torch.stack(torch.broadcast_tensors(rows[:, None], columns), dim=-1)
        return reorder_into_blocks(grid.permute(0, 2, 3, 1), self.merge), reorder_into_blocks(
            coordinates[None], self.merge
        )[0]

    def compute_rotary_tables(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines, each [patches, 1, size / 2]."""
        angles = (coordinates[..., None].float() * self.frequencies).flatten(1)[:, None]
        return angles.cos(), angles.sin()

    def apply_layer(self, layer: Any, hidden: Tensor, rotary_tables: tuple[Tensor, Tensor], attend: Attend) -> Tensor:
        query, key, value = layer.attn.qkv(layer.norm1(hidden)).unflatten(-1, (3 * self.heads, -1)).chunk(3, dim=2)
        query, key = (apply_rotary_embedding(tensor.float(), *rotary_tables).to(value.dtype) for tensor in (query, key))
        hidden = hidden + layer.attn.proj(attend(query, key, value).flatten(2))
        hidden = hidden + layer.mlp(layer.norm2(hidden))
        return hidden

    def merge_patches(self, merger: nn.Module, hidden: Tensor) -> Tensor:
        """Map `hidden` [N, patches, width] to visual tokens [N, tokens, decoder width]."""
        merged: Tensor = merger(hidden.contiguous())
        return merged.reshape(hidden.shape[0], -1, merged.shape[-1]).to(self.token_dtype)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    query, key, value = (tensor.transpose(1, 2) for tensor in (query, key, value))
    return functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
