"""A SigLIP checkpoint with random weights and a tokeniser of single bytes, written without torch."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from vadscore.models.shapes.configs import Shape
from vadscore.models.siglip import TOKEN_EMBEDDINGS, TowerConfig

_SPECIAL_TOKENS = ["<pad>", "<eos>"]


def write_siglip(shape: Shape, directory: Path, seed: int = 0) -> int:
    """Write the checkpoint into `directory`, and return its parameter count."""
    directory.mkdir(parents=True, exist_ok=True)
    vocabulary = {
        token: index for index, token in enumerate([*_SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())])
    }
    # The commonest letters after a space are one token, so that the built-in sentences fit.
    merges = [("Ġ", letter) for letter in "abcdefghilmnoprstuw"]
    tokenizer = Tokenizer(
        models.BPE(vocabulary | {"".join(pair): 258 + index for index, pair in enumerate(merges)}, merges)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.add_special_tokens(_SPECIAL_TOKENS)
    tokenizer.save(str(directory / "tokenizer.json"))
    vision = TowerConfig(**shape.vision)
    text = TowerConfig(**shape.text)
    vocab_size = tokenizer.get_vocab_size()
    text_config = shape.text | {"vocab_size": vocab_size, "bos_token_id": None, "eos_token_id": 1, "pad_token_id": 0}
    size = {"height": vision.image_size, "width": vision.image_size}
    config_files = {
        "tokenizer_config": {"pad_token": "<pad>", "eos_token": "<eos>", "tokenizer_class": "PreTrainedTokenizerFast"},
        "preprocessor_config": {"image_processor_type": "SiglipImageProcessor", "resample": 2, "size": size},
        "config": {"model_type": "siglip", "vision_config": shape.vision, "text_config": text_config},
    }
    generator = np.random.default_rng(seed)
    weights = {"logit_scale": np.log([100.0]), "logit_bias": np.array([-16.0])}
    for name, dimensions in _list_weight_shapes(vision, text, vocab_size):
        values = generator.standard_normal(dimensions, np.float32)
        values *= 0.1 if len(dimensions) == 1 else values[0].size ** -0.5  # Keeps activations near 1 at any width.
        weights[name] = values + np.float32("norm" in name and name.endswith("weight"))
    save_file({name: np.asarray(array, np.float32) for name, array in weights.items()}, directory / "model.safetensors")
    for name, content in config_files.items():
        (directory / f"{name}.json").write_text(json.dumps(content))
    return sum(array.size for array in weights.values())


def _list_weight_shapes(
    vision: TowerConfig, text: TowerConfig, vocab_size: int
) -> Iterator[tuple[str, tuple[int, ...]]]:
    def list_layer(name: str, *shape: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield from ((f"{name}.weight", shape), (f"{name}.bias", shape[:1]))

    def list_mlp(name: str, tower: TowerConfig) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield from list_layer(f"{name}.mlp.fc1", tower.intermediate_size, tower.hidden_size)
        yield from list_layer(f"{name}.mlp.fc2", tower.hidden_size, tower.intermediate_size)

    patch_count = (vision.image_size // vision.patch_size) ** 2
    width = vision.hidden_size
    for prefix, tower, token_count in (
        ("vision_model", vision, patch_count),
        ("text_model", text, text.max_position_embeddings),
    ):
        yield f"{prefix}.embeddings.position_embedding.weight", (token_count, width)
        for name in (f"{prefix}.encoder.layers.{index}" for index in range(tower.num_hidden_layers)):
            for part in ("q", "k", "v", "out"):
                yield from list_layer(f"{name}.self_attn.{part}_proj", width, width)
            yield from (
                *list_layer(f"{name}.layer_norm1", width),
                *list_layer(f"{name}.layer_norm2", width),
                *list_mlp(name, tower),
            )
    head = "vision_model.head"
    yield from list_layer("vision_model.embeddings.patch_embedding", width, 3, vision.patch_size, vision.patch_size)
    yield from (
        *list_layer("vision_model.post_layernorm", width),
        *list_layer(f"{head}.layernorm", width),
        *list_mlp(head, vision),
    )
    yield from (
        (f"{head}.attention.in_proj_weight", (3 * width, width)),
        (f"{head}.attention.in_proj_bias", (3 * width,)),
    )
    yield from ((f"{head}.probe", (1, 1, width)), *list_layer(f"{head}.attention.out_proj", width, width))
    yield from (*list_layer("text_model.final_layer_norm", width), *list_layer("text_model.head", width, width))
    yield TOKEN_EMBEDDINGS, (vocab_size, width)
