"""The interface between a model and the runtime that executes its graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vadscore.models.checkpoint import Checkpoint

Array: TypeAlias = Any
"""A NumPy array, or a tensor on the runtime's device."""
Item: TypeAlias = Sequence[Array]
"""One entry of a batch, in parts that are concatenated along their first axis."""
PendingOutputs: TypeAlias = Callable[[], NDArray[np.float32]]
"""Blocks until a submitted batch has finished, and returns its outputs [items, ...] on the host."""


@dataclass(frozen=True)
class RuntimeConfig:
    """A checkpoint, with the backend, precision and device that run it."""

    checkpoint: Checkpoint
    backend: str
    precision: str
    device: str

    def __str__(self) -> str:
        return f"{self.checkpoint.name}: {self.backend} backend, {self.precision}, on {self.device}"


@dataclass(frozen=True)
class Graph:
    """A graph has one batched input, then inputs that a whole batch shares, and one output."""

    name: str
    batched_input: str


class Runtime(ABC):
    """Executes graphs. Only one thread at a time may call `run` or `submit`."""

    warm_up_passes = 0
    """Passes of one shape after which execution reaches its steady state. 0 if items run one at a time."""

    @abstractmethod
    def run(
        self, graph: Graph, items: Sequence[Item], shared: Mapping[str, Array] | None = None, max_batch_size: int = 1
    ) -> list[Array]:
        """Return each item's output, on the device. A GPU takes up to `max_batch_size` items a pass."""

    def submit(
        self, graph: Graph, items: Sequence[Item], shared: Mapping[str, Array] | None = None, max_batch_size: int = 1
    ) -> PendingOutputs:
        """Start the same work as `run`, and the transfer of its outputs to the host.

        A GPU only enqueues the work, so the caller can submit the next batch before it reads this one. A CPU computes
        the outputs before it returns. Either way, host arrays in `items` may be reused as soon as this returns.

        Returns:
            A function that waits for the outputs. Any thread may call it, in any order.
        """
        outputs = self.download(self.run(graph, items, shared, max_batch_size))
        return lambda: outputs

    def upload(self, array: NDArray[Any]) -> Array:
        """Return `array` on the device. The owner of a shared input uploads it once."""
        return array

    def download(self, outputs: Sequence[Array]) -> NDArray[np.float32]:
        """Return the `outputs` of `run`, stacked on the host."""
        return np.stack(outputs)
