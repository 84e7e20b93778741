"""Reading and validation shared by question files and site files."""

import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vadscore.errors import NotFoundError, UsageError, VadscoreError

MAX_TEXT_LENGTH = 8000
MAX_FILE_BYTES = 4 << 20


@contextmanager
def open_toml(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the parsed document. An error raised within the block is prefixed with `path`."""
    try:
        if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
            raise UsageError(f"the file has {byte_count:,} bytes, and may have {MAX_FILE_BYTES >> 20} MB at most")
        yield tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save the file as UTF-8") from error
    except FileNotFoundError as error:
        raise NotFoundError(f"{path}: {error.strerror}") from error
    except (OSError, ValueError, RecursionError, VadscoreError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def lowercase_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    require_distinct("key", [key.lower() for key in table])
    return {key.lower(): value for key, value in table.items()}


def parse_strings(name: str, values: object) -> tuple[str, ...]:
    """Validate the parameter `name`, which is a list of strings or a single string."""
    strings = tuple(values) if isinstance(values, list | tuple) else (values,)
    for value in strings:
        require_text(name, value)
    return strings


def require_text(name: str, value: object) -> None:
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{name} must be text in quotes that is not empty, not {value!r}")
    if len(value) > MAX_TEXT_LENGTH:
        raise UsageError(f"{name} has {len(value)} characters; the limit is {MAX_TEXT_LENGTH}")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise UsageError(f"{name} is not UTF-8 text: {value!r}")


def require_distinct(name: str, values: Sequence[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise UsageError(f"the {name} {value!r} stands {count} times")
