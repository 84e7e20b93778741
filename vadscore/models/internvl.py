"""InternVL3 and 3.5 in transformers' format: InternViT on one square frame, pixel shuffle, and Qwen2 or Qwen3."""

from types import MappingProxyType
from typing import Any

from torch import Tensor, nn

from vadscore.errors import UsageError
from vadscore.models.family import Family, Normalise, Size, reorder_into_blocks, truncate_layers


class InternVL(Family):
    resizes = True
    image_options = MappingProxyType({"crop_to_patches": False})

    def __init__(self, config: Any, processor: Any) -> None:
        super().__init__(config, processor)
        # InternVL3.5 was published with its video processor at the class's defaults: 384 pixels, which the tower
        # cannot take, and CLIP's mean and std, which it was not trained on. The image processor has the correct values.
        for name in ("size", "image_mean", "image_std"):
            setattr(processor.video_processor, name, getattr(processor.image_processor, name))

    def sizes(self, size: Size, frames: int, max_pixels: int) -> list[Size]:
        height, width = self.config.vision_config.image_size
        return [(height, width)]

    def vision(self, stock: Any) -> nn.Module:
        if (decoder := self.config.text_config.model_type) not in ("llama", "qwen2", "qwen3"):
            raise UsageError(f"the checkpoint's decoder is a {decoder}; choose the transformers backend")
        return _Vision(stock.model, self.processor)


class _Vision(nn.Module):
    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        config = model.config
        tower = model.vision_tower
        self.normalise = Normalise(processor)
        self.embeddings = tower.embeddings
        self.projector = model.multi_modal_projector
        self.layers = truncate_layers(tower.encoder.layer, config.vision_feature_layer)
        self.norm = tower.layernorm if config.vision_feature_layer == -1 else nn.Identity()
        self.grid = tower.embeddings.patch_embeddings.patch_shape
        self.merge = round(1 / config.downsample_ratio)

    def forward(self, pixels: Tensor) -> Tensor:
        hidden = self.embeddings(self.normalise(pixels, self.embeddings.cls_token.dtype)[:, 0])
        for layer in self.layers:
            hidden = layer(hidden)  # [N, 1 + patches, width]
        patches = reorder_into_blocks(self.norm(hidden)[:, 1:].unflatten(1, self.grid), self.merge)
        tokens: Tensor = self.projector(patches.unflatten(1, (-1, self.merge**2)).flatten(2))
        return tokens
