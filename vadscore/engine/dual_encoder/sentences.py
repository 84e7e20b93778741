"""The text tower: sentences as embeddings. It runs in float32 on the CPU, whatever runs the image tower."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.onnx import OnnxRuntime
from vadscore.engine.backends.runtime import Graph
from vadscore.export.directory import GRAPHS_VERSION, get_graph_directory
from vadscore.models.cache import get_or_compute
from vadscore.models.checkpoint import Checkpoint
from vadscore.models.siglip import Siglip
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.store.questions import Question

TEXT = Graph("text", "token_embeddings")


class TextTower:
    """The graph is loaded only for sentences that the cache lacks."""

    def __init__(self, checkpoint: Checkpoint, model: Siglip) -> None:
        self._checkpoint = checkpoint
        self._model = model

    def embed_question(self, question: Question) -> list[NDArray[np.int16]]:
        """For each answer, the embeddings of its sentences."""
        return [
            self.embed_sentences([question.text.replace("{}", sentence) for sentence in sentences])
            for sentences in question.sentences
        ]

    def embed_sentences(self, sentences: Sequence[str]) -> NDArray[np.int16]:
        """[sentences, width]."""
        key = self._checkpoint.revision, GRAPHS_VERSION, list(sentences)
        embeddings = get_or_compute("sentences", key, partial(self._run_graph, sentences))
        return np.array(embeddings, np.int16).reshape(-1, self._model.vision.hidden_size)

    def _run_graph(self, sentences: Sequence[str]) -> list[list[int]]:
        if not sentences:
            return []
        token_embeddings = self._model.read_token_embeddings(self._model.tokenise(sentences))
        embeddings = np.array(self._runtime.run(TEXT, [[tokens] for tokens in token_embeddings]))
        return list(quantize_embeddings(embeddings).tolist())

    @cached_property
    def _runtime(self) -> OnnxRuntime:
        return OnnxRuntime(get_graph_directory(self._checkpoint, "fp32"), [TEXT], item_threads=True, prepack=False)
