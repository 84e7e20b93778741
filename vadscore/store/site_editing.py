"""Writes settings back to a site file, preserving its comments and layout."""

import shutil
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock

from vadscore.errors import UsageError, VadscoreError, require_choice
from vadscore.store.files import atomic_write
from vadscore.store.site import CameraConfig, parse_site
from vadscore.store.toml_files import MAX_FILE_BYTES, open_toml, require_text

EDITABLE_KEYS = ("timezone", "ignore", "ask", "threshold", "rotate", "zones", "alerts", "rules")
"""`files`, `url` and `time_format` are excluded, so that a client cannot make a server open a path or URL."""


def update_site_file(path: Path, camera: str, changes: Mapping[str, Any]) -> tuple[CameraConfig, ...]:
    """Set keys of one table. The file is replaced atomically, and only if the result is valid.

    Args:
        path: The site file. It is created if it does not exist.
        camera: The table's name. It is added if the file lacks it.
        changes: New values by key, as plain lists and dicts. None deletes a key.

    Returns:
        All tables of the updated file.

    Raises:
        UsageError: A key is not in `EDITABLE_KEYS`, a value is invalid, or the existing file is.
        VadscoreError: The file cannot be written.
    """
    require_text("camera", camera)
    for key in changes:
        require_choice("key", key, EDITABLE_KEYS)
    target = path.resolve()
    try:
        with FileLock(target.with_name(f".{target.name}.lock"), timeout=10):
            text = _apply_changes(_read_text(path), camera, changes)
            site = parse_site(tomllib.loads(text), path)
            if len(data := text.encode()) > MAX_FILE_BYTES:
                raise UsageError(f"{path} would exceed {MAX_FILE_BYTES >> 20} MB")
            with atomic_write(target) as file:
                if target.exists():  # The file may contain camera passwords.
                    shutil.copymode(target, file.name)
                file.write(data)
    except OSError as error:
        raise VadscoreError(f"cannot write {path}: {error.strerror or error}") from error
    return site


def _read_text(path: Path) -> str:
    if not path.exists():
        return ""
    with open_toml(path) as document:
        if document:
            parse_site(document, path)
        return path.read_text(encoding="utf-8-sig")


def _apply_changes(text: str, camera: str, changes: Mapping[str, Any]) -> str:
    document = tomlkit.parse(text)
    if camera not in document:
        document[camera] = tomlkit.table(is_super_table=False)
    table: Any = document[camera]
    for key, value in changes.items():
        for existing_key in [name for name in table if name.lower() == key and (name != key or value is None)]:
            del table[existing_key]
        if value is not None:
            try:
                table[key] = tomlkit.item(_drop_nulls(value), table)
            except (TypeError, ValueError) as error:
                raise UsageError(f"{key} cannot be written as TOML: {error}") from error
    return tomlkit.dumps(document)


def _drop_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _drop_nulls(item) for key, item in value.items() if item is not None}
    return [_drop_nulls(item) for item in value] if isinstance(value, list | tuple) else value
