"""Conversion between Unix time and ISO 8601."""

from datetime import UTC, datetime

from vadscore.errors import UsageError


def parse_time(parameter_name: str, time: str | datetime, second_fold: bool = False) -> float:
    """Return the Unix time of `time`, which is local time unless it has an offset.

    `second_fold` selects the second occurrence of an hour that daylight saving time repeats.
    """
    try:
        parsed = time if isinstance(time, datetime) else datetime.fromisoformat(time.strip())
        return (parsed if parsed.tzinfo else parsed.replace(fold=int(second_fold))).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{parameter_name} takes a time such as 2027-01-03T22:00 or 2027-01-03T21:00Z, not {time!r}"
        ) from None


def format_iso_time(unix_time: float) -> str:
    """Format `unix_time` in UTC, to the millisecond."""
    return datetime.fromtimestamp(round(unix_time, 3), UTC).isoformat(timespec="milliseconds")


def is_iso_time_after(text: object, unix_time: float) -> bool:
    """Return whether the ISO 8601 `text` is later than `unix_time`. True if it is invalid, so retention keeps it."""
    try:
        return datetime.fromisoformat(str(text)).timestamp() > unix_time
    except ValueError:
        return True
