"""Exported graphs on ONNX Runtime's CPU provider."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from vadscore.engine.backends.runtime import Array, Graph, Item, Runtime
from vadscore.export.sessions import create_cpu_session, get_cpu_thread_count


class OnnxRuntime(Runtime):
    """Items run one at a time, so that activations stay in the CPU cache and no item changes the int8 scale of another.

    With `item_threads`, each core runs whole items, which for a small graph is faster than splitting each product.
    """

    def __init__(
        self, directory: Path, graphs: Sequence[Graph], item_threads: bool = False, prepack: bool = True
    ) -> None:
        thread_count = 1 if item_threads else None
        self._sessions = {
            graph: create_cpu_session(directory / f"{graph.name}.onnx", thread_count, prepack) for graph in graphs
        }
        self._pool = ThreadPoolExecutor(get_cpu_thread_count(), "model") if item_threads else None

    def run(
        self, graph: Graph, items: Sequence[Item], shared: Mapping[str, Array] | None = None, max_batch_size: int = 1
    ) -> list[Array]:
        def run_item(item: Item) -> Array:
            inputs = {graph.batched_input: np.concatenate(item)[None], **(shared or {})}
            return self._sessions[graph].run(None, inputs)[0][0]

        return list((self._pool.map if self._pool else map)(run_item, items))
