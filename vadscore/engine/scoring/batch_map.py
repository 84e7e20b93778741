"""An ordered map over independent items, such as images, as a client of the scheduler."""

import queue
import sys
import threading
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from vadscore.engine.scoring.scheduler import Channel, Operation, Priority, Scheduler, WorkItem

ItemT = TypeVar("ItemT")

NO_MODEL = object()
"""The batch key of an item that bypasses the model."""


def map_batches(
    scheduler: Scheduler,
    function: Callable[[list[ItemT]], Sequence[Any]],
    items: Iterable[ItemT],
    get_batch_key: Callable[[ItemT], Hashable],
    batch_size: int,
    priority: Priority = Priority.FILE,
) -> Generator[tuple[ItemT, Any], None, None]:
    """Apply `function` to batches of `items` on the model's thread, and yield each item with its result, in order.

    `items` is iterated on another thread, at most three batches ahead. An item whose key is `NO_MODEL` gets None.
    """
    submitted: queue.SimpleQueue[WorkItem | None] = queue.SimpleQueue()
    slots = threading.Semaphore(3 * batch_size)
    completed: set[WorkItem] = set()
    errors: list[BaseException] = []
    changed = threading.Condition()

    def record(results: Iterable[WorkItem] = (), error: BaseException | None = None) -> None:
        with changed:
            completed.update(results)
            errors.extend([error] if error else [])
            changed.notify()

    def produce() -> None:
        try:
            for payload in items:
                submitted.put(item := WorkItem(payload, get_batch_key(payload)))
                if item.batch_key is NO_MODEL:
                    record([item])
                else:
                    scheduler.submit(channel, [item])
                slots.acquire()
                if not scheduler.is_open(channel):
                    break
        except BaseException as error:
            record(error=error)
        submitted.put(None)

    operation = Operation(lambda payloads: lambda: function(payloads), lambda _: batch_size)
    channel = Channel(operation, priority, record, lambda error: record(error=error))
    scheduler.open_channel(channel)
    producer = threading.Thread(target=produce, name="decode", daemon=True)
    producer.start()
    try:
        for item in iter(submitted.get, None):
            with changed:
                while item not in completed and not errors:
                    changed.wait()
            if errors:
                break
            completed.remove(item)
            slots.release()
            yield item.payload, item.result
        if errors:
            raise errors[0]
    finally:
        if not sys.is_finalizing():  # Daemon threads are frozen by then.
            scheduler.close_channel(channel)
            slots.release()
            producer.join()
            if isinstance(items, Generator):
                items.close()
