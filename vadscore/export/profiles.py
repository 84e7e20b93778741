"""The graphs' dynamic axes, and the size limits of a TensorRT engine.

One engine for all limits at once would reserve hundreds of gigabytes. So the default engine takes typical videos and
questions in batches, and larger inputs get a separate engine with a smaller batch size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

AXES = {
    "images": {0: "batch"},
    "pixels": {0: "batch", 2: "height", 3: "width"},
    "visual": {0: "batch", 1: "visual_tokens"},
    "tokens": {0: "tokens"},
    "slots": {0: "tokens"},
    "positions": {1: "tokens"},
    "mask": {0: "branch_tokens", 1: "tokens"},
    "rows": {0: "rows"},
    "rounded": {0: "rows"},
    "pick_rows": {0: "picks"},
    "pick_tokens": {0: "picks"},
}
"""The dynamic axes of every graph input, as {input name: {axis index: axis name}}."""

_DEFAULT_MAX_SIZES = {
    "height": 768,
    "width": 768,
    "visual_tokens": 4096,
    "tokens": 4096,
    "branch_tokens": 1024,
    "rows": 256,
    "picks": 4096,
}
_MAX_IMAGE_BATCH_SIZE = 128


def get_axis_sizes(shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Return the size of each dynamic axis except the batch, from the `shapes` of a graph's inputs."""
    return {
        axis: shape[index] for name, shape in shapes.items() for index, axis in AXES[name].items() if axis != "batch"
    }


@dataclass(frozen=True)
class Profile:
    max_sizes: Mapping[str, int]

    @classmethod
    def from_sizes(cls, sizes: Mapping[str, int], precision: str, previous: Self | None = None) -> Self:
        """Return the smallest profile that covers `sizes` and `previous`, so that two engines never alternate."""
        max_sizes = {
            axis: -(-size // _DEFAULT_MAX_SIZES[axis]) * _DEFAULT_MAX_SIZES[axis] for axis, size in sizes.items()
        }
        max_sizes = {axis: max(size, previous.max_sizes[axis] if previous else 0) for axis, size in max_sizes.items()}
        if "tokens" in max_sizes and max_sizes["tokens"] <= max_sizes["branch_tokens"]:  # Leave room for a prefix.
            max_sizes["tokens"] += _DEFAULT_MAX_SIZES["tokens"]
        if not max_sizes:  # A dual encoder's frames have one size.
            return cls({"batch": _MAX_IMAGE_BATCH_SIZE})
        growth = max(size // _DEFAULT_MAX_SIZES[axis] for axis, size in max_sizes.items())
        # TensorRT fuses no attention in float32, so each unit then needs tokens² scores per head.
        return cls({"batch": max((2 if precision == "fp32" else 8) // growth**2, 1), **max_sizes})

    def __str__(self) -> str:
        return "x".join(str(size) for _, size in sorted(self.max_sizes.items()))

    def get_shape_range(
        self, name: str, declared_shape: Sequence[int], typical_sizes: Mapping[str, int], size_step: int
    ) -> list[list[int]]:
        """Return the minimum, optimal and maximum shapes of the input `name`.

        `declared_shape` is -1 on dynamic axes. Height and width are multiples of `size_step`.
        """
        min_sizes = dict.fromkeys(self.max_sizes, 1) | {"tokens": 2, "height": size_step, "width": size_step}
        max_sizes = {
            axis: size - size % size_step if axis in ("height", "width") else size
            for axis, size in self.max_sizes.items()
        }
        return [
            [sizes[AXES[name][index]] if size < 0 else size for index, size in enumerate(declared_shape)]
            for sizes in (min_sizes, max_sizes | dict(typical_sizes), max_sizes)
        ]
