"""The default model's int8 image tower on the AVX2 kernels, beside ONNX Runtime. Run with `pytest -s`."""

import itertools
import time

import av
import numpy as np
import pytest
from PIL import Image
from scipy.stats import spearmanr

from vadscore.engine.dual_encoder.image_tower import draw_calibration_images
from vadscore.engine.dual_encoder.pooling import build_classifier
from vadscore.engine.dual_encoder.sentences import TextTower
from vadscore.export import sessions
from vadscore.export.avx2_session import is_avx2_preferred
from vadscore.export.directory import get_graph_directory
from vadscore.models.checkpoint import SMALL_DUAL_ENCODER, find_checkpoint
from vadscore.models.siglip import Siglip
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.store.questions import read_questions

FRAMES_PER_VIDEO = 5


def read_frames(path, side):
    with av.open(path) as container:
        frames = itertools.islice(container.decode(video=0), 0, 32 * FRAMES_PER_VIDEO, 32)
        return [np.array(frame.to_image().resize((side, side), Image.Resampling.BILINEAR)) for frame in frames]


@pytest.mark.skipif(not is_avx2_preferred(), reason="needs a CPU with AVX2 and without VNNI")
def test_avx2_kernels_are_faster_than_onnx_runtime_and_rank_like_float32(shared, monkeypatch):
    checkpoint = find_checkpoint(SMALL_DUAL_ENCODER)
    model = Siglip(checkpoint.directory)
    paths = sorted([*(shared / "clips").glob("*.mp4"), *(shared / "scenes" / "ordinary").glob("*.mp4")])
    frames = [frame for path in paths for frame in read_frames(path, model.vision.image_size)]

    def load_session(precision):
        directory = get_graph_directory(checkpoint, precision, lambda: draw_calibration_images(model))
        return sessions.create_cpu_session(directory / "image.onnx", thread_count=1)

    towers = {"kernels": load_session("int8"), "float32": load_session("fp32")}
    monkeypatch.setattr(sessions, "is_avx2_preferred", lambda: False)
    towers["onnxruntime"] = load_session("int8")
    durations = {name: [] for name in towers}
    embeddings = {name: [] for name in towers}
    for frame, (name, session) in itertools.product(frames, towers.items()):
        start = time.process_time()
        embeddings[name].append(session.run(None, {"images": frame[None]})[0][0])
        durations[name].append(time.process_time() - start)

    question = read_questions("incidents")[0]
    classifier = build_classifier(question, TextTower(checkpoint, model).embed_question(question), model.logit_scale)
    motion = np.zeros(len(frames), np.float32)
    normal_loglik = {
        name: classifier.compute_loglik(quantize_embeddings(np.array(values)), motion)[:, 0]
        for name, values in embeddings.items()
    }
    milliseconds = {name: round(1000 * float(np.median(values))) for name, values in durations.items()}
    correlations = {name: spearmanr(values, normal_loglik["float32"])[0] for name, values in normal_loglik.items()}
    print(f"\n{len(frames)} frames; CPU ms a frame: {milliseconds}; rank correlation with float32: {correlations}")
    assert milliseconds["onnxruntime"] >= 1.25 * milliseconds["kernels"]
    assert correlations["kernels"] >= 0.99
