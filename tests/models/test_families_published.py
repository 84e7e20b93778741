"""Properties of the published checkpoints: their sizes, their prompts, and the defects of their files."""

import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.backends import load_backend
from tests.models.test_families import LAYOUTS, QUESTIONS, WORDS, ReferenceModel, assert_close, build_windows
from tests.tiny import write_tiny_checkpoint
from vadscore.engine.generative.chat import ChatFormatter, FrameLayout
from vadscore.engine.generative.prompts import PromptCache
from vadscore.engine.video.options import SAMPLINGS
from vadscore.errors import InputError, VadscoreError
from vadscore.models.checkpoint import find_checkpoint
from vadscore.models.families import FAMILIES
from vadscore.models.graphs import load_graphs
from vadscore.models.shapes import SHAPES, random_checkpoint
from vadscore.store.questions import Question

UCF = FrameLayout((240, 320), 30.0, SAMPLINGS["grid"])
YES_NO = QUESTIONS[:1]
get_random_checkpoint = cache(random_checkpoint)


def edit_json(path, change):
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


def assert_agrees_with_stock(directory, layout=LAYOUTS["strip"], questions=YES_NO):
    checkpoint = find_checkpoint(directory)
    (window,) = build_windows(checkpoint, layout, questions, count=1)
    assert_close(
        load_backend("torch", checkpoint, "fp32", "cpu").score_windows([window])[0],
        ReferenceModel(directory).score(window),
    )


@pytest.mark.parametrize(
    ("name", "parameters", "visual_tokens", "all_tokens"),
    [
        ("smolvlm2-256m", 256_484_928, 8 * 64, 668),
        ("smolvlm2-500m", 507_482_304, 8 * 64, 668),
        ("internvl3-8b", 7_944_373_760, 8 * 256, 2192),
        ("internvl3.5-8b", 8_528_318_464, 8 * 256, 2192),
        ("qwen3-vl-8b", 8_767_123_696, 4 * 8 * 10, 422),
        ("qwen2.5-vl-7b", 8_292_166_656, 4 * 9 * 11, None),
        ("llava-onevision-7b", 8_030_807_584, 8 * 196 + 1, None),
    ],
)
def test_random_checkpoint_published_shapes_have_published_sizes(name, parameters, visual_tokens, all_tokens):
    checkpoint = get_random_checkpoint(name)
    assert checkpoint.parameter_count == parameters
    prompt = PromptCache(checkpoint, 640 * 360).get_prompt(UCF, YES_NO)
    slots = np.array(prompt.tree.slots)
    assert (slots >= 0).sum() == visual_tokens
    if all_tokens:
        assert len(slots) == pytest.approx(all_tokens, rel=0.03)
    vision, decoder = load_graphs(checkpoint, "bf16", "meta")
    pixels = torch.empty(
        (8 // prompt.sampling.group_size, prompt.sampling.group_size, *prompt.sampling.sizes[-1], 3),
        dtype=torch.uint8,
        device="meta",
    )
    visual = vision(pixels).flatten(0, 1)
    assert len(visual) == slots.max() + 1
    assert visual.shape[1] == decoder.embed.embedding_dim * (4 if name == "qwen3-vl-8b" else 1)
    assert len(decoder.axes) == len(decoder.frequencies)


def test_random_checkpoint_any_dtype_or_process_has_same_weights():
    checkpoint = get_random_checkpoint("tiny-qwen3_vl")
    float32_model = checkpoint.load_model()
    bfloat16_model = pickle.loads(pickle.dumps(checkpoint)).load_model("bfloat16")
    for actual, reference in zip(float32_model.parameters(), bfloat16_model.parameters(), strict=True):
        assert reference.dtype == torch.bfloat16 and torch.equal(actual, reference.float()) and actual.std() > 0
    assert all(f"tiny-{family}" in SHAPES for family in FAMILIES)
    with pytest.raises(VadscoreError, match=r"unknown shape 'huge'; choose from .*qwen3-vl-8b"):
        random_checkpoint("huge")


@pytest.mark.parametrize(
    ("name", "size", "max_pixels", "expected"),
    [
        ("qwen3-vl-8b", (240, 320), 640 * 360, (256, 320)),
        ("qwen3-vl-8b", (1080, 1920), 640 * 360, (352, 640)),
        ("qwen3-vl-8b", (1920, 1080), 64 * 64, (64, 32)),
        ("qwen3-vl-8b", (16, 24), 640 * 360, (32, 64)),
        ("qwen2.5-vl-7b", (240, 320), 640 * 360, (252, 308)),
        ("qwen2.5-vl-7b", (1080, 1920), 640 * 360, (336, 616)),
        ("qwen2.5-vl-7b", (720, 1280), 1920 * 1080, (728, 1288)),
        ("internvl3.5-8b", (1080, 1920), 64 * 64, (448, 448)),
    ],
)
def test_sizes_max_pixels_limits_variable_size_towers(name, size, max_pixels, expected):
    assert get_random_checkpoint(name).family.sizes(size, 8, max_pixels) == [expected]
    assert PromptCache(get_random_checkpoint(name), max_pixels).get_max_pixels() == (
        max_pixels if "qwen" in name else None
    )


def test_sizes_qwen3_uses_separate_limits_for_clips_and_images():
    family = random_checkpoint("qwen3-vl-8b").family
    family.processor.video_processor.size["longest_edge"] = 8 * 128 * 128
    assert family.sizes((512, 512), 8, 640 * 360) == [(128, 128)]
    assert family.sizes((512, 512), 2, 640 * 360) == [(480, 480)]


def test_get_prompt_extreme_aspect_ratio_raises_input_error():
    with pytest.raises(InputError, match=r"cannot take frames of 4000×16: .*aspect ratio"):
        PromptCache(get_random_checkpoint("qwen3-vl-8b"), 640 * 360).get_prompt(replace(UCF, size=(16, 4000)), YES_NO)


def render_prompt_layout(name, layout):
    """A prompt, with each run of visual tokens as one star."""
    prompts = PromptCache(get_random_checkpoint(name), 640 * 360)
    tree = prompts.get_prompt(layout, (Question("q", "Fire?"),)).tree
    text = "".join(
        "*" * (before < 0) if slot >= 0 else prompts.chat.tokenizer.decode([token])
        for token, slot, before in zip(tree.tokens, tree.slots, [-1, *tree.slots], strict=False)
    )
    return text[: text.index("assistant\n", text.index("Fire?"))], prompts.chat.reply_prefix


def test_get_prompt_every_family_matches_published_layout():
    vision = "<|vision_start|>*<|vision_end|>"
    end = "Fire?<|im_end|>\n<|im_start|>"
    frames = "".join(f"Frame{number}: <img>*</img>\n" for number in range(1, 9))
    assert render_prompt_layout("internvl3.5-8b", UCF) == (f"<|im_start|>user\n{frames}{end}", "")
    for fps, times in {30.0: (1.0, 3.7, 6.3, 9.0), 10.0: (3.0, 11.0, 19.0, 27.0)}.items():
        pairs = "".join(f"<{time} seconds>{vision}" for time in times)
        assert render_prompt_layout("qwen3-vl-8b", replace(UCF, fps=fps)) == (f"<|im_start|>user\n{pairs}{end}", "")
    system = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    assert render_prompt_layout("qwen2.5-vl-7b", UCF) == (f"{system}<|im_start|>user\n{vision}{end}", "")
    # Its template puts a space after "assistant" in a finished turn. That space is no part of an answer.
    assert render_prompt_layout("llava-onevision-7b", UCF) == ("<|im_start|>user *\nFire?<|im_end|><|im_start|>", "")


@pytest.mark.parametrize(("fps", "steps"), [(30.0, [0, 5, 10, 15]), (10.0, [0, 15, 30, 45]), (30.01, [0, 4, 9, 14])])
def test_positions_qwen25_counts_half_seconds(fps, steps):
    checkpoint = get_random_checkpoint("tiny-qwen2_5_vl")
    (window,) = build_windows(checkpoint, replace(UCF, size=(56, 56), fps=fps), YES_NO, count=1)
    tree = window.prompt.tree
    times = np.unique(np.array(tree.positions)[0, np.array(tree.slots) >= 0])
    assert (times - times[0]).tolist() == steps
    after = np.flatnonzero(np.array(tree.slots) >= 0)[-1] + 1
    assert [axis[after] for axis in tree.positions] == [times[-1] + 1] * 3
    # Seconds that were rounded to bfloat16 would put the stock model's frames elsewhere.
    stock = load_backend("transformers", checkpoint, "bf16", "cpu")
    assert stock._build_inputs("?", [window])["second_per_grid_ts"].dtype == torch.float32


@pytest.mark.parametrize("think_prefix", ["", "<think>\n"])
def test_render_prompt_empty_think_block_belongs_to_prompt(think_prefix):
    family = random_checkpoint("tiny-qwen3_vl").family
    family.processor.chat_template = (
        "{% for turn in messages %}<|im_start|>{{ turn.role ~ '\n' }}"
        "{{ '<think>\n\n</think>\n\n' if turn.role == 'assistant' }}"
        "{% for part in turn.content %}{{ part.get('text', '<|vision_start|><|video_pad|><|vision_end|>') }}"
        "{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}"
        f"{{{{ '<|im_start|>assistant\n{think_prefix}' if add_generation_prompt }}}}"
    )
    chat = ChatFormatter(family)
    assert chat.render_prompt("Fire?", UCF).endswith("Fire?<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")
    assert chat.tokenizer.batch_decode(chat.tokenise_answers(WORDS)) == [
        f"{answer}<|im_end|>" for answer in WORDS.answers
    ]


def test_score_normalising_tokeniser_matches_reference(tmp_path):
    write_tiny_checkpoint("qwen3_vl", tmp_path)
    edit_json(tmp_path / "tokenizer.json", lambda tokenizer: tokenizer.update(normalizer={"type": "NFC"}))
    assert_agrees_with_stock(tmp_path, questions=(Question("cafe", "Is the cafe\u0301 on fire?"), *YES_NO))


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen2_5_vl"])
def test_patch_qwen_float16_keeps_tower_in_float32(family, tmp_path):
    weights = load_file(write_tiny_checkpoint(family, tmp_path) / "model.safetensors")
    for name in weights:
        if "blocks.0.mlp" in name and name.endswith("weight"):
            weights[name] *= 1000  # The weights fit float16, and their products do not.
    save_file(weights, tmp_path / "model.safetensors")
    checkpoint = find_checkpoint(tmp_path)
    (window,) = build_windows(checkpoint, LAYOUTS["strip"], YES_NO, count=1)
    reference_model = ReferenceModel(tmp_path)
    expected = reference_model.score(window)
    for name in ("torch", "transformers"):
        assert_close(load_backend(name, checkpoint, "fp16", "cpu").score_windows([window])[0], expected, 0.05)
    reference_model.model.half()
    assert not np.isfinite(reference_model.score(window)[YES_NO[0]]).any()


def test_internvl_video_settings_come_from_image_processor():
    checkpoint = get_random_checkpoint("internvl3.5-8b")
    published = json.loads((checkpoint.directory / "processor_config.json").read_text())["video_processor"]
    assert published["size"] == {"height": 384, "width": 384} and published["image_std"][0] > 0.26
    inputs = ChatFormatter(checkpoint.family).build_inputs("<video>", UCF, [[np.zeros((448, 448, 3), np.uint8)] * 8])
    assert inputs["pixel_values"][0, :, 0, 0] == pytest.approx([-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225])


def test_score_internvl3_older_config_matches_reference(tmp_path, monkeypatch):
    """Qwen2 with dynamic RoPE, the larger tower's norms, and no top-level `tie_word_embeddings`."""
    tiny = SHAPES["tiny-internvl"]
    vision = tiny.vision | {"norm_type": "rms_norm", "use_qk_norm": True, "use_mean_pooling": False}
    monkeypatch.setitem(SHAPES, "tiny-internvl", replace(tiny, vision=vision, text=SHAPES["tiny-llava_onevision"].text))

    def make_older(config):
        del config["tie_word_embeddings"], config["text_config"]["rope_parameters"]
        config["text_config"] |= {"rope_theta": 100.0, "rope_scaling": {"type": "dynamic", "factor": 2.0}}

    edit_json(write_tiny_checkpoint("internvl", tmp_path) / "config.json", make_older)
    assert_agrees_with_stock(tmp_path)
    _, decoder = load_graphs(find_checkpoint(tmp_path), "fp32", "cpu")
    assert not torch.equal(decoder.head.weight, decoder.embed.weight)


def test_score_qwen25_flat_config_matches_reference(tmp_path):
    def flatten(config):
        text = config.pop("text_config")
        del text["model_type"], text["rope_parameters"], text["layer_types"]
        config |= text | {"rope_theta": 100.0, "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
        config |= {"sliding_window": 32768, "use_sliding_window": False}
        config["vision_config"].pop("rope_parameters", None)

    edit_json(write_tiny_checkpoint("qwen2_5_vl", tmp_path) / "config.json", flatten)
    (tmp_path / "processor_config.json").unlink()
    settings = {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2}
    settings |= {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": "Qwen2_5_VLProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert find_checkpoint(tmp_path).family.sizes((240, 320), 8, 640 * 360) == [(252, 308)]
    assert_agrees_with_stock(tmp_path)


@pytest.mark.parametrize("family", ["internvl", "llava_onevision"])
def test_score_earlier_feature_layer_matches_reference(family, tmp_path):
    edit_json(
        write_tiny_checkpoint(family, tmp_path) / "config.json", lambda config: config.update(vision_feature_layer=-2)
    )
    assert_agrees_with_stock(tmp_path)


def test_load_backend_internvl_mixture_of_experts_requires_transformers(monkeypatch):
    tiny = SHAPES["tiny-internvl"]
    experts = {"model_type": "qwen3_moe", "num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    monkeypatch.setitem(SHAPES, "tiny-internvl", replace(tiny, text=tiny.text | experts))
    checkpoint = random_checkpoint("tiny-internvl")
    with pytest.raises(VadscoreError, match="decoder is a qwen3_moe; choose the transformers backend"):
        load_backend("torch", checkpoint, "fp32", "cpu")
    (actual,) = load_backend("transformers", checkpoint, "fp32", "cpu").score_windows(
        build_windows(checkpoint, UCF, YES_NO, 1)
    )
    assert np.isfinite(actual[YES_NO[0]]).all()
