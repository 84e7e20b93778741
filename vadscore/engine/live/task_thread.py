"""A thread that runs calls in order, so that storing and alerting delay neither the model nor a camera."""

import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any


class TaskThread(threading.Thread):
    """A call that raises is reported to `on_error`, and later calls still run."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        super().__init__(name="watcher", daemon=True)
        self.on_error = on_error
        self._tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    @property
    def queue_length(self) -> int:
        return self._tasks.qsize()

    def run(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except BaseException as error:
                self.on_error(error)
            del task  # Release its frames before waiting.

    def submit(self, function: Callable[..., object], *arguments: Any) -> None:
        self._tasks.put(partial(function, *arguments))

    def wait_until_idle(self) -> None:
        """Block until the calls submitted so far have run."""
        finished = threading.Event()
        self.submit(finished.set)
        finished.wait()

    def close(self) -> None:
        """Run the remaining calls, and end the thread."""
        self._tasks.put(None)
        self.join()
