"""Every family against transformers' own class and processor, with one plain forward pass for each answer."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.backends import load_backend
from tests.factories.videos import render_frame, write_clip
from tests.tiny import write_tiny_checkpoint
from vadscore.engine.generative.chat import FrameLayout
from vadscore.engine.generative.prompts import PromptCache
from vadscore.engine.scorer import Scorer
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import build_window
from vadscore.errors import VadscoreError
from vadscore.models.checkpoint import find_checkpoint
from vadscore.models.families import FAMILIES
from vadscore.models.graphs import load_graphs
from vadscore.models.shapes import SHAPES
from vadscore.models.shapes.processors import write_config_files
from vadscore.store.questions import Question, build_questions

WORDS = Question("words", "How many people are there?", ("1", "10", "a crowd"))
"""One answer is a prefix of another, so every answer includes the end-of-turn token."""
QUESTIONS = build_questions(["yes-no", "float-11"], question_source=[WORDS])
LAYOUTS = {
    # Qwen2.5-VL's tiles are cut short at both edges, are whole, and are larger than the frame.
    "landscape": FrameLayout((170, 250), 30.0, SAMPLINGS["grid"]),
    "portrait": FrameLayout((224, 112), 7.0, SAMPLINGS["even"]),
    "strip": FrameLayout((30, 150), 25.0, SAMPLINGS["grid"]),
    "image": FrameLayout((90, 130)),
}


class ReferenceModel:
    """The stock model, used as documented: no cache, no shared prefix, and no vadscore code."""

    def __init__(self, directory):
        self.processor = AutoProcessor.from_pretrained(directory)
        self.model = AutoModelForImageTextToText.from_pretrained(directory)
        self.family = self.model.config.model_type
        self.tokenizer = self.processor.tokenizer
        if self.family in ("qwen3_vl", "qwen2_5_vl"):
            pytest.importorskip("transformers", "5.27", reason="earlier releases have defects that the families patch")
        self.reply_prefix, self.end = (" ", "<end_of_utterance>") if self.family == "smolvlm" else ("", "<|im_end|>")

    def build_inputs(self, text, layout, frames, **options):
        is_clip = layout.offsets or self.family == "llava_onevision"
        content = [{"type": "video" if is_clip else "image"}, {"type": "text", "text": text}]
        prompt = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        if self.family == "internvl":
            images = self.processor.image_processor
            options |= {"size": dict(images.size), "image_mean": images.image_mean, "image_std": images.image_std}
        if is_clip:
            indices = [offset + 150 for offset in layout.offsets] or [0]
            clip = {"total_num_frames": 300, "fps": layout.fps, "duration": 300 / layout.fps, "frames_indices": indices}
            options |= {"videos": [np.stack(frames)], "video_metadata": [clip], "do_sample_frames": False}
        else:
            untiled_options = {"smolvlm": {"do_image_splitting": False}, "internvl": {"crop_to_patches": False}}
            options |= {"images": [frames[0]], **untiled_options.get(self.family, {})}
        return self.processor(text=[prompt], return_tensors="pt", **options)

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.inference_mode()
    def compute_log_probabilities(self, inputs, tokens):
        """Log-probabilities after the prompt and after each of these tokens."""
        extra_tokens = torch.tensor([tokens], dtype=torch.int64)
        extended = dict(inputs)
        for name, tail in {
            "input_ids": extra_tokens,
            "attention_mask": extra_tokens * 0 + 1,
            "mm_token_type_ids": extra_tokens * 0,
        }.items():
            if name in inputs:
                extended[name] = torch.cat([inputs[name], tail], dim=1)
        return self.model(**extended, use_cache=False).logits[0, -len(tokens) - 1 :].double().log_softmax(-1)

    def compute_loglik(self, inputs, answer, before=()):
        steps = self.compute_log_probabilities(inputs, [*before, *answer[:-1]])[len(before) :]
        return steps[range(len(answer)), answer].sum().item()

    def score(self, window, resized=True):
        logliks = {}
        for question in window.prompt.questions:
            inputs = self.build_inputs(question.text, window.prompt.layout, window.load_pixels(), do_resize=not resized)
            end = self.end if question == WORDS else ""
            logliks[question] = [
                self.compute_loglik(inputs, self.encode(self.reply_prefix + answer + end))
                for answer in question.answers
            ]
        return logliks


def build_windows(checkpoint, layout, questions=QUESTIONS, count=2):
    prompt = PromptCache(checkpoint, 640 * 360).get_prompt(layout, questions)
    return [
        build_window([render_frame(7 * index, layout.size, seed) for index in range(len(layout.offsets) or 1)], prompt)
        for seed in range(count)
    ]


def assert_close(actual, expected, tolerance=5e-5):
    assert actual.keys() == expected.keys()
    for question in expected:
        np.testing.assert_allclose(actual[question], expected[question], rtol=0, atol=tolerance)


@pytest.fixture(scope="module", params=FAMILIES)
def checkpoint(request, tmp_path_factory):
    return find_checkpoint(write_tiny_checkpoint(request.param, tmp_path_factory.mktemp(request.param)))


@pytest.fixture(scope="module")
def reference_model(checkpoint):
    return ReferenceModel(checkpoint.directory)


@pytest.fixture(scope="module")
def expected(checkpoint, reference_model):
    return cache(lambda layout: reference_model.score(build_windows(checkpoint, layout)[1]))


@pytest.mark.parametrize("name", ["torch", "transformers", "onnx"])
def test_score_every_backend_matches_reference_forward_pass(checkpoint, expected, name):
    backend = load_backend(name, checkpoint, "fp32", "cpu")
    for layout in LAYOUTS.values():
        other, actual = backend.score_windows(build_windows(checkpoint, layout))
        assert_close(actual, expected(layout))
        assert abs(other[WORDS] - actual[WORDS]).max() > 1e-3, "the frames must matter"


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_load_pixels_every_layout_matches_processor_resize(checkpoint, reference_model, layout):
    prompts = PromptCache(checkpoint, 640 * 360)
    prompt = prompts.get_prompt(layout, (WORDS,))
    text = WORDS.text
    frames = [render_frame(index, layout.size) for index in range(len(layout.offsets) or 1)]
    actual = prompts.chat.build_inputs(
        prompts.chat.render_prompt(text, layout), layout, [build_window(frames, prompt).load_pixels()]
    )
    reference = reference_model.build_inputs(text, layout, frames)
    assert actual["input_ids"].tolist() == reference["input_ids"].tolist()
    name = next(name for name in reference if name.startswith("pixel_values"))
    # torchvision's filters round differently from Pillow's. A grey level is 0.008 to 0.018 here.
    assert actual[name].shape == reference[name].shape
    assert (actual[name] - reference[name]).abs().mean() < 0.004


def test_score_cached_visual_tokens_matches_transformers(checkpoint, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 100, (64, 96))
    units, stock_units = (
        list(Scorer(checkpoint, backend=name, device="cpu", min_mass=0, batch_size=size).score(clip))
        for name, size in (("torch", 3), ("transformers", 1))
    )
    assert len(units) == 7
    for actual, reference in zip(units, stock_units, strict=True):
        assert_close(actual.loglik, reference.loglik)


def test_write_and_explain_match_greedy_reference(checkpoint, reference_model, monkeypatch):
    monkeypatch.setattr("vadscore.engine.generative.stock.MAX_SENTENCE_TOKENS", 6)
    backend = load_backend("transformers", checkpoint, "fp32", "cpu")
    question = QUESTIONS[1]
    # A batch of another size and shape comes first, since the stock model caches its position offsets.
    backend.score_windows(build_windows(checkpoint, LAYOUTS["strip"], count=3))
    window, other = build_windows(checkpoint, LAYOUTS["portrait"])
    inputs = reference_model.build_inputs(question.text, window.prompt.layout, window.load_pixels(), do_resize=False)
    written = []
    while len(written) < 6 and written[-1:] != reference_model.encode(reference_model.end):
        written.append(reference_model.compute_log_probabilities(inputs, written)[-1].argmax().item())
    text = reference_model.tokenizer.decode(written, skip_special_tokens=True)
    assert backend.generate_window_replies([other, window], question.text, 6)[1] == " ".join(text.split())

    sentence, actual = backend.explain_and_score(window, question)
    assert sentence and text.strip().startswith(sentence)
    before = reference_model.encode(f"{reference_model.reply_prefix}{sentence} Answer:")
    reference = [
        reference_model.compute_loglik(inputs, reference_model.encode(f" {answer}"), before)
        for answer in question.answers
    ]
    np.testing.assert_allclose(actual, reference, rtol=0, atol=5e-5)


def test_vision_tower_has_static_shapes_and_independent_groups(checkpoint):
    vision, _ = load_graphs(checkpoint, "fp32", "cpu")
    shape = (3, checkpoint.family.group, *checkpoint.family.sizes((170, 250), 8, 640 * 360)[-1], 3)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8))
    together = vision(pixels)
    torch.testing.assert_close(together, torch.cat([vision(group[None]) for group in pixels]), atol=1e-4, rtol=1e-5)
    # Meta tensors hold no values, so a shape or a branch that depends on one fails.
    assert vision.to("meta")(pixels.to("meta")).shape == together.shape


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.3), ("fp16", 0.05)])
def test_score_half_precision_is_close_to_float32(checkpoint, expected, precision, tolerance):
    for name in ("torch", "transformers"):
        actual = load_backend(name, checkpoint, precision, "cpu").score_windows(
            build_windows(checkpoint, LAYOUTS["strip"])
        )[1]
        assert_close(actual, expected(LAYOUTS["strip"]), tolerance)


def test_scorer_unlisted_family_uses_transformers_backend(tmp_path):
    import transformers

    base_config = write_config_files(SHAPES["tiny-qwen2_5_vl"], tmp_path)
    parts = AutoProcessor.from_pretrained(tmp_path)
    transformers.Qwen2VLProcessor(
        parts.image_processor, parts.tokenizer, parts.video_processor, chat_template=parts.chat_template
    ).save_pretrained(tmp_path)
    config = transformers.Qwen2VLConfig(
        vision_config={"depth": 1, "embed_dim": 32, "num_heads": 2, "hidden_size": 64, "initializer_range": 0.2},
        text_config=SHAPES["tiny-qwen2_5_vl"].text | {"vocab_size": len(parts.tokenizer), "initializer_range": 0.2},
        **{name: value for name, value in base_config.to_dict().items() if name.endswith("_token_id")},
    )
    torch.manual_seed(0)
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(tmp_path)

    scorer = Scorer(tmp_path, device="cpu", min_mass=0)
    reference_model = ReferenceModel(tmp_path)
    assert scorer.runtime_config.backend == "transformers"
    assert len(list(scorer.score(write_clip(tmp_path / "clip.mp4", 20)))) == 2
    for layout in (replace(LAYOUTS["portrait"], size=(100, 70)), LAYOUTS["image"]):
        windows = build_windows(scorer.runtime_config.checkpoint, layout)
        assert_close(scorer.backend.score_windows(windows)[1], reference_model.score(windows[1], resized=False))
    with pytest.raises(VadscoreError, match="qwen2_vl model, which only the transformers backend runs"):
        Scorer(tmp_path, backend="onnx")
