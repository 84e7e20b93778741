"""Synthetic inputs for calibrating a generative model without user video."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.generative.chat import FrameLayout
from vadscore.engine.generative.prompts import PromptCache
from vadscore.engine.video import synthetic
from vadscore.engine.video.options import SAMPLINGS
from vadscore.engine.video.windows import build_window
from vadscore.models.checkpoint import Checkpoint
from vadscore.store.questions import build_questions

CALIBRATION_QUESTIONS = build_questions(["yes-no", "float-11"])
"""Two branches, one of them with answers of several tokens."""


def build_calibration_inputs(checkpoint: Checkpoint) -> tuple[NDArray[np.uint8], dict[str, NDArray[Any]]]:
    """Return the vision graph's pixels and the language graph's inputs for the middle of the demo clip."""
    layout = FrameLayout((synthetic.HEIGHT, synthetic.WIDTH), float(synthetic.FPS), SAMPLINGS["grid"])
    frames = synthetic.decode_street_frames([synthetic.FRAME_COUNT // 2 + offset for offset in layout.offsets])
    window = build_window(frames, PromptCache(checkpoint).get_prompt(layout, CALIBRATION_QUESTIONS))
    return np.array([group.load_pixels() for group in window.groups]), window.prompt.tree.inputs
