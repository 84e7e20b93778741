"""Formatting counts, names and untrusted text for messages."""

import re
from collections.abc import Sequence

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace the terminal control characters and surrogates in `text` with escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def format_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names`, and append the number of omitted ones."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type's name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def format_position(seconds: float) -> str:
    """Format an offset in a video as `[H:]MM:SS.S`."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"
