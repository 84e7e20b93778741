"""Parsing the list of cameras to watch. No error message quotes a URL."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from vadscore.errors import InputError, NotFoundError, UsageError
from vadscore.network.addresses import Address, get_authority, is_valid_host, parse_address
from vadscore.store.site import MAX_CAMERAS, CameraConfig

CameraUrls: TypeAlias = Mapping[str, str] | Iterable[str] | str
"""URLs by camera name, or one or more `[NAME=]URL` strings."""

CAMERA_SCHEMES = ("rtsp", "rtsps", "http", "https")
MAX_FILE_BYTES = 4 << 20
MAX_LINE_LENGTH = 4096
"""FFmpeg's limit for a URL."""

_NAMED_URL_PATTERN = re.compile(r"(?:([^@?]*?)=\s*)?([A-Za-z]+://.*)", re.DOTALL)


def parse_cameras(
    cameras: CameraUrls, site_cameras: Sequence[CameraConfig] = (), min_count: int = 1
) -> dict[str, Address]:
    """Return the address of each camera by name, including the site file's cameras that have a `url`.

    An unnamed camera is named after its host, with a numeric suffix if several share the host.

    Raises:
        UsageError: A URL or name is invalid, a name is repeated, or the number of cameras is out of range.
    """
    if isinstance(cameras, Mapping):
        entries = list(cameras.items())
    else:
        entries = [_split_name(text) for text in ([cameras] if isinstance(cameras, str) else cameras)]
    names = {name for name, _ in entries}
    entries += [(camera.name, camera.url) for camera in site_cameras if camera.url and camera.name not in names]
    if not min_count <= len(entries) <= MAX_CAMERAS:
        raise UsageError(f"the number of cameras must be from {min_count} to {MAX_CAMERAS}, got {len(entries)}")
    parsed_entries = [
        (name, parse_address(url, f"camera {number}", CAMERA_SCHEMES)) for number, (name, url) in enumerate(entries, 1)
    ]
    unnamed_counts = Counter(address.host for name, address in parsed_entries if not name)
    suffixes = Counter[str]()
    addresses = {}
    for number, (name, address) in enumerate(parsed_entries, 1):
        if not name:
            suffixes[address.host] += 1
            name = address.host + (f"-{suffixes[address.host]}" if unnamed_counts[address.host] > 1 else "")
        if not name.isprintable():
            raise UsageError(f"camera {number} has a control character in its name")
        if name in addresses:
            raise UsageError(f"two cameras are named {name!r}")
        addresses[name] = address
    return addresses


def read_cameras_file(path: Path) -> list[str]:
    """Return the `[NAME=]URL` lines of a file, without empty lines and comments.

    Raises:
        NotFoundError: The file does not exist.
        InputError: The file is not UTF-8 text, or exceeds `MAX_FILE_BYTES` or `MAX_LINE_LENGTH`.
    """
    try:
        with path.open("rb") as file:  # A pipe or device has no size to check in advance.
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise NotFoundError(f"the cameras file {path} does not exist") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_FILE_BYTES >> 20} MB for a cameras file")
    try:
        lines = [line.strip() for line in content.decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"{path}: line {number} has {len(line):,} characters; the limit is {MAX_LINE_LENGTH:,}")
    entries = [line for line in lines if line and not line.startswith("#")]
    if len(entries) > MAX_CAMERAS:
        raise InputError(f"{path} lists {len(entries):,} cameras; the limit is {MAX_CAMERAS:,}")
    return [_strip_comment(entry) for entry in entries]


def _strip_comment(line: str) -> str:
    """Remove a comment that begins with whitespace and `#`, unless those characters are part of a password."""
    head, separator, remainder = line.partition("://")
    for comment_start in re.finditer(r"(?<=\s)#", remainder):
        url = remainder[: comment_start.start()].rstrip()
        if "@" in url or is_valid_host(get_authority(url)):
            return head + separator + url
    return line


def _split_name(text: str) -> tuple[str, str]:
    """Return the name, which may be empty, and the URL of `[NAME=]URL`."""
    match = _NAMED_URL_PATTERN.fullmatch(text.strip())
    return ((match[1] or "").strip(), match[2]) if match else ("", text)
