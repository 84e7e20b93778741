"""Append-only JSON Lines files, whose last line a kill may have truncated."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vadscore.store.files import atomic_write, remove_temporary_files

FORMAT_VERSION = 1


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the objects in `path`. A missing file and truncated lines yield nothing."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                if isinstance(row := json.loads(line), dict):
                    yield row


def append_json_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Append `rows` durably, starting a new line if the last one is truncated."""
    text = "".join(json.dumps({"format": FORMAT_VERSION} | row) + "\n" for row in rows)
    if not text:
        return
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        is_truncated = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * is_truncated + text.encode())
        file.flush()
        os.fsync(file.fileno())


def filter_json_lines(path: Path, keep: Callable[[dict[str, Any]], bool]) -> None:
    """Atomically remove the objects for which `keep` is false. The caller must exclude concurrent appends."""
    remove_temporary_files(path.parent, path.name)
    if not all(map(keep, read_json_lines(path))):  # Otherwise the file keeps its inode, which `tail -f` follows.
        with atomic_write(path) as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in read_json_lines(path) if keep(row))
