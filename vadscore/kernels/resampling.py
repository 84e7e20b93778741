"""The bootstrap's draws, resampled metrics, and percentile intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vadscore.errors import UsageError
from vadscore.kernels import _core
from vadscore.kernels.threads import map_in_threads

MAX_RESAMPLES = 1_000_000


@dataclass(frozen=True)
class Draws:
    """Resamples of groups, with replacement. Use the same draws for everything that is compared.

    Resample `i` depends only on `groups`, `seed` and `i`: not on the thread count, the CPU or NumPy's version.

    Args:
        groups: The number of groups.
        resamples: The number of resamples, at most 1,000,000.
        seed: An unsigned 64-bit integer.

    Raises:
        UsageError: An argument is not an integer, or is out of range.
    """

    groups: int
    resamples: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {"groups": (1, 2**31 - 1), "resamples": (1, MAX_RESAMPLES), "seed": (0, 2**64 - 1)}
        for name, (minimum, maximum) in limits.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
                raise UsageError(f"{name} must be an integer from {minimum} to {maximum:,}, got {value!r}")

    def counts(self) -> NDArray[np.int32]:
        """Return how often each group is drawn: [resamples, groups]."""
        return np.ascontiguousarray(self.map_blocks(lambda draw_counts: draw_counts.astype(np.int32), threads=1).T)

    def totals(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the sum of `values` over each resample's groups: from [..., groups] to [..., resamples]."""
        return self.map_blocks(lambda draw_counts: np.einsum("...g,gr->...r", values, draw_counts), threads=1)

    def map_blocks(
        self, function: Callable[[NDArray[np.float64]], NDArray[Any]], threads: int | None = None
    ) -> NDArray[Any]:
        """Apply `function`, from draw counts [groups, block] to [..., block], to all blocks: [..., resamples]."""
        blocks = range(-(-self.resamples // _core.BLOCK))
        results = map_in_threads(lambda block: function(_core.draw(self.groups, self.seed, block)), blocks, threads)
        return np.concatenate(results, axis=-1)[..., : self.resamples]

    def require_groups(self, group_count: int) -> None:
        """Raise unless the draws cover `group_count` groups. The compiled loops do not check their indices."""
        if self.groups < group_count:
            raise UsageError(f"the draws have {self.groups} groups, but the rows have {group_count}")


@dataclass(frozen=True, eq=False)
class Resamples:
    """AUROC and AP in each resample; NaN where a resample has one class only. `a - b` is the paired difference."""

    auroc: NDArray[np.float64]  # [resamples]
    ap: NDArray[np.float64]  # [resamples]
    draws: Draws

    def __sub__(self, other: "Resamples") -> "Resamples":
        if self.draws != other.draws:
            raise UsageError(f"a paired difference needs the same draws, got {self.draws} and {other.draws}")
        return Resamples(self.auroc - other.auroc, self.ap - other.ap, self.draws)

    @property
    def left_out(self) -> int:
        """The number of resamples with one class only."""
        return int(np.isnan(self.auroc).sum())

    def intervals(self) -> dict[str, tuple[float, float]]:
        """Return the 95% intervals of `auroc` and `ap`."""
        return {"auroc": interval(self.auroc), "ap": interval(self.ap)}


def interval(values: ArrayLike) -> tuple[float, float]:
    """Compute a 95% percentile interval.

    Args:
        values: A statistic in each resample. NaN is ignored.

    Returns:
        The 2.5th and 97.5th percentiles.

    Raises:
        UsageError: All `values` are NaN.
    """
    array = np.asarray(values, np.float64)
    array = array[~np.isnan(array)]
    if not array.size:
        raise UsageError("every resample has one class only, so there is no interval; draw more resamples")
    low, high = np.percentile(array, [2.5, 97.5]).tolist()
    return low, high
