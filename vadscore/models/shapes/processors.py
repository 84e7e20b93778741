"""A shape's config and processor, with the published settings and prompt layout but a synthetic tokeniser."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from transformers.models.smolvlm.processing_smolvlm import DEFAULT_CHAT_TEMPLATE

from vadscore.models.shapes.configs import ConfigFields, Shape

_TOKENIZER_CORPUS = [
    "User: Assistant: Yes No "
    "Does this video show an anomalous event, such as a crime, violence, a fire or an accident?",
    "You are provided the following series of eight frames from a [H:MM:SS] video.\nFrame from Answer with one number",
]
"""Its words become single tokens, which brings prompts near their real lengths."""
_HALF_NORMALISATION = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_CHATML_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_QWEN_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
_QWEN_MEDIA = ("<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>")

ProcessorAndTokens = tuple[Any, dict[str, str]]
"""A processor, and the tokens whose ids the config holds."""


def write_config_files(shape: Shape, directory: Path) -> Any:
    """Write every file of a checkpoint but its weights, and return its config."""
    processor, tokens = _PROCESSOR_BUILDERS[shape.model_type](shape)
    ids = {name: processor.tokenizer.convert_tokens_to_ids(token) for name, token in tokens.items()}
    text = {"vocab_size": len(processor.tokenizer), **shape.text}
    fields = deepcopy({"vision_config": shape.vision, "text_config": text, **shape.rest, **ids})
    config = tf.AutoConfig.for_model(shape.model_type, **fields)
    processor.save_pretrained(directory)
    config.save_pretrained(directory)
    return config


def _train_tokenizer(special: list[str], **roles: Any) -> Any:
    """Byte-level BPE that splits digits, as the real ones do."""
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=420, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_TOKENIZER_CORPUS, trainer)
    return tf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def _train_qwen_tokenizer(*media: str, **roles: Any) -> Any:
    return _train_tokenizer(
        [*_CHATML_TOKENS, *media], eos_token=_CHATML_TOKENS[2], pad_token=_CHATML_TOKENS[0], **roles
    )


def _build_chat_template(
    image: str, video: str, role: str = "\n", text: str = "", end: str = "\n", system: str = ""
) -> str:
    """ChatML. `role` follows a turn's role, `text` comes before its text, and `end` follows the turn."""
    parts = {"image": image, "video": video, "text": text}
    return (
        f"{{{{ {system!r} }}}}{{% for turn in messages %}}{{{{ '<|im_start|>' ~ turn.role ~ {role!r} }}}}"
        f"{{% for part in turn.content %}}{{{{ {parts!r}[part.type] ~ part.get('text', '') }}}}{{% endfor %}}"
        f"{{{{ '<|im_end|>' ~ {end!r} }}}}{{% endfor %}}"
        "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
    )


def _get_size_fields(shape: Shape) -> ConfigFields:
    return {"size": dict.fromkeys(("height", "width"), shape.vision["image_size"])}


def _count_patches_per_side(shape: Shape) -> int:
    return int(shape.vision["image_size"] // shape.vision["patch_size"])


def _build_smolvlm_processor(shape: Shape) -> ProcessorAndTokens:
    special = ["<|im_start|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>", "<pad>"]
    side = shape.vision["image_size"]
    sizes = {"size": {"longest_edge": 2048 if side == 512 else 48}, "max_image_size": {"longest_edge": side}}
    processor = tf.SmolVLMProcessor(
        tf.SmolVLMImageProcessor(**sizes),
        _train_tokenizer(special, bos_token=special[0], eos_token=special[1], pad_token="<pad>"),
        tf.SmolVLMVideoProcessor(**sizes, num_frames=64, fps=1),
        image_seq_len=(_count_patches_per_side(shape) // shape.rest["scale_factor"]) ** 2,
        chat_template=DEFAULT_CHAT_TEMPLATE,
    )
    return processor, {"image_token_id": "<image>", "pad_token_id": "<pad>"}


def _build_internvl_processor(shape: Shape) -> ProcessorAndTokens:
    roles = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
        "video_token": "<video>",
    }
    processor = tf.InternVLProcessor(
        tf.GotOcr2ImageProcessor(
            **_get_size_fields(shape), image_mean=IMAGENET_DEFAULT_MEAN, image_std=IMAGENET_DEFAULT_STD
        ),
        _train_qwen_tokenizer(*roles.values(), extra_special_tokens=roles),
        tf.InternVLVideoProcessor(),  # Its defaults do not match the tower, as in the published checkpoint.
        image_seq_length=(_count_patches_per_side(shape) // 2) ** 2,
        chat_template=_build_chat_template("<IMG_CONTEXT>\n", "<video>\n"),
    )
    return processor, {"image_token_id": "<IMG_CONTEXT>"}


def _build_qwen3_vl_processor(shape: Shape) -> ProcessorAndTokens:
    processor = tf.Qwen3VLProcessor(
        tf.Qwen2VLImageProcessor(
            size={"shortest_edge": 65536, "longest_edge": 16777216}, patch_size=16, **_HALF_NORMALISATION
        ),
        _train_qwen_tokenizer(*_QWEN_TOKENS.values()),
        tf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 25165824}),
        chat_template=_build_chat_template(*_QWEN_MEDIA),
    )
    return processor, _QWEN_TOKENS


def _build_qwen2_5_vl_processor(shape: Shape) -> ProcessorAndTokens:
    size = {"shortest_edge": 3136, "longest_edge": 12845056}
    processor = tf.Qwen2_5_VLProcessor(
        tf.Qwen2VLImageProcessor(size=size),
        _train_qwen_tokenizer(*_QWEN_TOKENS.values()),
        tf.Qwen2VLVideoProcessor(size=size),
        chat_template=_build_chat_template(
            *_QWEN_MEDIA, system="<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
        ),
    )
    return processor, _QWEN_TOKENS


def _build_llava_onevision_processor(shape: Shape) -> ProcessorAndTokens:
    processor = tf.LlavaOnevisionProcessor(
        tf.LlavaOnevisionImageProcessor(**_get_size_fields(shape), **_HALF_NORMALISATION),
        _train_qwen_tokenizer("<image>", "<video>"),
        tf.LlavaOnevisionVideoProcessor(**_get_size_fields(shape), **_HALF_NORMALISATION),
        num_image_tokens=_count_patches_per_side(shape) ** 2,
        vision_feature_select_strategy="full",
        chat_template=_build_chat_template("<image>", "<video>", role=" ", text="\n", end=""),
    )
    return processor, {"image_token_index": "<image>", "video_token_index": "<video>"}


_PROCESSOR_BUILDERS: dict[str, Callable[[Shape], ProcessorAndTokens]] = {
    "smolvlm": _build_smolvlm_processor,
    "internvl": _build_internvl_processor,
    "qwen3_vl": _build_qwen3_vl_processor,
    "qwen2_5_vl": _build_qwen2_5_vl_processor,
    "llava_onevision": _build_llava_onevision_processor,
}
