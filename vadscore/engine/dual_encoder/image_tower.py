"""The dual encoder's image tower, on the configured backend."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vadscore.engine.backends.exported import load_exported_runtime
from vadscore.engine.backends.runtime import Graph, PendingOutputs, Runtime, RuntimeConfig
from vadscore.engine.video.source import Pixels
from vadscore.engine.video.synthetic import render_diverse_images
from vadscore.export.directory import get_graph_directory
from vadscore.export.sessions import get_cpu_thread_count
from vadscore.models.siglip import Siglip

IMAGE = Graph("image", "images")
_GPU_BATCH_SIZE = 128


class ImageTower:
    def __init__(self, runtime_config: RuntimeConfig, model: Siglip) -> None:
        self.runtime = _load_runtime(runtime_config, model)
        # Several frames per core, so that no core is idle for long at the end of a batch.
        self.batch_size = 4 * get_cpu_thread_count() if runtime_config.device == "cpu" else _GPU_BATCH_SIZE

    def submit(self, frames: Sequence[Pixels]) -> PendingOutputs:
        """Start `encode`, and return a function that waits for its result. A GPU only enqueues the work."""
        return self.runtime.submit(IMAGE, [[frame] for frame in frames], max_batch_size=len(frames))

    def encode(self, frames: Sequence[Pixels]) -> NDArray[np.float32]:
        """Return the embeddings [frames, width] of `frames`, which have the tower's input size."""
        return self.submit(frames)()


def draw_calibration_images(model: Siglip) -> NDArray[np.uint8]:
    return render_diverse_images((model.vision.image_size,) * 2)


def _load_runtime(runtime_config: RuntimeConfig, model: Siglip) -> Runtime:
    if runtime_config.backend in ("torch", "transformers"):
        from vadscore.engine.dual_encoder.stock import load_stock_runtime

        return load_stock_runtime(runtime_config, model, IMAGE)
    directory = get_graph_directory(
        runtime_config.checkpoint, runtime_config.precision, lambda: draw_calibration_images(model)
    )
    return load_exported_runtime(runtime_config, directory, [IMAGE], item_threads=True)
