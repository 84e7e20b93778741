"""The manifest of an exported directory: its model, and the digest of each file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vadscore.errors import VadscoreError
from vadscore.messages import format_list
from vadscore.models.cache import get_directory_digests, list_changed_files
from vadscore.store.files import compute_key

MANIFEST_NAME = "export.json"
FORMAT_VERSION = 2
"""Format 1 has no digests."""
_REMEDY = "copy the directory again, or export again"


def write_manifest(directory: Path, fields: Mapping[str, Any]) -> None:
    """Write `fields` and the digests of all files that are in `directory` now."""
    files = {name: digest for name, digest in get_directory_digests(directory).items() if name != MANIFEST_NAME}
    manifest = {"format": FORMAT_VERSION, **fields, "files": files}
    (directory / MANIFEST_NAME).write_text(
        json.dumps(manifest | {"checksum": _compute_checksum(manifest)}, indent=2) + "\n"
    )


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest, or raise VadscoreError if a file differs from it. Engines may be missing."""
    try:
        manifest: dict[str, Any] = json.loads((directory / MANIFEST_NAME).read_bytes())
        if (version := manifest["format"]) not in range(1, FORMAT_VERSION + 1):
            raise VadscoreError(
                f"{directory}: the format is {version}, and this release reads 1 to {FORMAT_VERSION}; upgrade vadscore"
            )
        if manifest.pop("checksum", None) != _compute_checksum(manifest) and (version > 1 or "files" in manifest):
            raise ValueError("the checksum is wrong")
    except (ValueError, KeyError, TypeError) as error:
        raise VadscoreError(f"{directory / MANIFEST_NAME} is damaged ({error}); {_REMEDY}") from error
    changed_files = list_changed_files(directory, manifest.get("files", {}))
    if changed_files := [name for name in changed_files if not name.endswith(".engine") or (directory / name).exists()]:
        raise VadscoreError(
            f"{directory}: missing or changed since its export: {format_list(changed_files)}; {_REMEDY}"
        )
    return manifest


def _compute_checksum(manifest: Mapping[str, Any]) -> str:
    return compute_key(json.dumps(manifest, sort_keys=True))
