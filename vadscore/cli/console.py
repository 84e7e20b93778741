"""Console output: results on stdout, progress and messages on stderr. User text is never interpreted as markup."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, TextIO, cast

from rich.console import Console

from vadscore.messages import escape_control_characters

_SECRET_URL_PATTERN = re.compile(r"(?<=[a-z])://(?=.*(?:@|/.|\?))(.*)", re.IGNORECASE | re.DOTALL)
"""Captures all that follows the scheme of a URL that has credentials, a path or a query."""
_CREDENTIALS_PATTERN = re.compile(r":(.+@)([\w\[].*)", re.DOTALL)
"""Captures `password@` and `host/path` in `user:password@host/path`, with or without a scheme."""

stdout_console = Console(markup=False, highlight=False, emoji=False)
stderr_console = Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_message(message: str, style: str | None = None) -> None:
    """Print `message` on stderr, with its control characters escaped."""
    stderr_console.print(escape_control_characters(message), style=style, soft_wrap=True)


def redact_arguments(stream: TextIO, arguments: Iterable[str]) -> TextIO:
    """Wrap `stream` so that it omits the secrets in the command's `arguments`.

    A URL or password in the wrong position would otherwise be quoted by whichever parser rejects it.
    """
    variants = {
        variant
        for argument in arguments
        for secret in _find_secrets(argument)
        for text in (secret, str(PurePosixPath(secret)))
        for variant in (text, escape_control_characters(text), repr(text)[1:-1], text.replace("'", r"\'"))
    }
    return cast(TextIO, _RedactingStream(stream, variants)) if variants else stream


def _find_secrets(argument: str) -> Iterator[str]:
    if url := _SECRET_URL_PATTERN.search(argument):
        yield url[1]
    # An existing file such as 10:30:00@gate.mp4 has no password, and messages must name it.
    if (credentials := _CREDENTIALS_PATTERN.search(argument)) and not os.path.lexists(argument):
        yield credentials[1] + credentials[2]
        # A message may quote only one component of the argument as a path, or its stem.
        yield credentials[1]
        if len(last_component := credentials[1].rpartition("/")[2]) > 1:
            yield last_component


class _RedactingStream:
    def __init__(self, stream: TextIO, secrets: Iterable[str]) -> None:
        self._stream = stream
        self._pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))), re.IGNORECASE)

    def write(self, text: str) -> int:
        return self._stream.write(self._pattern.sub("…", text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
