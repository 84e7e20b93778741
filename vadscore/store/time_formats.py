"""A site file's `time_format`: the codes of `strptime`, and `%s` for Unix time."""

import re
from contextlib import suppress
from datetime import UTC, datetime

_UNIX_TIME = re.compile(r"(?<!\d)\d{9,10}")
_EXAMPLE_TIME = datetime(2031, 11, 23, 17, 45, tzinfo=UTC)


def parse_time_suffix(text: str, time_format: str) -> tuple[datetime, str] | None:
    """Match `time_format` against the longest possible suffix of `text`.

    Returns:
        The time, naive unless the format has `%z` or `%s`, and the text before the match. None if nothing matches.
    """
    if "%s" not in re.findall("%.", time_format):
        return _match_suffix(text, time_format)
    for digits in _UNIX_TIME.findall(text):
        if match := _match_suffix(text, _substitute_unix_time(time_format, digits)):
            return datetime.fromtimestamp(int(digits), UTC), match[1]
    return None


def is_complete_time_format(time_format: str) -> bool:
    """Return whether `time_format` is valid and determines a time to the minute."""
    try:
        text = _EXAMPLE_TIME.strftime(_substitute_unix_time(time_format, f"{_EXAMPLE_TIME.timestamp():.0f}"))
        match = parse_time_suffix(text, time_format)
    except (re.error, ValueError):  # strptime raises re.error for a repeated code.
        return False
    return match is not None and match[0].replace(tzinfo=UTC) == _EXAMPLE_TIME


def _match_suffix(text: str, time_format: str) -> tuple[datetime, str] | None:
    for start in range(len(text)):
        with suppress(ValueError):
            return datetime.strptime(text[start:], time_format), text[:start]
    return None


def _substitute_unix_time(time_format: str, digits: str) -> str:
    return re.sub("%.", lambda code: digits if code[0] == "%s" else code[0], time_format)
