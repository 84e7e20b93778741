"""Derives a camera's ID and a recording's start time from a path alone.

The ID is the path without whatever changes between one camera's recordings: dates, times, counters and recording modes.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from vadscore.engine.scoring.channels import GENERIC_WORD, normalize_name, parse_prefix, parse_suffix
from vadscore.engine.scoring.path_times import (
    MONTH_NAMES,
    PATH_TIME,
    YEAR_FIRST_DATE,
    AmbiguousTimeError,
    get_date_fields,
    parse_name_time,
    parse_unix_time,
    parse_year_last_date,
)
from vadscore.store.site import CHANNEL_SEPARATOR

FRIGATE_TIME = "Frigate's folders"

_FRIGATE_PATH = re.compile(r"/(\d{4})-(\d\d)[-/](\d\d)/(\d\d)/([^/]+)/(\d\d)\.(\d\d)\.[^/.]+$")
_EVENT_FILE = re.compile(r"/(\d+)(?=/\1-video[^/]*$)")  # ZoneMinder has a directory per event.
_SHORT_YEAR_DIRECTORIES = re.compile(r"/(?=[123]\d/[01]\d/[0-3]\d(?:/[0-5]\d){3}$)")  # 27/01/02/23/14/20
_SHORT_YEAR_MONTH = re.compile(r"/(\d\d-\d\d)/(?=\1-\d\d(?:/|$))")  # 27-01/27-01-02
_MONTH_DIRECTORY = re.compile(rf"(?:{'|'.join(MONTH_NAMES)})(?:r?uary|ch|il|e|y|ust|(?:t?em|o)ber)?", re.IGNORECASE)
_FIELD_LABEL = re.compile(r"/(?:year|month|day|date|hour|minute)=")
_TWO_DIGIT_DATE = re.compile(r"[0-3]\d([-_.])[0-3]\d\1[0-3]\d")
_POSSIBLE_CLOCK = re.compile(r"(?<!\d)[0-2]\d[-_.:]?[0-5]\d(?:[-_.:]?[0-5]\d)?(?!\d)")
_YEAR_DIRECTORY = re.compile(r"(19[7-9]\d|20[0-3]\d)[Y年]?(?:[-_.]?(0[1-9]|1[0-2])[M月]?)?")
_DIRECTORY_CLOCK = re.compile(r"[-_. T]?(\d\d)(?:hour|[hH时])?(?:[-_.:]?(\d\d)(?:[-_.:]?(\d\d))?)?(?!\d)")
_TREE_DIRECTORY = re.compile(r"(?:mp4)?record\d*", re.IGNORECASE)
_DATED_TREE_DIRECTORY = re.compile(r"dav|mp4|video(?:_\d+)?|[ap]m|\d{4,}", re.IGNORECASE)

_MOTION_EVENT_NUMBER = re.compile(r"(?:^|(?<=\d[-_]))\d{2,}-$")  # Motion's default name is %v-%Y%m%d%H%M%S.
_AXIS_ENDING = re.compile(r"_[\dA-F]{4}\.mkv$")
_SOLE_RECORDING = re.compile(rf"(?:\d+-)?{GENERIC_WORD}(?:\.\w+)?")
_NUMBERED_CLIP = re.compile(rf"{GENERIC_WORD}[\W_]?00\d{{4}}")
_LEADING_CHANNEL = re.compile(r"ch\d+(?=_)", re.IGNORECASE)

_MIN_SOLE_YEAR = "2015"
"""A smaller number without a month directory below it is more likely a room or a camera than a year."""
_MAX_DATE_DISTANCE = 2
"""The number of named directories that may separate a date directory from the file that it dates."""


class PathInfo(NamedTuple):
    """What a path says about a recording."""

    camera_id: str
    time: datetime | None = None
    """The start time. Naive if it is the camera's wall clock."""
    time_source: str = ""
    ambiguity: str | None = None
    """Why an apparent time was not read."""
    event_date: tuple[int, ...] = ()
    """The date of a ZoneMinder event whose path has no time of day."""


class _Directory(NamedTuple):
    camera_directory: str
    channel: str
    fields: tuple[int, ...]
    """The leading fields of (year, month, day, hour, minute, second)."""
    distance: int
    """The number of named directories below the last date directory."""
    has_ambiguous_date: bool


def parse_path(path: str) -> PathInfo:
    """Derive the camera ID and the start time from `path`, which is absolute and uses forward slashes."""
    if match := _FRIGATE_PATH.search(path):
        with suppress(ValueError):
            year, month, day, hour, minute, second = map(int, match.group(1, 2, 3, 4, 6, 7))
            camera_id = f"{_parse_directory(path[: match.start()]).camera_directory}/{match[5]}{CHANNEL_SEPARATOR}"
            return PathInfo(camera_id, datetime(year, month, day, hour, minute, second, tzinfo=UTC), FRIGATE_TIME)
    parent, _, name = path.rpartition("/")
    stem = name.rpartition(".")[0] or name
    is_deep_event = bool(_SHORT_YEAR_DIRECTORIES.search(parent))
    is_event = not is_deep_event and bool(_EVENT_FILE.search(path))
    directory = _parse_directory(parent.rpartition("/")[0] if is_event else parent)
    fields = directory.fields if directory.distance <= _MAX_DATE_DISTANCE else ()
    camera_id = directory.camera_directory + CHANNEL_SEPARATOR + directory.channel
    if is_event:
        return PathInfo(camera_id, event_date=fields[:3])
    if len(fields) == 6 and (is_deep_event or _SOLE_RECORDING.fullmatch(stem)):
        with suppress(ValueError):
            return PathInfo(camera_id, datetime(*fields), PATH_TIME)
    if len(fields) == 3 and _NUMBERED_CLIP.fullmatch(stem):
        return PathInfo(camera_id, ambiguity=f"{stem[-6:]} may be a time of day or a counter")
    try:
        name_time = parse_name_time(stem, fields, not directory.distance)
    except AmbiguousTimeError as error:
        return PathInfo(camera_id, ambiguity=str(error))
    if not name_time:
        channel = None if directory.channel else _LEADING_CHANNEL.match(stem)
        clock = _POSSIBLE_CLOCK.search(stem) if len(fields) >= 3 or directory.has_ambiguous_date else None
        cause = "may be a time of day or a counter" if fields else "is below a directory with an ambiguous date"
        ambiguity = f"{clock[0]} {cause}" if clock else None
        return PathInfo(camera_id + (channel[0] if channel else ""), ambiguity=ambiguity)
    prefix = name_time.prefix
    if stem[len(prefix) : len(prefix) + 14].isdecimal():
        prefix = _MOTION_EVENT_NUMBER.sub("", prefix)
    # Axis ends its names in a hexadecimal ID, which may look like a dashcam's direction.
    suffix = "" if _AXIS_ENDING.search(name) else name_time.suffix
    return PathInfo(build_camera_id(parent, prefix, suffix), name_time.time, name_time.source)


def build_camera_id(directory_path: str, prefix: str, suffix: str = "") -> str:
    """Build the ID of a camera from its file's directory and the text before and after the time in the file's name."""
    directory = _parse_directory(directory_path)
    prefix = parse_prefix(prefix)
    if normalize_name(prefix) == normalize_name(directory.camera_directory.rpartition("/")[2]):
        parts = [directory.channel, parse_suffix(suffix, has_prefix=bool(prefix))]
    else:
        parts = [directory.channel, prefix, parse_suffix(suffix, has_prefix=bool(prefix))]
    return directory.camera_directory + CHANNEL_SEPARATOR + "_".join(filter(None, parts))


def is_dated_directory(path: str) -> bool:
    """Return whether the directory holds one period's recordings, so that a recorder empties it routinely."""
    directory = _parse_directory(path)
    return bool(directory.fields) and directory.distance <= _MAX_DATE_DISTANCE


@lru_cache(maxsize=4096)
def _parse_directory(path: str) -> _Directory:
    """Separate the components of `path` into the camera's directory and the fields of a date and time."""
    path = _SHORT_YEAR_MONTH.sub("/20", _SHORT_YEAR_DIRECTORIES.sub("/20", _FIELD_LABEL.sub("/", path)))
    root, *components = path.split("/")
    names = [root]
    fields: tuple[int, ...] = ()
    channel = ""
    distance = 0
    has_ambiguous_date = False
    for component, child in pairwise([*components, ""]):
        has_date = len(fields) >= 3 and distance <= 1
        if next_fields := _parse_next_fields(component, fields, distance):
            fields += next_fields
            distance = 0
        elif date := YEAR_FIRST_DATE.search(component):
            clock = _DIRECTORY_CLOCK.match(component, date.end())
            fields = get_date_fields(date) + _get_clock_fields(clock)
            name = parse_prefix(component[: date.start()]) or parse_suffix(component[(clock or date).end() :])
            names += [name] if name else []
            distance = 0
        elif (date_fields := parse_year_last_date(component)) is not None or _TWO_DIGIT_DATE.fullmatch(component):
            fields = date_fields or ()
            has_ambiguous_date = not fields
            distance = 0
        elif (year := _YEAR_DIRECTORY.fullmatch(component)) and (component >= _MIN_SOLE_YEAR or child[:1].isdecimal()):
            fields = _get_clock_fields(year)
            distance = 0
        elif has_date and not channel and component.isdecimal() and len(component) in (1, 3):
            channel = component
        elif not (
            _TREE_DIRECTORY.fullmatch(component)
            or (has_date and _DATED_TREE_DIRECTORY.fullmatch(component))
            or (component.isdecimal() and parse_unix_time(component))
        ):
            names += [channel, component] if channel else [component]
            channel = ""
            distance += 1
    return _Directory("/".join(names), channel, fields, distance, has_ambiguous_date)


def _parse_next_fields(component: str, fields: tuple[int, ...], distance: int) -> tuple[int, ...]:
    """Return the date or clock fields with which a directory continues `fields`, if any."""
    if len(fields) in (1, 2) and not distance and re.fullmatch(r"\d\d?[MD月日]?", component):
        return (int(component.rstrip("MD月日")),)
    if len(fields) == 1 and not distance and _MONTH_DIRECTORY.fullmatch(component):
        return (MONTH_NAMES.index(component[:3].lower()) + 1,)
    if len(fields) == 1 and not distance and (match := re.fullmatch(r"(0\d|1[0-2])[-_.]?([0-3]\d)", component)):
        return _get_clock_fields(match)
    if 3 <= len(fields) < 6 and distance <= 1 and (match := _DIRECTORY_CLOCK.fullmatch(component)):
        next_fields = _get_clock_fields(match)
        is_event_id = len(next_fields) > 1 and component.isdecimal()
        if not is_event_id and next_fields[0] < (24 if len(fields) == 3 else 60):
            return next_fields[: 6 - len(fields)]
    return ()


def _get_clock_fields(match: re.Match[str] | None) -> tuple[int, ...]:
    return tuple(int(group) for group in match.groups() if group) if match else ()
