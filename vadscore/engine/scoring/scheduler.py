"""The scheduler: one thread that runs the model on batches of work items from all sources."""

import atexit
import sys
import threading
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any
from weakref import WeakSet

from vadscore.engine.scoring.overload import OverloadController
from vadscore.errors import VadscoreError

MAX_LIVE_QUEUE_LENGTH = 64
_FILL_TIMEOUT_S = 0.05
"""Maximum delay of a partial batch of files."""
_MIN_BATCH_TIMEOUT_S = 0.5
"""Maximum delay of a batch that is below its operation's minimum size."""
_INITIAL_CAPACITY = 4
_SHARED_BATCH_DIVISOR = 4
"""Other batches shrink by this factor while a live channel is open, since a running batch cannot be preempted."""


class Priority(IntEnum):
    LIVE = 0
    REQUEST = 1
    FILE = 2


@dataclass(frozen=True, eq=False)
class Operation:
    """A batched computation. Items share a batch if they have the same operation and batch key."""

    submit: Callable[[list[Any]], Callable[[], Sequence[Any]]]
    """Starts a batch of payloads, and returns a function that waits for one result per payload."""
    get_batch_size: Callable[[Any], int]
    get_min_batch_size: Callable[[], int] = lambda: 1
    is_asynchronous: bool = False
    """Whether `submit` returns before the computation ends, so that the next batch can overlap it."""


@dataclass(eq=False, slots=True)
class WorkItem:
    payload: Any
    batch_key: Hashable = None
    is_optional: bool = False
    """An optional item of a live channel expires even if it is the channel's newest."""
    result: Any = None
    """Set by the scheduler. It stays None if the item expired."""
    queued_at: float = 0.0


@dataclass(eq=False)
class Channel:
    """One source's connection to the scheduler. Its callbacks run without the scheduler's lock."""

    operation: Operation
    priority: Priority
    on_results: Callable[[list[WorkItem]], None]
    on_error: Callable[[BaseException], None]
    max_lag_s: float = float("inf")


@dataclass(eq=False)
class _BatchQueue:
    """Items that can share a batch. Channels are served round-robin."""

    operation: Operation
    priority: Priority
    channels: OrderedDict[Channel, deque[WorkItem]] = field(default_factory=OrderedDict)
    length: int = 0
    batch_size: int = 0


@dataclass(eq=False)
class Batch:
    operation: Operation
    entries: list[tuple[Channel, WorkItem]]
    has_headroom: bool
    """Whether the batch is partial and its items hardly waited."""


class Scheduler:
    """Fills batches across channels, and serves live cameras first, then requests, then files.

    The model's thread runs while any channel is open. All methods are thread-safe.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.overload = OverloadController(clock)
        self._clock = clock
        self._lock = threading.Lock()
        self._work_available = threading.Condition(self._lock)
        self._space_available = threading.Condition(self._lock)
        self._queues: OrderedDict[Hashable, _BatchQueue] = OrderedDict()
        self._channels: set[Channel] = set()
        self._channel_counts = dict.fromkeys(Priority, 0)
        self._queued_counts = dict.fromkeys(Priority, 0)
        self._capacity = _INITIAL_CAPACITY
        self._thread: threading.Thread | None = None
        _schedulers.add(self)

    @property
    def queue_length(self) -> int:
        return sum(self._queued_counts.values())

    def is_open(self, channel: Channel) -> bool:
        return channel in self._channels

    def open_channel(self, channel: Channel) -> None:
        with self._lock:
            self._channels.add(channel)
            self._channel_counts[channel.priority] += 1
            self._start_thread()

    def close_channel(self, channel: Channel, wait: bool = True) -> None:
        """Discard the channel's queued items. With `wait`, the last channel also waits for the running batch."""
        if sys.is_finalizing():  # Daemon threads are frozen by now, possibly with the lock.
            return
        with self._lock:
            if channel in self._channels:
                self._channels.remove(channel)
                self._channel_counts[channel.priority] -= 1
            for key, batch_queue in list(self._queues.items()):
                self._remove_items(key, channel, list(batch_queue.channels.get(channel, ())))
            self._work_available.notify()
            self._space_available.notify_all()
            # A thread that is inside a native library when the interpreter exits would crash the process.
            while wait and not self._channels and self._thread not in (None, threading.current_thread()):
                self._space_available.wait()

    def shut_down(self) -> None:
        """Fail every open channel, and wait for the running batch."""
        for channel in list(self._channels):
            self._fail_channels([channel], VadscoreError("the scheduler was shut down"))
            self.close_channel(channel)

    def wait_for_space(self, channel: Channel) -> None:
        """Block while the channel's priority has two batches queued. A live channel never blocks."""
        if channel.priority != Priority.LIVE:
            with self._lock:
                while self._queued_counts[channel.priority] >= self._capacity and channel in self._channels:
                    self._space_available.wait()

    def submit(self, channel: Channel, items: Iterable[WorkItem]) -> None:
        """Queue items without blocking."""
        now = self._clock()
        with self._lock:
            if channel not in self._channels:
                return
            for item in items:
                key = channel.priority, channel.operation, item.batch_key
                if (batch_queue := self._queues.get(key)) is None:
                    batch_queue = self._queues[key] = _BatchQueue(channel.operation, channel.priority)
                item.queued_at = now
                batch_queue.channels.setdefault(channel, deque()).append(item)
                batch_queue.length += 1
                self._queued_counts[channel.priority] += 1
                if batch_queue.length in (1, batch_queue.batch_size) or channel.priority != Priority.FILE:
                    self._work_available.notify()

    def expire_items(self, channel: Channel | None = None) -> None:
        """Return the late items of one live channel, or of all, without a result. Each keeps its newest item."""
        expired: dict[Channel, list[WorkItem]] = defaultdict(list)
        with self._lock:
            now = self._clock()
            for key, batch_queue in list(self._queues.items()):
                if batch_queue.priority == Priority.LIVE:
                    for owner in list(batch_queue.channels) if channel is None else [channel]:
                        if late := _find_late_items(batch_queue.channels.get(owner, ()), now - owner.max_lag_s):
                            self._remove_items(key, owner, late)
                            expired[owner] += late
        if expired:
            self.overload.record_late_item()
        for owner, items in expired.items():
            self._deliver_results(owner, items)

    def take_batch(self, wait: bool = False) -> Batch | None:
        """The next batch that is due. With `wait`, block until there is one or no channel is open."""
        while True:
            if self._channel_counts[Priority.LIVE]:
                self.expire_items()
            self._resolve_batch_sizes()
            with self._lock:
                if any(not batch_queue.batch_size for batch_queue in self._queues.values()):
                    continue
                now = self._clock()
                delays = {key: self._get_delay(batch_queue, now) for key, batch_queue in self._queues.items()}
                if due_keys := [key for key, delay in delays.items() if delay <= 0]:
                    return self._pop_batch(min(due_keys, key=lambda key: self._queues[key].priority), now)
                if not wait or not self._channels:
                    return None
                self._work_available.wait(min(delays.values(), default=None))

    def start_batch(self, batch: Batch) -> Callable[[], None]:
        """Start a batch, and return a function that waits for it and delivers its results."""
        start_time = self._clock()
        items_by_channel: dict[Channel, list[WorkItem]] = defaultdict(list)
        for channel, item in batch.entries:
            items_by_channel[channel].append(item)
        try:
            get_results = batch.operation.submit([item.payload for _, item in batch.entries])
        except BaseException as error:
            self._fail_channels(items_by_channel, error)
            return lambda: None

        def finish_batch() -> None:
            try:
                for (_, item), result in zip(batch.entries, get_results(), strict=True):
                    item.result = result
            except BaseException as error:
                self._fail_channels(items_by_channel, error)
                return
            if batch.entries[0][0].priority == Priority.LIVE:
                self.overload.record_batch(start_time, batch.has_headroom)
            for channel, items in items_by_channel.items():
                self._deliver_results(channel, items)

        return finish_batch

    def _start_thread(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_batches, name="scheduler", daemon=True)
            self._thread.start()

    def _run_batches(self) -> None:
        finish_previous: Callable[[], None] | None = None
        while True:
            batch = self.take_batch(wait=finish_previous is None)
            if batch is None and finish_previous is None:
                with self._lock:
                    if not self._channels:
                        self._thread = None
                        self._space_available.notify_all()
                        return
            finish_current = self.start_batch(batch) if batch else None
            if finish_previous:
                finish_previous()
            finish_previous = finish_current
            if batch and finish_current and not batch.operation.is_asynchronous:
                finish_current()
                finish_previous = None
            del batch, finish_current  # Release the frames before waiting.

    def _resolve_batch_sizes(self) -> None:
        """Outside the lock, since `get_batch_size` may load the model."""
        with self._lock:
            unsized = [
                (batch_queue, list(batch_queue.channels), next(iter(batch_queue.channels.values()))[0].payload)
                for batch_queue in self._queues.values()
                if not batch_queue.batch_size
            ]
        for batch_queue, channels, payload in unsized:
            try:
                batch_size = batch_queue.operation.get_batch_size(payload)
            except BaseException as error:
                self._fail_channels(channels, error)
                continue
            with self._lock:
                batch_queue.batch_size = batch_size
                self._capacity = max(self._capacity, 2 * batch_size)
                self._space_available.notify_all()

    def _get_target_size(self, batch_queue: _BatchQueue) -> int:
        is_shared = batch_queue.priority != Priority.LIVE and self._channel_counts[Priority.LIVE]
        batch_size = batch_queue.batch_size // (_SHARED_BATCH_DIVISOR if is_shared else 1)
        return max(batch_size, batch_queue.operation.get_min_batch_size())

    def _get_delay(self, batch_queue: _BatchQueue, now: float) -> float:
        """Seconds until the queue's next batch is due."""
        if batch_queue.priority == Priority.LIVE or batch_queue.length >= self._get_target_size(batch_queue):
            return 0.0
        if batch_queue.length < batch_queue.operation.get_min_batch_size():
            timeout_s = _MIN_BATCH_TIMEOUT_S
        else:
            timeout_s = _FILL_TIMEOUT_S if batch_queue.priority == Priority.FILE else 0.0
        return min(items[0].queued_at for items in batch_queue.channels.values()) + timeout_s - now

    def _pop_batch(self, key: Hashable, now: float) -> Batch:
        batch_queue = self._queues[key]
        target_size = self._get_target_size(batch_queue)
        entries: list[tuple[Channel, WorkItem]] = []
        while batch_queue.channels and len(entries) < target_size:
            channel, items = batch_queue.channels.popitem(last=False)
            entries.append((channel, items.popleft()))
            if items:
                batch_queue.channels[channel] = items
        self._queues.move_to_end(key)
        self._count_removed(key, len(entries))
        channel, item = entries[0]
        has_headroom = len(entries) < target_size and now - item.queued_at < channel.max_lag_s / 10
        return Batch(batch_queue.operation, entries, has_headroom)

    def _remove_items(self, key: Hashable, channel: Channel, items: Sequence[WorkItem]) -> None:
        if items:
            channels = self._queues[key].channels
            removed = set(items)
            channels[channel] = deque(item for item in channels[channel] if item not in removed)
            if not channels[channel]:
                del channels[channel]
            self._count_removed(key, len(items))

    def _count_removed(self, key: Hashable, item_count: int) -> None:
        batch_queue = self._queues[key]
        batch_queue.length -= item_count
        self._queued_counts[batch_queue.priority] -= item_count
        if not batch_queue.length:
            del self._queues[key]
        self._space_available.notify_all()

    def _deliver_results(self, channel: Channel, items: list[WorkItem]) -> None:
        try:
            channel.on_results(items)
        except BaseException as error:
            self._fail_channels([channel], error)

    def _fail_channels(self, channels: Iterable[Channel], error: BaseException) -> None:
        for channel in channels:
            self.close_channel(channel, wait=False)
            channel.on_error(error)


_schedulers: WeakSet[Scheduler] = WeakSet()


@atexit.register
def _shut_down_schedulers() -> None:
    for scheduler in list(_schedulers):
        scheduler.shut_down()


def _find_late_items(items: Sequence[WorkItem], deadline: float) -> list[WorkItem]:
    excess_count = len(items) - MAX_LIVE_QUEUE_LENGTH
    if not items or (excess_count <= 0 and items[0].queued_at >= deadline):
        return []
    newest = next((item for item in reversed(items) if not item.is_optional), None)
    return [
        item
        for index, item in enumerate(items)
        if item is not newest and (index < excess_count or item.queued_at < deadline)
    ]
