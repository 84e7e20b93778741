"""Measure how bfloat16 and FP8 change SmolVLM2-256M's ranking, on a CPU.

    python scripts/simulate_precisions.py VIDEO...

Each video gives seven frames, 48 apart, from its middle, and five windows slide over them. bfloat16 is PyTorch's own.
FP8 is the torch backend's layers, with the rounded operands multiplied in float32.
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

from vadscore import Scorer
from vadscore.engine.generative.chat import FrameLayout
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.options import SAMPLINGS
from vadscore.kernels.readouts import compute_readout
from vadscore.models import fp8
from vadscore.models.graphs import load_graphs

FRAME_COUNT = 7
FRAME_STRIDE = 48
WINDOWS = [np.clip(np.arange(8) + shift, 0, FRAME_COUNT - 1) for shift in range(-3, 2)]


def read_frames(path, prompt):
    with closing(open_video(Path(path))) as video_source:
        frames = list(video_source.frames())
    indices = np.clip(len(frames) // 2 + FRAME_STRIDE * (np.arange(FRAME_COUNT) - FRAME_COUNT // 2), 0, len(frames) - 1)
    return torch.from_numpy(np.stack([prompt.sampling.resize_frame(frames[index].rgb()) for index in indices]))


def encode_clips(vision, clips):
    return [torch.cat([vision(frame[None, None]) for frame in clip]) for clip in clips]


def score_windows(decoder, encoded, prompt):
    inputs = [torch.as_tensor(array) for array in prompt.tree.inputs.values()]
    log_probs = (decoder(clip[window].flatten(0, 1)[None], *inputs)[0] for clip in encoded for window in WINDOWS)
    return [prompt.tree.sum_answer_logliks(row.numpy(), prompt.questions) for row in log_probs]


def multiply_in_float32(rows, scales, weight, weight_scales):
    return ((rows.float() @ weight.float().T) * scales * weight_scales.T).bfloat16()


def print_differences(name, exact, actual):
    for question in exact[0]:
        logliks = [np.array([unit[question] for unit in units]) for units in (exact, actual)]
        scores = [compute_readout(loglik, question.values, "prob") for loglik in logliks]
        loglik_errors = abs(logliks[0] - logliks[1])
        score_errors = abs(scores[0] - scores[1])
        print(
            f"{name:5} {question.name:9} "
            f"log-likelihood: mean {loglik_errors.mean():.3f}, max {loglik_errors.max():.3f}; "
            f"score: mean {score_errors.mean():.4f}, max {score_errors.max():.4f}, "
            f"spread of the scores {scores[0].std():.4f}; "
            f"rank correlation {spearmanr(*scores).statistic:.3f} over {len(exact)} units",
            flush=True,
        )


@torch.no_grad()
def main(videos):
    scorer = Scorer(scales=["yes-no", "float-11"], device="cpu")
    prompt = scorer.generative.prompts.get_prompt(FrameLayout((240, 320), 30.0, SAMPLINGS["grid"]), scorer.questions)
    vision, decoder = load_graphs(scorer.runtime_config.checkpoint, "fp32", "cpu")
    clips = [read_frames(path, prompt) for path in videos]
    exact = score_windows(decoder, encode_clips(vision, clips), prompt)
    vision, decoder = load_graphs(scorer.runtime_config.checkpoint, "bf16", "cpu")
    encoded = encode_clips(vision, clips)
    print_differences("bf16", exact, score_windows(decoder, encoded, prompt))
    fp8.quantise_layers(decoder, lambda full: fp8.Fp8Linear(full, multiply_in_float32))
    print_differences("fp8", exact, score_windows(decoder, encoded, prompt))


if __name__ == "__main__":
    main(sys.argv[1:])
