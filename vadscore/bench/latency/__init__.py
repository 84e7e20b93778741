"""A detector's throughput, latency and memory, as `vadscore bench` measures them."""

from vadscore.bench.latency.results import Benchmark, Timing
from vadscore.bench.latency.runner import benchmark

__all__ = ["Benchmark", "Timing", "benchmark"]
