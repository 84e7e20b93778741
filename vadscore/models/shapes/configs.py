"""Each shape's config fields that differ from transformers' defaults."""

from dataclasses import dataclass, field
from typing import Any

ConfigFields = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    model_type: str
    vision: ConfigFields
    text: ConfigFields
    """Without a `vocab_size`, the vocabulary is the tokeniser's."""
    rest: ConfigFields = field(default_factory=dict)
    """The top-level config's fields. The field names are hashed into a shape's revision, which runs store."""


def _build_stack_config(count: int, width: int, mlp: int, heads: int, **extra_fields: Any) -> ConfigFields:
    names = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
    return dict(zip(names, (count, width, mlp, heads), strict=True)) | extra_fields


def _build_qwen_tower_config(count: int, width: int, mlp: int, heads: int, **extra_fields: Any) -> ConfigFields:
    return {"depth": count, "hidden_size": width, "intermediate_size": mlp, "num_heads": heads, **extra_fields}


def _build_rope_config(theta: float, **extra_fields: Any) -> ConfigFields:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": theta, **extra_fields}}


_UNTIED = {"tie_word_embeddings": False}
_SMOL_TOWER = _build_stack_config(12, 768, 3072, 12, image_size=512, patch_size=16)
_SMOL_TEXT = {"vocab_size": 49280, "rms_norm_eps": 1e-5, "max_position_embeddings": 8192, **_build_rope_config(1e5)}
_INTERN_TOWER = _build_stack_config(24, 1024, 4096, 16, image_size=448, patch_size=14, attention_bias=True)
_QWEN2_7B = _build_stack_config(
    28, 3584, 18944, 28, num_key_value_heads=4, rms_norm_eps=1e-6, **_build_rope_config(1e6)
)
_QWEN3_8B = _build_stack_config(
    36, 4096, 12288, 32, num_key_value_heads=8, head_dim=128, vocab_size=151936, **_build_rope_config(1e6)
)

# A small base turns every rotary frequency enough for a wrong position to show.
_TINY_TEXT = _build_stack_config(2, 64, 96, 4, num_key_value_heads=2, **_build_rope_config(100.0))

SHAPES = {
    "smolvlm2-256m": Shape(
        "smolvlm",
        _SMOL_TOWER,
        _build_stack_config(30, 576, 1536, 9, num_key_value_heads=3, **_SMOL_TEXT),
        {"scale_factor": 4, **_UNTIED},
    ),
    "smolvlm2-500m": Shape(
        "smolvlm",
        _SMOL_TOWER,
        _build_stack_config(32, 960, 2560, 15, num_key_value_heads=5, **_SMOL_TEXT),
        {"scale_factor": 4, **_UNTIED},
    ),
    "internvl3-8b": Shape(
        "internvl", _INTERN_TOWER, _QWEN2_7B | {"model_type": "qwen2", "vocab_size": 151674}, _UNTIED
    ),
    "internvl3.5-8b": Shape("internvl", _INTERN_TOWER, _QWEN3_8B | {"model_type": "qwen3"}, _UNTIED),
    "qwen3-vl-8b": Shape(
        "qwen3_vl",
        _build_qwen_tower_config(27, 1152, 4304, 16, out_hidden_size=4096, deepstack_visual_indexes=[8, 16, 24]),
        _QWEN3_8B | _build_rope_config(5e6, mrope_section=[24, 20, 20], mrope_interleaved=True),
    ),
    "qwen2.5-vl-7b": Shape(
        "qwen2_5_vl",
        _build_qwen_tower_config(32, 1280, 3420, 16, out_hidden_size=3584, tokens_per_second=2),
        _QWEN2_7B | _build_rope_config(1e6, mrope_section=[16, 24, 24]) | {"vocab_size": 152064},
    ),
    "llava-onevision-7b": Shape(
        "llava_onevision",
        _build_stack_config(26, 1152, 4304, 16, image_size=384, patch_size=14, vision_use_head=False),
        _QWEN2_7B | {"model_type": "qwen2", "vocab_size": 152128},
        _UNTIED,
    ),
    "siglip2-base": Shape("siglip", _build_stack_config(12, 768, 3072, 12), _build_stack_config(12, 768, 3072, 12)),
    "siglip2-large": Shape(
        "siglip", _build_stack_config(24, 1024, 4096, 16, image_size=256), _build_stack_config(24, 1024, 4096, 16)
    ),
    "tiny-siglip": Shape(
        "siglip", _build_stack_config(2, 64, 128, 2, image_size=32, patch_size=8), _build_stack_config(1, 64, 128, 2)
    ),
    "tiny-smolvlm": Shape(
        "smolvlm",
        _build_stack_config(1, 32, 64, 2, image_size=32, patch_size=8, initializer_range=0.2),
        _build_stack_config(2, 32, 64, 2, num_key_value_heads=1, initializer_range=0.2),
        {"scale_factor": 2},
    ),
    "tiny-internvl": Shape(
        "internvl",
        _build_stack_config(1, 32, 64, 2, image_size=56, patch_size=14, attention_bias=True),
        _TINY_TEXT | {"model_type": "qwen3", "head_dim": 32},
        {"image_seq_length": 4, **_UNTIED},
    ),
    "tiny-qwen3_vl": Shape(
        "qwen3_vl",
        _build_qwen_tower_config(
            2, 32, 64, 2, out_hidden_size=64, deepstack_visual_indexes=[0], num_position_embeddings=36
        ),
        _TINY_TEXT | _build_rope_config(100.0, mrope_section=[4, 2, 2], mrope_interleaved=True) | {"head_dim": 16},
    ),
    "tiny-qwen2_5_vl": Shape(
        "qwen2_5_vl",
        _build_qwen_tower_config(2, 32, 64, 2, out_hidden_size=64, fullatt_block_indexes=[1], tokens_per_second=2),
        _TINY_TEXT | _build_rope_config(100.0, mrope_section=[2, 3, 3]) | {"bos_token_id": None, "eos_token_id": None},
    ),
    "tiny-llava_onevision": Shape(
        "llava_onevision",
        _build_stack_config(1, 32, 64, 2, image_size=76, patch_size=14, vision_use_head=False),
        _TINY_TEXT | {"model_type": "qwen2"},
        _UNTIED,
    ),
}
