"""Qwen2.5-VL: a tower whose layers mostly attend within square tiles, and positions that count seconds."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vadscore.models.qwen import Qwen, Tower, attend


class Qwen25VL(Qwen):
    def patch(self, stock: Any) -> None:
        super().patch(stock)
        stock.model.get_rope_index = partial(self._compute_rope_index, stock.model.get_rope_index)

    def _compute_rope_index(self, stock_index: Any, input_ids: Tensor, **inputs: Any) -> tuple[Tensor, Tensor]:
        """Return the positions for a batch of identical prompts, and the last position's offset from its token index.

        transformers 5.17 truncates the seconds between pairs, and lets the text's positions overlap the video's.
        On a release without those defects, the result equals that of `stock_index`.
        """
        positions, _ = stock_index(input_ids, **inputs)  # [3, batch, tokens]
        length = positions.shape[-1]
        device = positions.device
        if inputs.get("video_grid_thw") is not None:
            video = (input_ids[0] == self.config.video_token_id).nonzero()
            start = int(video[0])
            end = int(video[-1]) + 1
            pair_count = int(inputs["video_grid_thw"][0, 0])
            interval = self.config.vision_config.tokens_per_second * inputs["second_per_grid_ts"][0]
            times = (torch.arange(pair_count, device=device) * interval).long()
            positions[0, :, start:end] = start + times.repeat_interleave((end - start) // pair_count)
            positions[..., end:] = positions[..., :end].max() + 1 + torch.arange(length - end, device=device)
        return positions, positions[0, :, -1:] + 1 - length

    def vision(self, stock: Any) -> nn.Module:
        return _Vision(stock.model, self.processor)

    def rotary_axes(self, frequencies: int) -> list[int]:
        return [axis for axis, count in enumerate(self.sections) for _ in range(count)]


class _TiledAttention(NamedTuple):
    """Attention within tiles, at a cost linear in the patches. Tiles at the edges are padded and masked."""

    gather_indices: Tensor  # [tiles × area]
    inverse_indices: Tensor  # [patches]
    mask: Tensor  # [N × tiles, 1, area, area]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        count, _, heads, size = query.shape
        query, key, value = (
            tensor.index_select(1, self.gather_indices).reshape(-1, self.mask.shape[-1], heads, size)
            for tensor in (query, key, value)
        )
        return (
            attend(query, key, value, self.mask).reshape(count, -1, heads, size).index_select(1, self.inverse_indices)
        )


class _Vision(Tower):
    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__(model, processor)
        config = model.visual.config
        self.full_attention_layers = list(config.fullatt_block_indexes)
        self.tile = config.window_size // config.patch_size // self.merge * self.merge

    def forward(self, pixels: Tensor) -> Tensor:
        grid = self.embed_patches(pixels)
        hidden, coordinates = self.flatten_grid(grid)
        rotary_tables = self.compute_rotary_tables(coordinates)
        attend_in_tiles = self._create_tiled_attention(grid, coordinates)
        for depth, layer in enumerate(self.layers):
            attention = attend if depth in self.full_attention_layers else attend_in_tiles
            hidden = self.apply_layer(layer, hidden, rotary_tables, attention)  # type: ignore[arg-type]
        return self.merge_patches(self.merger, hidden)

    def _create_tiled_attention(self, grid: Tensor, coordinates: Tensor) -> _TiledAttention:
        count, _, rows, columns = grid.shape
        tile = self.tile
        merge = self.merge
        area = self.tile**2
        tile_rows = (rows + tile - 1) // tile
        tile_columns = (columns + tile - 1) // tile
        tiles = torch.arange(tile_rows * tile_columns, device=grid.device)[:, None]
        offsets = torch.arange(area, device=grid.device)
        row = tiles // tile_columns * tile + offsets // tile  # [tiles, area]
        column = (tiles - tiles // tile_columns * tile_columns) * tile + offsets % tile
        inside = (row < rows) & (column < columns)
        patch = row // merge * merge * columns + column // merge * merge**2 + row % merge * merge + column % merge
        gather_indices = (patch * inside).flatten()
        row = coordinates[:, 0]
        column = coordinates[:, 1]
        inverse_indices = (row // tile * tile_columns + column // tile) * area + row % tile * tile + column % tile
        return _TiledAttention(gather_indices, inverse_indices, inside[:, None, None].repeat(count, 1, area, 1))
