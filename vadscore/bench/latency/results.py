"""A benchmark's results. Their field names are the keys of `vadscore bench --json`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

FORMAT = 1
PERCENTILES = (50, 95, 99)


@dataclass(frozen=True)
class Throughput:
    """One timed run, from opening the videos to their scores on disk, with the model loaded."""

    batch: int
    units: int
    """Stored, whether scored or interpolated."""
    scored_units: int
    seconds: float
    footage_seconds: float
    stages: Mapping[str, float]
    """Seconds by stage. `decode` is the model's idle time before its last pass, and `store` the time after it."""
    encoded_frames: int
    """Frames that went through the tower, those that a video's first windows need included."""
    decoder: str

    @property
    def units_per_second(self) -> float:
        return self.units / self.seconds

    @property
    def cameras(self) -> float:
        """The number of cameras whose video this rate keeps up with."""
        return self.footage_seconds / self.seconds


@dataclass(frozen=True)
class Timing:
    """One backend's figures."""

    backend: str
    precision: str
    cold_start_s: float
    """From starting a process to its first score, with the caches on disk filled."""
    latencies_s: Sequence[float]
    """One new unit of a running stream, from its last frame's arrival to its score."""
    throughputs: Sequence[Throughput]
    """One for each batch size that was tried, the smallest first."""
    peak_host_bytes: int | None
    peak_gpu_bytes: int | None
    first_start_s: float | None = None
    """The previous cold start, which exported, checked and compiled whatever the caches lacked."""
    flops: float | None = None
    """Matrix operations a second in the fastest throughput."""
    matrix_rate: float | None = None
    """What the device sustains on one large matrix product, in `matrix_type`."""
    matrix_type: str | None = None

    @property
    def best(self) -> Throughput:
        return max(self.throughputs, key=lambda throughput: throughput.units_per_second)

    @property
    def matrix_share(self) -> float | None:
        return self.flops / self.matrix_rate if self.flops and self.matrix_rate else None

    def latency_ms(self, percentile: float) -> float:
        """Return the `percentile` (0 to 100) of the latencies in milliseconds, by nearest rank."""
        return 1000 * sorted(self.latencies_s)[max(math.ceil(percentile * len(self.latencies_s) / 100), 1) - 1]


@dataclass(frozen=True)
class Benchmark:
    """The result of `benchmark`."""

    model: str
    device: str
    """The hardware's name."""
    footage: str
    questions: Sequence[str]
    sampling: str
    tokens: int
    """In one unit's pass."""
    fast: bool
    versions: Mapping[str, str]
    timings: Sequence[Timing]
    """In the requested order, with stock transformers last."""

    @property
    def stock(self) -> Timing | None:
        return next((timing for timing in self.timings if timing.backend == "transformers"), None)

    def ratios(self, timing: Timing) -> tuple[float, float] | None:
        """Compare one backend with stock transformers.

        Args:
            timing: One of `timings`.

        Returns:
            Its throughput over that of stock transformers at batch size 1, and at their best batch size. None if
            stock transformers was not measured.
        """
        if self.stock is None:
            return None
        rate = timing.best.units_per_second
        return rate / self.stock.throughputs[0].units_per_second, rate / self.stock.best.units_per_second

    def to_dict(self) -> dict[str, Any]:
        """Return what `vadscore bench --json` prints."""
        return {
            "format": FORMAT,
            **asdict(self),
            "timings": [self._summarise_timing(timing) for timing in self.timings],
        }

    def _summarise_timing(self, timing: Timing) -> dict[str, Any]:
        ratios = self.ratios(timing)
        return {
            "backend": timing.backend,
            "units_per_second": timing.best.units_per_second,
            "cameras": timing.best.cameras,
            "batch": timing.best.batch,
            "latency_ms": {f"p{percentile}": timing.latency_ms(percentile) for percentile in PERCENTILES},
            "matrix_share": timing.matrix_share,
            "times_stock": ratios and {"batch_1": ratios[0], "best_batch": ratios[1]},
            **asdict(timing),
        }
