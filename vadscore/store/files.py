"""Atomic writes, and signatures and digests of files."""

import hashlib
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

TEMPORARY_SUFFIX = ".unfinished"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` once the block has ended and the content is on the disk."""
    # pandas and pyarrow ignore names that begin with a dot.
    temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}{TEMPORARY_SUFFIX}")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(directory: Path, name_pattern: str) -> None:
    """Remove the temporary files that a killed `atomic_write` left for target names matching `name_pattern`."""
    for path in directory.glob(f".{name_pattern}.*{TEMPORARY_SUFFIX}"):
        path.unlink(missing_ok=True)


def read_file_signature(path: str | Path) -> str:
    """Return a string that changes with every write to a file, or to the files of a directory.

    It includes ctime, because copying tools preserve mtime.
    """
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(status.st_mode):
        signatures = [read_file_signature(file_path) for file_path in _list_files(path)]
        return f"{sum(int(get_signature_size(signature)) for signature in signatures)}-{compute_key(signatures)}"
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def get_signature_size(signature: str) -> str:
    """Return the size in bytes that `signature` begins with, as text. It is empty for an empty signature."""
    return signature.partition("-")[0]


def compute_digest(path: str | Path) -> str:
    """Return the SHA-256 of a file, or of the digests of a directory's files."""
    if Path(path).is_dir():
        return hashlib.sha256("".join(map(compute_digest, _list_files(path))).encode()).hexdigest()
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _list_files(directory: str | Path) -> list[Path]:
    return sorted(path for path in Path(directory).iterdir() if path.is_file() and not path.name.startswith("."))


def compute_key(*parts: object) -> str:
    """Return 20 hexadecimal digits that identify the `repr` of `parts`, for use as a file name or an ID."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]
