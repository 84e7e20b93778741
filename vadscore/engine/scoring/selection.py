"""Frame selection for one timeline: turns windows into work items, and results into finished units in order."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vadscore.engine.scoring.policies import GRID_STRIDE, Policy
from vadscore.engine.scoring.scheduler import WorkItem
from vadscore.engine.video.windows import Interpolation, Window
from vadscore.kernels.readouts import interpolate_loglik
from vadscore.store.records import ScoredUnit, Span


@dataclass(frozen=True)
class Skipped:
    """A live unit that has no score because the model was overloaded."""

    span: Span


Interpolator = Callable[[Sequence[Interpolation]], list[ScoredUnit]]


@dataclass(eq=False, slots=True)
class _Interval:
    """Consecutive moving windows. The last is the anchor, unless the interval only repeats the previous anchor."""

    windows: list[Window[Any]]
    has_anchor: bool
    is_overloaded: bool
    results: dict[int, ScoredUnit | None] = field(default_factory=dict)
    """By unit index. None for a unit whose work item expired."""
    outstanding_count: int = 0
    is_refined: bool = False


_RESET = object()


class Selection:
    """A state machine without threads. After any call, `pop_requests` and `pop_outputs` give what has become due.

    Args:
        policy: Chooses the units that the model scores.
        interpolate: Computes the units between scored ones.
        is_provisional: Whether still and interpolated units have `scored` False, so that a full pass replaces them.
    """

    def __init__(self, policy: Policy, interpolate: Interpolator, is_provisional: bool = False) -> None:
        self._policy = policy
        self._interpolate = interpolate
        self._is_provisional = is_provisional
        self._pending: list[Window[Any]] = []
        self._is_overloaded = False
        self._has_anchor = False
        self._entries: deque[Any] = deque()  # intervals, still windows and markers, in output order
        self._unrefined: deque[Any] = deque()  # intervals and resets
        self._intervals_by_item: dict[WorkItem, _Interval] = {}
        self._requests: list[WorkItem] = []
        self._last_refined_anchor: ScoredUnit | None = None
        self._last_output_anchor: ScoredUnit | None = None

    @property
    def is_idle(self) -> bool:
        return not self._entries and not self._pending

    def add_window(self, window: Window[Any], is_admitted: bool = True) -> None:
        """Add the next window. One that overload control has not admitted is no anchor."""
        is_anchor = self._policy.is_anchor(window, len(self._pending) + 1)
        if window.still:
            self._close_interval(has_anchor=True)  # A still unit repeats the last moving one, so that is scored.
            self._entries.append(window)
            return
        self._pending.append(window)
        if is_anchor and is_admitted:
            self._close_interval(has_anchor=True)
        elif is_anchor:
            self._is_overloaded = True

    def add_marker(self, marker: object) -> None:
        """Finish the pending windows, and output `marker` after them."""
        self.flush()
        self._entries.append(marker)

    def flush(self) -> None:
        self._close_interval(has_anchor=self._policy.scores_last_unit or not self._has_anchor)

    def reset(self) -> None:
        """Mark a break in the timeline, across which nothing is interpolated or repeated."""
        self.add_marker(_RESET)
        self._unrefined.append(_RESET)
        self._has_anchor = False

    def add_results(self, items: Sequence[WorkItem]) -> None:
        for item in items:
            if interval := self._intervals_by_item.pop(item, None):
                interval.results[item.payload.span.unit] = item.result
                interval.outstanding_count -= 1

    def abandon(self) -> None:
        """Treat every work item without a result as expired."""
        self.flush()
        for interval in self._unrefined:
            if interval is not _RESET:
                interval.is_overloaded = True
        self.add_results(list(self._intervals_by_item))
        self._requests.clear()

    def pop_requests(self) -> list[WorkItem]:
        while self._unrefined and (self._unrefined[0] is _RESET or not self._unrefined[0].outstanding_count):
            self._refine_interval(self._unrefined.popleft())
        requests, self._requests = self._requests, []
        return requests

    def pop_outputs(self) -> list[Any]:
        """`ScoredUnit`s, `Skipped` units and markers, in order. Call `pop_requests` first."""
        outputs: list[Any] = []
        while self._entries:
            entry = self._entries[0]
            if isinstance(entry, _Interval):
                if entry.outstanding_count or not entry.is_refined:
                    break
                self._output_interval(entry, outputs)
            elif isinstance(entry, Window):
                outputs.append(self._repeat_anchor(entry.span))
            elif entry is _RESET:
                self._last_output_anchor = None
            else:
                outputs.append(entry)
            self._entries.popleft()
        if indices := [index for index, output in enumerate(outputs) if isinstance(output, Interpolation)]:
            units = self._interpolate([outputs[index] for index in indices])
            for index, unit in zip(indices, units, strict=True):
                outputs[index] = replace(unit, scored=False) if self._is_provisional else unit
        return outputs

    def _close_interval(self, has_anchor: bool) -> None:
        if self._pending:
            interval = _Interval(self._pending, has_anchor, self._is_overloaded)
            self._pending = []
            self._is_overloaded = False
            self._entries.append(interval)
            self._unrefined.append(interval)
            if has_anchor:
                self._has_anchor = True
                self._request_window(interval, interval.windows[-1], is_optional=False)

    def _request_window(self, interval: _Interval, window: Window[Any], is_optional: bool) -> None:
        if window.stored_unit:
            interval.results[window.span.unit] = window.stored_unit
        else:
            item = WorkItem(window, window.prompt.key, is_optional)
            interval.outstanding_count += 1
            self._intervals_by_item[item] = interval
            self._requests.append(item)

    def _refine_interval(self, interval: Any) -> None:
        if interval is _RESET:
            self._last_refined_anchor = None
            return
        interval.is_refined = True
        if interval.has_anchor:
            anchor = interval.results[interval.windows[-1].span.unit]
            if anchor and not interval.is_overloaded:
                for window in self._policy.select_refinements(self._last_refined_anchor, anchor, interval.windows[:-1]):
                    self._request_window(interval, window, is_optional=True)
            self._last_refined_anchor = anchor

    def _output_interval(self, interval: _Interval, outputs: list[Any]) -> None:
        windows = interval.windows
        units = [interval.results.get(window.span.unit) for window in windows]
        before = self._last_output_anchor
        anchor = units[-1] if interval.has_anchor else before
        if anchor is None or not self._policy.interpolates or len(windows) > GRID_STRIDE:
            outputs += [unit or Skipped(window.span) for window, unit in zip(windows, units, strict=True)]
        else:
            before_index = -1
            for index, (window, unit) in enumerate(zip(windows, units, strict=True)):
                if unit:
                    before = unit
                    before_index = index
                    outputs.append(unit)
                else:
                    after_index = next((later for later in range(index, len(units)) if units[later]), len(units) - 1)
                    after = units[after_index] or anchor
                    fraction = (index - before_index) / (after_index - before_index)
                    outputs.append(Interpolation(window, before or after, after, fraction))
        self._last_output_anchor = anchor

    def _repeat_anchor(self, span: Span) -> ScoredUnit | Skipped:
        anchor = self._last_output_anchor
        if anchor is None:
            return Skipped(span)
        return ScoredUnit(
            **vars(span),
            loglik=anchor.loglik,
            scored=not self._is_provisional,
            still=True,
            motion=anchor.motion,
            embedding=anchor.embedding,
        )


def interpolate_answers(interpolations: Sequence[Interpolation]) -> list[ScoredUnit]:
    """Mix the answer distributions of two units, so that the `prob` readout is linear between them."""
    return [
        ScoredUnit(
            **vars(window.span),
            loglik=before.loglik
            if before is after
            else {
                question: interpolate_loglik(loglik, after.loglik[question], fraction)
                for question, loglik in before.loglik.items()
            },
            interpolated=True,
        )
        for window, before, after, fraction in interpolations
    ]
