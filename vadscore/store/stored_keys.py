"""Explicit mapping from dataclass fields to stored keys, so that renaming a field cannot change a file format."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, get_type_hints


@dataclass(frozen=True)
class StoredKey:
    """Marks a field as stored under `key`, as in `start_time: Annotated[float, StoredKey("started")]`."""

    key: str


@cache
def get_stored_keys(record_type: type) -> dict[str, str]:
    """Return the stored key of every field that has one, by field name and in field order."""
    hints = get_type_hints(record_type, include_extras=True)
    return {
        field.name: annotation.key
        for field in fields(record_type)
        for annotation in getattr(hints[field.name], "__metadata__", ())
        if isinstance(annotation, StoredKey)
    }


def encode_fields(record: object) -> dict[str, Any]:
    """Return the values of a dataclass instance by stored key."""
    record_type: type = type(record)
    return {key: getattr(record, name) for name, key in get_stored_keys(record_type).items()}


def decode_fields(record_type: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments for `record_type`. Unknown keys, which a later release may add, are ignored."""
    return {name: stored[key] for name, key in get_stored_keys(record_type).items() if key in stored}
