"""Keeping the decoded contents of segments in memory, for a process that reads a run again and again."""

import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

Value = TypeVar("Value")

_MEMORY_FRACTION = 0.25
_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
_caches: dict[Path, "SegmentCache"] = {}


class SegmentCache:
    """Values that were computed from the immutable files of one run. Thread-safe.

    Once it is full, a value displaces only those of older segments. Least-recently-used eviction would make every scan
    of a larger run miss every segment.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size_bytes = 0
        self._lock = threading.Lock()
        self._values: dict[Path, dict[Hashable, tuple[Any, int]]] = {}

    def get_or_compute(
        self, path: Path, key: Hashable, compute: Callable[[], Value], get_size: Callable[[Value], int]
    ) -> Value:
        """Return the value of `key` for the segment at `path`. `get_size` gives a value's size in bytes."""
        if cached := self._values.get(path, {}).get(key):
            return cached[0]
        value = compute()
        size = get_size(value)
        with self._lock:
            while self.size_bytes + size > self.max_bytes and (oldest := min(self._values, default=path)) < path:
                self._remove_segment(oldest)
            if self.size_bytes + size <= self.max_bytes and key not in self._values.get(path, ()):
                self._values.setdefault(path, {})[key] = (value, size)
                self.size_bytes += size
        return value

    def retain_segments(self, paths: Collection[Path]) -> None:
        """Drop the values of all segments but `paths`."""
        with self._lock:
            for path in self._values.keys() - paths:
                self._remove_segment(path)

    def _remove_segment(self, path: Path) -> None:
        self.size_bytes -= sum(size for _, size in self._values.pop(path).values())


@contextmanager
def cache_segments(run_directory: Path, max_bytes: int | None = None) -> Iterator[SegmentCache]:
    """Share a cache, by default a quarter of the memory, among this process's readers of `run_directory`."""
    cache = SegmentCache(int(_MEMORY_FRACTION * _read_memory_size()) if max_bytes is None else max_bytes)
    _caches[run_directory] = cache
    try:
        yield cache
    finally:
        _caches.pop(run_directory, None)


def get_segment_cache(run_directory: Path) -> SegmentCache | None:
    return _caches.get(run_directory)


def _read_memory_size() -> int:
    """Return the bytes of physical memory, or the container's limit if that is lower."""
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 4 << 30
    with suppress(OSError, ValueError):  # The file does not exist, or the limit is "max".
        size = min(size, int(_MEMORY_LIMIT_PATH.read_text()))
    return size
