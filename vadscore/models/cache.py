"""The cache of exports, prompts, check results and compiled code. All of it may be deleted.

Every entry has a checksum, and is recomputed on a mismatch. If the cache is read-only, missing entries go to a
temporary directory that is deleted when the process exits.
"""

import atexit
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from vadscore.store.files import atomic_write, compute_digest, compute_key, read_file_signature

_MIN_CACHED_DIGEST_BYTES = 1 << 20
"""Hashing a smaller file costs no more than looking up its digest."""

log = logging.getLogger(__name__)


def get_cache_directory(namespace: str) -> Path:
    """Return a writable directory for `namespace`."""
    directory = _get_cache_root() / namespace
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    directory = Path(_get_temporary_root(_get_cache_root()).name, namespace)
    directory.mkdir(exist_ok=True)
    return directory


def read_entry(namespace: str, key: object) -> Any:
    """Return the value stored under `key`, or None if it is missing or corrupt."""
    for directory in _list_search_directories(namespace):
        with suppress(OSError, ValueError, KeyError, TypeError):
            entry = json.loads((directory / _format_entry_name(key)).read_bytes())
            if entry["checksum"] == compute_key(key, entry["value"]):
                return entry["value"]
    return None


def write_entry(namespace: str, key: object, value: Any) -> Any:
    """Store `value`, and return it after a JSON round trip. A write error, such as a full disk, is ignored."""
    value = json.loads(json.dumps(value))
    with suppress(OSError), atomic_write(get_cache_directory(namespace) / _format_entry_name(key)) as file:
        file.write(json.dumps({"checksum": compute_key(key, value), "value": value}).encode())
    return value


def get_or_compute(
    namespace: str, key: object, compute: Callable[[], Any], is_valid: Callable[[Any], bool] = lambda _: True
) -> Any:
    """Return the cached JSON value for `key`. If it is missing or fails `is_valid`, store the result of `compute`."""
    value = read_entry(namespace, key)
    return value if value is not None and is_valid(value) else write_entry(namespace, key, compute())


def find_cached_directory(namespace: str, name: str) -> Path | None:
    """Return the directory that `get_or_create_directory` created, if all of its files match their digests."""
    if digests := read_entry(namespace, ("files", name)):
        for parent in _list_search_directories(namespace):
            if not list_changed_files(parent / name, digests):
                return parent / name
    return None


def get_or_create_directory(namespace: str, name: str, populate: Callable[[Path], object]) -> Path:
    """Return a cached directory, calling `populate` to create it. It is valid only once its digests are stored."""
    if cached_directory := find_cached_directory(namespace, name):
        return cached_directory
    directory = get_cache_directory(namespace) / name
    with FileLock(directory.with_name(f"{name}.lock")):
        if cached_directory := find_cached_directory(namespace, name):  # Another process created it first.
            return cached_directory
        if directory.exists():
            log.warning("%s is damaged, incomplete or from an earlier release, and is being rebuilt.", directory)
        elif directory.parent != _get_cache_root() / namespace:
            log.warning(
                "%s is read-only, so missing entries are rebuilt at each start. Set VADSCORE_CACHE.",
                _get_cache_root(),
            )
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        try:
            populate(directory)
        except BaseException:
            shutil.rmtree(directory, ignore_errors=True)
            raise
        write_entry(namespace, ("files", name), get_directory_digests(directory))
    return directory


def get_validated_directory(namespace: str) -> Path:
    """Return a directory for a library's cache. It is emptied if a file changed since its last user exited."""
    directory = get_cache_directory(namespace)

    def read_signatures() -> dict[str, str]:
        signatures: dict[str, str] = {}
        for path in directory.rglob("*"):
            with suppress(OSError):  # Another process may be moving its files.
                signatures |= (
                    {str(path): read_file_signature(path)} if path.is_file() and path.suffix != ".lock" else {}
                )
        return signatures

    stored_signatures = read_entry("stamps", str(directory))
    if (current_signatures := read_signatures()) and (
        stored_signatures is None
        or any(stored_signatures.get(name, signature) != signature for name, signature in current_signatures.items())
    ):
        log.warning("%s has been changed, and is being rebuilt.", directory)
        shutil.rmtree(directory, ignore_errors=True)
    write_entry("stamps", str(directory), read_signatures())
    atexit.register(lambda: directory.is_dir() and write_entry("stamps", str(directory), read_signatures()))
    return get_cache_directory(namespace)


def get_file_digest(path: Path) -> str:
    """Return the SHA-256 of `path`. A large file is hashed again only after it is modified, copied or replaced."""
    status = path.stat()
    if status.st_size < _MIN_CACHED_DIGEST_BYTES:
        return compute_digest(path)
    return str(
        get_or_compute("digests", (path.name, status.st_ino, read_file_signature(path)), partial(compute_digest, path))
    )


def get_directory_digests(directory: Path) -> dict[str, str]:
    return {path.name: get_file_digest(path) for path in sorted(directory.iterdir()) if path.is_file()}


def list_changed_files(directory: Path, digests: Mapping[str, str]) -> list[str]:
    """Return the names in `digests` whose files are missing from `directory` or have another digest."""
    return [
        name
        for name, expected_digest in digests.items()
        if not (directory / name).is_file() or get_file_digest(directory / name) != expected_digest
    ]


def get_library_versions(*libraries: str) -> tuple[tuple[str, str], ...]:
    """Return (name, version) for each of `libraries` that is installed, without importing it."""
    return tuple(
        (name, distribution.version) for name in libraries for distribution in metadata.distributions(name=name)
    )


def _get_cache_root() -> Path:
    default_root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "vadscore")  # noqa: PTH111
    return Path(os.environ.get("VADSCORE_CACHE") or default_root)


def _list_search_directories(namespace: str) -> list[Path]:
    """Return the directories that may hold entries of `namespace`, the writable one first."""
    return list(dict.fromkeys([get_cache_directory(namespace), _get_cache_root() / namespace]))


@cache
def _get_temporary_root(root: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="vadscore-")


def _format_entry_name(key: object) -> str:
    return f"{compute_key(key)}.entry"
