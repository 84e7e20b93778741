"""One timeline's connection to the scheduler: windows go in, and finished units come out in order."""

import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

from vadscore.engine.scoring.scheduler import Channel, Operation, Priority, Scheduler, WorkItem
from vadscore.engine.scoring.selection import Selection
from vadscore.engine.video.windows import Window


class UnitStream:
    """Runs a `Selection` on the scheduler. One thread at a time submits to it.

    Args:
        scheduler: The model's scheduler.
        operation: Scores a batch of windows.
        selection: The timeline's frame selection.
        on_outputs: Receives `ScoredUnit`s, `Skipped` units and markers in order. It is called under the stream's lock,
            on the model's thread or the submitting one, and must not block.
        on_error: Receives the model's error, after which the stream outputs nothing until `close`.
        priority: A live stream never blocks, and skips units under overload.
        max_lag_s: For a live stream, how long a unit may wait for the model.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        operation: Operation,
        selection: Selection,
        on_outputs: Callable[[list[Any]], None],
        on_error: Callable[[BaseException], None],
        priority: Priority,
        max_lag_s: float = math.inf,
    ) -> None:
        self._scheduler = scheduler
        self._selection = selection
        self._on_outputs = on_outputs
        self._on_error = on_error
        self._changed = threading.Condition()
        self._channel = Channel(operation, priority, self._handle_results, self._handle_error, max_lag_s)
        scheduler.open_channel(self._channel)

    def submit(self, *windows: Window[Any]) -> None:
        """Add consecutive windows. Unless the stream is live, this blocks while the model's queue is full."""
        is_live = self._channel.priority == Priority.LIVE
        self._scheduler.wait_for_space(self._channel)
        with self._changed:
            for window in windows:
                is_admitted = not is_live or self._scheduler.overload.admit_unit(self, window.span.unit)
                self._selection.add_window(window, is_admitted)
            requests = self._advance_selection()
        self._submit_requests(requests)
        if is_live:
            self._scheduler.expire_items(self._channel)

    def submit_marker(self, marker: object) -> None:
        """Finish the pending windows, and output `marker` after them."""
        self._apply_update(lambda: self._selection.add_marker(marker))

    def reset(self) -> None:
        """Mark a break in the timeline, across which nothing is interpolated."""
        self._apply_update(self._selection.reset)

    def close(self, timeout_s: float | None = None) -> None:
        """Wait up to `timeout_s` for the remaining units, and output the others as `Skipped`."""
        try:
            self._apply_update(self._selection.flush)
            with self._changed:
                self._changed.wait_for(
                    lambda: self._selection.is_idle or not self._scheduler.is_open(self._channel), timeout_s
                )
                self._selection.abandon()
                self._advance_selection()
        finally:
            self.abort()

    def abort(self, wait: bool = True) -> None:
        """Discard the remaining units. With `wait`, the scheduler's last client waits for the running batch."""
        self._scheduler.close_channel(self._channel, wait)

    def _apply_update(self, update: Callable[[], None]) -> None:
        with self._changed:
            update()
            requests = self._advance_selection()
        self._submit_requests(requests)

    def _advance_selection(self) -> list[WorkItem]:
        requests = self._selection.pop_requests()
        if outputs := self._selection.pop_outputs():
            self._on_outputs(outputs)
            self._changed.notify_all()
        elif self._selection.is_idle:
            self._changed.notify_all()
        return requests

    def _submit_requests(self, requests: Iterable[WorkItem]) -> None:
        if requests:
            for item in requests:
                item.payload.load_pixels()  # On the submitting thread, so that the model's need not convert frames.
            self._scheduler.submit(self._channel, requests)

    def _handle_results(self, items: list[WorkItem]) -> None:
        self._apply_update(lambda: self._selection.add_results(items))

    def _handle_error(self, error: BaseException) -> None:
        self._on_error(error)
        with self._changed:
            self._changed.notify_all()
