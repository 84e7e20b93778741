"""The zones, rules and alert types of a site file's table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from vadscore.errors import UsageError, require_choice
from vadscore.store.stored_keys import StoredKey, decode_fields, encode_fields, get_stored_keys
from vadscore.store.toml_files import lowercase_keys, require_text

Polygon: TypeAlias = tuple[tuple[float, float], ...]
"""The (x, y) vertices, as fractions of the upright frame."""

OBJECT_CLASSES = ("person", "vehicle", "bicycle", "animal")
STATIC_OBJECT_CLASSES = ("abandoned", "removed")
"""An object of any class that was left behind, or taken away."""
SOURCE_TYPES = ("incident", "object", "unusual", "tamper", "offline")
MAX_ZONES = 64
MAX_VERTICES = 256
MAX_RULES = 64
MAX_MIN_DURATION_S = 86400

_TIME_RANGE = re.compile(r"\s*(\d\d?):(\d\d)\s*[-–]\s*(\d\d?):(\d\d)\s*")


@dataclass(frozen=True)
class Rule:
    """A condition that raises an `object` event. Exactly one of `object` and `ask` is set."""

    object: Annotated[str | None, StoredKey("object")] = None
    ask: Annotated[str | None, StoredKey("ask")] = None
    zone: Annotated[str | None, StoredKey("zone")] = None
    between: Annotated[str | None, StoredKey("between")] = None
    """Times of day in the camera's time zone, as HH:MM-HH:MM."""
    min_duration: Annotated[float, StoredKey("min_duration")] = 0
    """Seconds."""

    def __post_init__(self) -> None:
        for key in ("object", "ask", "zone", "between"):
            if getattr(self, key) is not None:
                require_text(key, getattr(self, key))
        if (self.object is None) == (self.ask is None):
            raise UsageError("a rule must have either object or ask")
        if self.object is not None:
            require_choice("object", self.object, OBJECT_CLASSES + STATIC_OBJECT_CLASSES)
        if self.between is not None:
            parse_daily_range("between", self.between)
        if not is_number_within(self.min_duration, MAX_MIN_DURATION_S):
            raise UsageError(f"min_duration must be from 0 to {MAX_MIN_DURATION_S} seconds, got {self.min_duration!r}")

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that are set, as they are stored and as they appear in a site file."""
        return {key: value for key, value in encode_fields(self).items() if value}


def parse_daily_range(name: str, text: str) -> tuple[int, int]:
    """Parse HH:MM-HH:MM into seconds of the day. The start is the larger for a range that includes midnight."""
    match = _TIME_RANGE.fullmatch(text)
    times = [(int(match[group]), int(match[group + 1])) for group in (1, 3)] if match else []
    if not times or any(minute > 59 or (hour, minute) > (24, 0) for hour, minute in times) or times[0] == times[1]:
        raise UsageError(f"{name} must be two different times of day, such as 22:00-06:00, got {text!r}")
    start, end = (3600 * hour + 60 * minute for hour, minute in times)
    return start, end


def parse_zones(value: object) -> dict[str, Polygon]:
    if not isinstance(value, Mapping) or len(value) > MAX_ZONES:
        raise UsageError(f"zones must be at most {MAX_ZONES} lines such as zones.drive = [[0, 0], [1, 0], [1, 1]]")
    for name, polygon in value.items():
        require_text("a zone's name", name)
        is_list = isinstance(polygon, list | tuple) and 3 <= len(polygon) <= MAX_VERTICES
        if not (is_list and all(map(_is_vertex, polygon)) and _has_area(polygon)):
            raise UsageError(
                f"zone {name} must be from 3 to {MAX_VERTICES} points [x, y] in fractions of the frame that are not "
                f"on one line, got {polygon!r:.200}"
            )
    return {name: tuple((float(x), float(y)) for x, y in polygon) for name, polygon in value.items()}


def parse_rules(value: object) -> tuple[Rule, ...]:
    items = [value] if isinstance(value, Mapping) else value  # [gate.rules] for [[gate.rules]]
    if not isinstance(items, list | tuple) or not all(isinstance(item, Mapping | Rule) for item in items):
        raise UsageError("rules must be tables, each beginning with a line [[CAMERA.rules]]")
    if len(items) > MAX_RULES:
        raise UsageError(f"a camera may have at most {MAX_RULES} rules, got {len(items)}")
    return tuple(item if isinstance(item, Rule) else _parse_rule(item) for item in items)


def is_number_within(value: object, maximum: float = 1) -> bool:
    """Return whether `value` is a number from 0 to `maximum`."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= maximum


def _parse_rule(table: Mapping[str, Any]) -> Rule:
    table = lowercase_keys(table)
    for key in table:
        require_choice("rule key", key, list(get_stored_keys(Rule).values()))
    return Rule(**decode_fields(Rule, table))


def _is_vertex(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(is_number_within, value))


def _has_area(polygon: Any) -> bool:
    x0, y0 = polygon[0]
    offsets = [(x - x0, y - y0) for x, y in polygon]
    far_x, far_y = max(offsets, key=lambda offset: abs(offset[0]) + abs(offset[1]))
    return any(abs(x * far_y - y * far_x) > 1e-12 for x, y in offsets)
