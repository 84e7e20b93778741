"""Runs of a dual encoder, whose embeddings separate incidents along one axis better than the question does."""

import numpy as np

from tests.factories.runs import make_metadata, make_rows
from vadscore.kernels.readouts import log_softmax
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.store.metadata import MIDDLE_FRAME
from vadscore.store.questions import read_questions
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter

INCIDENT = read_questions("incidents")[0]


def write_embedded_run(run, names, seed=0, units=12, width=32, signal=1.0, questions=(INCIDENT,), **metadata):
    """Every second video has an incident in its middle third. Returns each video's mask of frames."""
    random = np.random.default_rng(seed)
    masks = {}
    with RunWriter(run, make_metadata(questions, sampling=MIDDLE_FRAME, **metadata), flush_interval_s=np.inf) as writer:
        for index, name in enumerate(names):
            anomalous = (np.arange(units) * 3 // units == 1) & bool(index % 2)
            vectors = random.normal(0, 0.5, width) + 0.3 * random.standard_normal((units, width), np.float32)
            vectors[:, 0] += 3 * signal * anomalous
            logits = random.normal(0, 1, (units, len(INCIDENT.answers)))
            logits[:, 0] += 5 - 1.5 * anomalous
            rows = make_rows(questions[0], log_softmax(logits), embeddings=quantize_embeddings(vectors))
            writer.append_rows(Video(name, f"{name}.mp4", fps=30.0, frame_count=16 * units), rows)
            masks[name] = np.repeat(anomalous, 16)
    return masks
