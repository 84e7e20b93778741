"""The bounding rectangles of blobs."""

from itertools import takewhile
from typing import NamedTuple

_MIN_FRAGMENT_RATIO = 4
_MAX_FRAGMENT_GAP = 0.15


class Rectangle(NamedTuple):
    """In pixels of the analysis image. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return (self.right - self.left) * (self.bottom - self.top)

    def to_slices(self, margin: int = 0) -> tuple[slice, slice]:
        rows = slice(max(self.top - margin, 0), self.bottom + margin)
        return rows, slice(max(self.left - margin, 0), self.right + margin)


def merge_fragments(rectangles: list[Rectangle]) -> list[Rectangle]:
    """Merge each of `rectangles`, which are sorted by decreasing area, into a much larger one that it adjoins."""
    merged: list[Rectangle] = []
    for rectangle in rectangles:
        left, top, right, bottom = rectangle
        min_area = _MIN_FRAGMENT_RATIO * rectangle.area
        for index, other in enumerate(takewhile(lambda other: other.area >= min_area, merged)):  # noqa: B023
            margin = _MAX_FRAGMENT_GAP * other.height
            if (
                other.left <= (left + right) / 2 <= other.right
                and other.top - margin < bottom
                and top < other.bottom + margin
            ):
                merged[index] = Rectangle(
                    min(left, other.left), min(top, other.top), max(right, other.right), max(bottom, other.bottom)
                )
                break
        else:
            merged.append(rectangle)
    return merged


def measure_edge_shift(start: Rectangle, end: Rectangle) -> int:
    return max(abs(new - old) for old, new in zip(start, end, strict=True))


def is_within(inner: Rectangle, outer: Rectangle) -> bool:
    """Return whether at least half of `inner` lies in `outer`."""
    width = min(inner.right, outer.right) - max(inner.left, outer.left)
    height = min(inner.bottom, outer.bottom) - max(inner.top, outer.top)
    return min(width, height) > 0 and 2 * width * height >= inner.area
