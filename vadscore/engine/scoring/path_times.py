"""Parses a recording's start time from its file name and the date fields of its directories.

There is no pattern per recorder. A time is a date followed by a time of day, or a Unix time. The directories may supply
any leading fields. Digits that could equally be a counter or an ID are not read.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

NAME_TIME = "the file's name"
TWELVE_HOUR_TIME = "the file's name, on a 12-hour clock"
PATH_TIME = "the file's directories and name"
UNIX_TIME = "the Unix time in the file's name"

YEAR_FIRST_DATE = re.compile(
    # A digit may precede the date only where a Unix time follows: Synology appends both to a name such as "Cam1".
    r"(?:(?<!\d)|(?=\d{8}-\d{6}-1\d{9}))(?P<year>(?:19|20)\d\d)"
    r"(?:[-_. Y年]?(?P<month>0[1-9]|1[0-2])|[-_.Y年](?P<short_month>[1-9])(?=[-_.M月]))"
    r"(?:[-_. M月]?(?P<day>0[1-9]|[12]\d|3[01])|[-_.M月](?P<short_day>[1-9])(?!\d))(?:[D日](?![a-zA-Z]))?"
)
_YEAR_LAST_DATE = re.compile(r"(?<!\d)(\d\d?)([-_. ])(\d\d?)\2(20\d\d)(?!\d)(,?)")
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME_DATE = re.compile(
    rf"(?<![^\W_])(?:(\d\d?)[-_. ]?)?({'|'.join(MONTH_NAMES)})[a-z]*(?(1)|[-_. ]?(\d\d?),?)[-_. ](20\d\d)(?!\d)",
    re.IGNORECASE,
)
_SHORT_YEAR_DATE = re.compile(r"[A-Z]{0,4}(1[5-9]|[23]\d)(0[1-9]|1[0-2])([0-3]\d)(?=[-_]\d{6}(?!\d))")

_CLOCK = r"(?P<hour>\d\d|\d(?=\D))[-_.:hH时]?(?P<minute>\d\d|\d(?=[-_.:]\d))[-_.:mM分]?(?P<second>\d\d|(?<=\D)\d)"
_FRACTION = r"(?:[-_.,]?(?:\d{6}|\d{3})|[.,]\d{1,9}(?=[-+Z]))?(?!\d)(?:[sS秒](?![a-zA-Z]))?"
_MERIDIEM = r"(?:[-_\s]?(?P<meridiem>(?i:[ap]\.?m))(?![a-zA-Z])\.?)?"
_OFFSET = (
    r"(?:(?P<utc>Z|[-_ ]?(?:UTC|GMT)(?![-+]\d))(?![a-zA-Z])"
    r"|(?:[-_ ]?(?:UTC|GMT)|[ _]|(?=\+)|(?=-(?:0[1-9]|1[0-2])[-:_]?00|-0[239][-:_]?30))"
    r"(?P<sign>[-+])(?P<offset_hours>1[0-4]|0?\d)(?:[-:_]?(?P<offset_minutes>00|30|45))?(?![-.:]?\d))?"
)
_DATE_SEPARATOR = r"(?:[-_.,\sT@]{0,3}|[ _]at[ _])(?:(?P<leading_meridiem>[AP]M)[-_ ]?)?"
_ADJACENT_CLOCK = re.compile(_DATE_SEPARATOR + _CLOCK + _FRACTION + _MERIDIEM + _OFFSET)
_ADJACENT_MINUTE = re.compile(
    rf"{_DATE_SEPARATOR}(?P<hour>\d\d|\d(?=\D))(?P<separator>[-_.:hH]?)(?P<minute>\d\d)(?!\d){_MERIDIEM}{_OFFSET}"
)
_UNIFORM_SEPARATORS = r"(?<!\d)(?=\d{6}|\d\d?([-_.:])\d\d?\1\d|\d\d?[hH时])"
_DETACHED_CLOCK = re.compile(_UNIFORM_SEPARATORS + _CLOCK + _FRACTION + _MERIDIEM + _OFFSET)
_PADDED_COUNTER = re.compile(r"00\d{4}")
_MINUTE_AND_SECOND = re.compile(r"(?:^|.*(?=\d\dM\d\dS))(\d\d)(?:[-_.:mM](\d\d)(?!\d)S?\d*|$)")
_UNIX_TIME = re.compile(r"(?<!\d)(1[4-9]\d{8}|2[01]\d{8})(?:\d{6}|\d{3}|\.\d+)?(?![^\W_])")
_DATE_AND_HOUR = re.compile(r"20\d\d(?:0[1-9]|1[0-2])[0-3]\d[0-2]\d")

_MAX_UNIX_TIME = 2**31
_MAX_UTC_OFFSET_S = 14 * 3600
_UTC_OFFSET_STEP_S = 900


class NameTime(NamedTuple):
    """A start time, and the text of the file name on either side of it."""

    time: datetime
    """Naive if it is the camera's wall clock."""
    source: str
    prefix: str
    suffix: str


class AmbiguousTimeError(ValueError):
    """The name appears to contain a time that has more than one reading."""


class _Date(NamedTuple):
    fields: tuple[int, ...]
    start: int
    end: int


def parse_name_time(stem: str, directory_fields: tuple[int, ...] = (), is_adjacent: bool = True) -> NameTime | None:
    """Parse the start time from a file name.

    Args:
        stem: The file name without its extension.
        directory_fields: The leading fields of (year, month, day, hour, minute, second) that the directories give.
        is_adjacent: Whether the last of those directories is the file's parent.

    Returns:
        The time, or None if the name contains none.

    Raises:
        AmbiguousTimeError: Day and month cannot be told apart, or the time of day could be a counter.
    """
    unix_time = parse_unix_time(stem)
    try:
        wall_time = _parse_wall_time(stem, directory_fields, is_adjacent)
    except AmbiguousTimeError:
        if unix_time is None:
            raise
        return unix_time
    except ValueError:  # A field is out of range.
        return unix_time
    if wall_time and unix_time and not wall_time.time.tzinfo:
        # A name with both needs no time zone, provided that they are the same instant.
        offset_s = abs((wall_time.time.replace(tzinfo=UTC) - unix_time.time).total_seconds())
        if offset_s <= _MAX_UTC_OFFSET_S and (offset_s + 2) % _UTC_OFFSET_STEP_S <= 4:
            return min(wall_time, unix_time, key=lambda item: len(item.prefix))._replace(
                time=unix_time.time, source=UNIX_TIME
            )
    return wall_time or unix_time


def parse_unix_time(text: str) -> NameTime | None:
    """Parse the first Unix time from 2014 to 2038, in seconds, milliseconds or microseconds."""
    match = _UNIX_TIME.search(text)
    if not match or int(match[1]) >= _MAX_UNIX_TIME or _DATE_AND_HOUR.fullmatch(match[1]):
        return None
    return NameTime(datetime.fromtimestamp(int(match[1]), UTC), UNIX_TIME, text[: match.start()], text[match.end() :])


def parse_year_last_date(text: str) -> tuple[int, ...] | None:
    """Parse a directory name such as 31-01-2027. Returns () if day and month are ambiguous, and None for other text."""
    try:
        return _order_day_and_month(match, ()) if (match := _YEAR_LAST_DATE.fullmatch(text)) else None
    except AmbiguousTimeError:
        return ()


def get_date_fields(match: re.Match[str]) -> tuple[int, ...]:
    """Return (year, month, day) of a `YEAR_FIRST_DATE` match."""
    return tuple(int(group) for group in match.groups() if group)


def _parse_wall_time(stem: str, directory_fields: tuple[int, ...], is_adjacent: bool) -> NameTime | None:
    if date := _find_date(stem, directory_fields[:3]):
        if clock := _ADJACENT_CLOCK.match(stem, date.end):
            return _build_time(date.fields, clock, NAME_TIME, stem[: date.start])
        if clock := _ADJACENT_MINUTE.match(stem, date.end):
            if stem[date.end : clock.start("hour")] not in ("", "T") and clock["hour"] + clock["separator"] == "00":
                raise AmbiguousTimeError(f"{clock[0][-4:]} may be a time of day or a counter")
            return _build_time(date.fields, clock, NAME_TIME, stem[: date.start])
        return _parse_detached_clock(f"{stem[: date.start]} {stem[date.end :]}", date.fields, NAME_TIME, False)
    if len(directory_fields) < 3:
        return None
    has_hour = len(directory_fields) > 3
    if name_time := _parse_detached_clock(stem, directory_fields[:3], PATH_TIME, is_adjacent or has_hour):
        return name_time
    fields: tuple[int, ...]
    if len(directory_fields) == 4 and (match := _MINUTE_AND_SECOND.match(stem)):
        fields = (*directory_fields, int(match[1]), int(match[2] or 0))
    elif len(directory_fields) == 5 and (match := re.fullmatch(r"\d\d", stem)):
        fields = (*directory_fields, int(stem))
    elif not has_hour and (match := re.fullmatch(r"(\d\d)[-.:h](\d\d)", stem)):
        fields = (*directory_fields, int(match[1]), int(match[2]))
    else:
        return None
    return NameTime(datetime(*fields), PATH_TIME, "", stem[match.end() :])  # type: ignore[arg-type]


def _parse_detached_clock(text: str, date_fields: tuple[int, ...], source: str, is_trusted: bool) -> NameTime | None:
    """Parse a time of day that does not directly follow its date. Unless `is_trusted`, 00xxxx is a counter."""
    for clock in _DETACHED_CLOCK.finditer(text.partition("#")[0]):  # After a # come positions within a film.
        if is_trusted or not _PADDED_COUNTER.match(clock[0]):
            with suppress(ValueError):
                return _build_time(date_fields, clock, source, text[: clock.start()])
    return None


def _find_date(stem: str, directory_date: tuple[int, ...]) -> _Date | None:
    year_first = YEAR_FIRST_DATE.search(stem)
    if year_first and _ADJACENT_CLOCK.match(stem, year_first.end()):
        return _Date(get_date_fields(year_first), *year_first.span())
    # Without a full time of day, the match may be accidental: "31-01-2027 10-11-12" contains "2027 10-11".
    end = year_first.end("year") if year_first else len(stem)
    match = _YEAR_LAST_DATE.search(stem, 0, end)
    if match and (_ADJACENT_CLOCK.match(stem, match.end()) or _ADJACENT_MINUTE.match(stem, match.end())):
        return _Date(_order_day_and_month(match, directory_date), *match.span())
    if match := _MONTH_NAME_DATE.search(stem, 0, end):
        month = MONTH_NAMES.index(match[2].lower()) + 1
        return _Date((int(match[4]), month, int(match[1] or match[3])), *match.span())
    if match := _SHORT_YEAR_DATE.match(stem):
        fields = (2000 + int(match[1]), int(match[2]), int(match[3]))
        if directory_date in ((), fields):  # Below another date, the name is a start and an end time of day.
            return _Date(fields, *match.span())
    return _Date(get_date_fields(year_first), *year_first.span()) if year_first else None


def _order_day_and_month(match: re.Match[str], directory_date: tuple[int, ...]) -> tuple[int, ...]:
    first = int(match[1])
    second = int(match[3])
    day_first = (int(match[4]), second, first)
    month_first = (int(match[4]), first, second)
    if directory_date in (day_first, month_first):
        return directory_date
    if second > 12:
        return month_first
    if first > 12 or first == second or match[2] == ".":  # No locale writes month.day.year.
        return day_first
    clock = _ADJACENT_CLOCK.match(match.string, match.end())
    if match[5] and clock and clock["meridiem"]:  # JavaScript's en-US format, as in UniFi Protect's exports.
        return month_first
    raise AmbiguousTimeError(f"{match[0].rstrip(',')} may be day-month-year or month-day-year")


def _build_time(date_fields: tuple[int, ...], clock: re.Match[str], source: str, prefix: str) -> NameTime:
    groups = clock.groupdict()
    hour = int(groups["hour"])
    if (meridiem := groups["meridiem"] or groups.get("leading_meridiem")) and hour <= 12:
        hour = hour % 12 + 12 * (meridiem[0] in "pP")
        source = TWELVE_HOUR_TIME
    zone = UTC if groups["utc"] else None
    if groups["sign"]:
        offset = timedelta(hours=int(groups["offset_hours"]), minutes=int(groups["offset_minutes"] or 0))
        zone = timezone(-offset if groups["sign"] == "-" else offset)
    year, month, day = date_fields
    time = datetime(year, month, day, hour, int(groups["minute"]), int(groups.get("second") or 0), tzinfo=zone)
    return NameTime(time, source, prefix, clock.string[clock.end() :])
