"""Tie-aware ranking metrics, their bootstrap, and smoothing: arrays in, arrays out.

The modules that import Numba at load time, such as `regions`, are not imported here.
"""

from vadscore.kernels.ranking import Curve, Metrics, Ranking, rank_counts
from vadscore.kernels.resampling import Draws, Resamples, interval
from vadscore.kernels.samples import auroc, average_precision, bootstrap, metrics, rank
from vadscore.kernels.smoothing import smooth

__all__ = [
    "Curve",
    "Draws",
    "Metrics",
    "Ranking",
    "Resamples",
    "auroc",
    "average_precision",
    "bootstrap",
    "interval",
    "metrics",
    "rank",
    "rank_counts",
    "smooth",
]
