"""The first two thirds of SigLIP's image tower, as a graph that outputs patch tokens."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.export.directory import GRAPHS_VERSION
from vadscore.export.graph_writer import open_graph_writer
from vadscore.export.siglip import Encoder, add_patch_embedding
from vadscore.export.siglip_int8 import Int8Encoder, measure_input_ranges
from vadscore.models.cache import get_or_create_directory
from vadscore.models.checkpoint import Checkpoint
from vadscore.models.precisions import PRECISIONS
from vadscore.models.siglip import Siglip
from vadscore.store.files import compute_key

log = logging.getLogger(__name__)


def get_tokens_directory(
    checkpoint: Checkpoint, precision: str, load_calibration: Callable[[], NDArray[np.uint8]]
) -> Path:
    """Return the cache directory that holds `tokens.onnx`. `load_calibration` is called only to export in int8."""

    def write_graph(directory: Path) -> None:
        log.info("Exporting the patch tokens of %s to ONNX in %s. This happens once.", checkpoint.name, precision)
        write_tokens_graph(Siglip(checkpoint.directory), directory / "tokens.onnx", precision, load_calibration)

    cache_key = compute_key(checkpoint.revision, precision, GRAPHS_VERSION, "tokens")
    return get_or_create_directory("exports", cache_key, write_graph)


def write_tokens_graph(
    model: Siglip, path: Path, precision: str, load_calibration: Callable[[], NDArray[np.uint8]]
) -> None:
    """Write a graph from `images` to `tokens` [batch, 2, patches, width], after one and two thirds of the layers."""
    ranges = measure_input_ranges(model, load_calibration(), path.parent) if precision == "int8" else None
    early_depth, late_depth = (math.ceil(thirds * model.vision.num_hidden_layers / 3) for thirds in (1, 2))
    with open_graph_writer(path, PRECISIONS[precision].dtype) as graph:
        encoder = Int8Encoder(graph, model, ranges) if ranges else Encoder(graph, model, "vision_model")
        early_tokens = encoder.add_layers(add_patch_embedding(encoder, model), early_depth)
        late_tokens = encoder.add_layers(early_tokens, late_depth, early_depth)
        stacked = [graph.add_node("Unsqueeze", tokens, [1]) for tokens in (early_tokens, late_tokens)]
        graph.add_outputs({"tokens": graph.add_node("Concat", *stacked, axis=1)})
