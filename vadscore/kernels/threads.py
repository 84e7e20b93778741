"""Running calls that release the GIL on all cores. Plain threads do not conflict with PyTorch's OpenMP."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_CPU_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")


def resolve_thread_count(threads: int | None = None) -> int:
    """Return `threads`, or the number of usable cores if `threads` is None or below 1."""
    if threads and threads > 0:
        return threads
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, _read_cpu_quota() or core_count)


@cache
def _read_cpu_quota() -> int | None:
    """Return the container's CPU limit in cores, as set by `docker run --cpus`, or None."""
    try:
        quota, period = _CPU_QUOTA_PATH.read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # The file does not exist, or the quota is "max".
        return None


def map_in_threads(function: Callable[[Job], Result], jobs: Sequence[Job], threads: int | None = None) -> list[Result]:
    """Return `function` of each of `jobs`, in order, computed on `threads` threads or on one per core."""
    worker_count = min(resolve_thread_count(threads), len(jobs))
    if worker_count <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(function, jobs))
