"""Windows of synthetic frames, and their reference log-likelihoods from the torch backend on a CPU."""

import numpy as np
import pytest
import torch

from tests.backends import load_backend
from tests.factories.videos import render_frame
from vadscore.engine.generative.chat import FrameLayout
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import build_window
from vadscore.models.shapes import SHAPES
from vadscore.store.questions import build_questions

TINY_SHAPES = [name for name in SHAPES if name.startswith("tiny") and name != "tiny-siglip"]
ONE_BRANCH = ["yes-no"]
MANY_BRANCHES = ["yes-no", "float-11"]


def make_windows(scorer, count, scales=MANY_BRANCHES, size=(48, 64), fps=30.0, seed=0):
    prompt = scorer.generative.prompts.get_prompt(FrameLayout(size, fps, SAMPLINGS["grid"]), build_questions(scales))
    clips = [[render_frame(9 * unit + index, size, seed) for index in range(8)] for unit in range(count)]
    return [build_window(frames, prompt) for frames in clips]


def stack_logliks(logliks):
    return np.array([np.concatenate(list(unit.values())) for unit in logliks])


def score_reference(scorer, *arguments, **options):
    """Score one unit at a time, with unfused layers and no padding."""
    backend = load_backend("torch", scorer.runtime_config.checkpoint, "fp32", "cpu")
    return stack_logliks(backend.score_windows([window])[0] for window in make_windows(scorer, *arguments, **options))


def skip_unless_gpu_supports(precision):
    if torch.cuda.get_device_capability() < {"fp8": (8, 9), "bf16": (8, 0)}.get(precision, (0, 0)):
        pytest.skip(f"this GPU has no {precision}")
