"""The site file: per-camera configuration, and the rules that match its tables to cameras."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from vadscore.errors import UsageError, require_choice
from vadscore.store.site_rules import SOURCE_TYPES, Polygon, Rule, is_number_within, parse_rules, parse_zones
from vadscore.store.stored_keys import StoredKey, decode_fields, encode_fields
from vadscore.store.time_formats import is_complete_time_format
from vadscore.store.toml_files import lowercase_keys, open_toml, parse_strings

if TYPE_CHECKING:
    from vadscore.store.records import Video

IgnoreMask: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright frame."""

MAX_CAMERAS = 1000
ROTATIONS = (0, 90, 180, 270)
CHANNEL_SEPARATOR = "//"
"""A camera ID that is derived from a path is DIRECTORY//CHANNEL, where CHANNEL may be empty. Any other is a name."""

_INHERITED_KEYS = ("timezone", "time_format", "ignore", "ask", "threshold", "rotate", "zones", "alerts", "rules")
_TABLE_KEYS = ("files", "url", *_INHERITED_KEYS)


@dataclass(frozen=True)
class CameraConfig:
    """One table of a site file."""

    name: Annotated[str, StoredKey("name")]
    files: Annotated[tuple[str, ...], StoredKey("files")] = ()
    """Directories or glob patterns, as absolute paths."""
    url: str | None = field(default=None, repr=False, compare=False)
    """Never stored, because it may contain a password."""
    timezone: Annotated[str | None, StoredKey("timezone")] = None
    time_format: Annotated[str | None, StoredKey("time_format")] = None
    """The start time's format at the end of a file's path."""
    ignore: Annotated[tuple[IgnoreMask, ...], StoredKey("ignore")] = ()
    ask: Annotated[tuple[str, ...], StoredKey("ask")] = ()
    threshold: Annotated[float | None, StoredKey("threshold")] = None
    rotate: Annotated[int | None, StoredKey("rotate")] = None
    """The clockwise rotation in degrees that makes the frames upright."""
    zones: Annotated[Mapping[str, Polygon], StoredKey("zones")] = field(default_factory=dict, hash=False)
    alerts: Annotated[tuple[str, ...] | None, StoredKey("alerts")] = None
    """The source types that raise alerts. None selects the defaults."""
    rules: Annotated[tuple[Rule, ...], StoredKey("rules")] = ()
    site_file: Annotated[str | None, StoredKey("site_file")] = field(default=None, compare=False)
    """The absolute path of the site file that this table was read from."""
    is_stored: bool = field(default=False, compare=False)
    """Whether it was loaded from a run, as opposed to given in this call."""

    def __post_init__(self) -> None:
        for key in ("files", "ask"):
            object.__setattr__(self, key, parse_strings(key, getattr(self, key)))
        for key in ("url", "timezone", "time_format"):
            if not isinstance(getattr(self, key), str | None):
                raise UsageError(f"{key} must be text in quotes")
        object.__setattr__(self, "ignore", _parse_ignore_masks(self.ignore))
        object.__setattr__(self, "zones", parse_zones(self.zones))
        object.__setattr__(self, "rules", parse_rules(self.rules))
        if self.alerts is not None:
            object.__setattr__(self, "alerts", parse_strings("alerts", self.alerts))
            for source_type in self.alerts:
                require_choice("alert type", source_type, SOURCE_TYPES)
        if self.rotate is not None and (type(self.rotate) is not int or self.rotate not in ROTATIONS):
            raise UsageError(f"rotate must be 0, 90, 180 or 270, got {self.rotate!r}")
        if self.threshold is not None and not is_number_within(self.threshold):
            raise UsageError(f"threshold must be a number from 0 to 1, got {self.threshold!r}")
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise UsageError(f"unknown time zone {self.timezone!r}; use one such as Europe/Berlin or UTC") from None
        if self.time_format is not None and not is_complete_time_format(self.time_format):
            raise UsageError(
                "time_format must give the date, hour and minute, as %Y-%m-%d/%H%M%S and %s do, "
                f"got {self.time_format!r}"
            )

    def to_dict(self) -> dict[str, Any]:
        return encode_fields(self) | {"rules": [rule.to_dict() for rule in self.rules]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**decode_fields(cls, stored), is_stored=True)


def read_site(path: Path) -> tuple[CameraConfig, ...]:
    """Read a site file.

    Args:
        path: A TOML file with one table per camera. Relative `files` are resolved against its directory.

    Returns:
        The tables, in file order.

    Raises:
        NotFoundError: `path` does not exist.
        UsageError: The file is not valid TOML, or a key or value is invalid.
    """
    with open_toml(path) as document:
        return parse_site(document, path)


def parse_site(document: Mapping[str, Any], path: Path) -> tuple[CameraConfig, ...]:
    """Validate the parsed TOML `document` of the site file at `path`."""
    if not 1 <= len(document) <= MAX_CAMERAS:
        raise UsageError(
            f"a site file must have from 1 to {MAX_CAMERAS} tables, each beginning with a line [NAME], "
            f"got {len(document)}"
        )
    site = tuple(_parse_camera(name, table, path) for name, table in document.items())
    for config in site:
        # A rule may use the zones of another table that covers the same camera.
        if zone_names := {rule.zone for rule in config.rules if rule.zone} - config.zones.keys():
            merged = merge_camera_configs(site, config.name) or config
            if unknown_names := zone_names - merged.zones.keys():
                raise UsageError(f"camera {config.name}: a rule uses the undefined zone {min(unknown_names)!r}")
    return site


def merge_sites(stored: Sequence[CameraConfig], updated: Sequence[CameraConfig]) -> tuple[CameraConfig, ...]:
    """Merge a run's `stored` tables with `updated` ones, which come first and so take precedence for `files`.

    A table that was deleted from its site file is dropped.
    """
    names = {config.name for config in updated}
    site_files = {config.site_file for config in updated if config.site_file}
    retained = [config for config in stored if config.name not in names and config.site_file not in site_files]
    return (*updated, *retained)


def matches_camera(selector: str, video: "Video") -> bool:
    """Return whether `selector`, as given to `--camera`, names the camera of `video` or its directory."""
    return selector == video.camera_name or selector in list_camera_selectors(get_camera_key(video))


def find_camera_config(site: Sequence[CameraConfig], video: "Video") -> CameraConfig | None:
    """Return the configuration of the camera of `video`, or None if no table of `site` covers it."""
    return merge_camera_configs(site, get_camera_key(video))


def merge_camera_configs(site: Sequence[CameraConfig], camera_id: str) -> CameraConfig | None:
    """Merge the tables that cover `camera_id`. Each key comes from the most specific table that sets it."""
    selectors = list_camera_selectors(camera_id)
    configs = [config for config in site if config.name in selectors and covers_camera(config, camera_id)]
    if len(configs) <= 1:
        return configs[0] if configs else None
    configs.sort(key=lambda config: selectors.index(config.name))
    inherited = {
        key: value
        for config in reversed(configs)
        for key in _INHERITED_KEYS
        if (value := getattr(config, key)) not in (None, (), {}) or (key == "alerts" and value == ())
    }
    return replace(configs[0], **inherited)


def covers_camera(config: CameraConfig, camera_id: str) -> bool:
    """Return whether the table applies to `camera_id`. A table with `files` applies to its own camera only."""
    return config.name == camera_id if config.files else config.name in list_camera_selectors(camera_id)


def get_camera_key(video: "Video") -> str:
    """Return the camera's ID, or its name for a live camera or a record of format 2. Empty if there is no camera."""
    return video.camera_id or video.camera_name or ""


@lru_cache(maxsize=4096)
def list_camera_selectors(camera_id: str) -> tuple[str, ...]:
    """List the names that select a camera, most specific first.

    They are the suffixes of its path with the channel, of its directory, and of that directory's parent.
    """
    directory, _, channel = camera_id.partition(CHANNEL_SEPARATOR)
    paths = [f"{directory}/{channel}"] if channel else []
    paths += [directory, directory.rpartition("/")[0]]
    return tuple(suffix for path in paths for suffix in reversed(list_path_suffixes(path)))


def list_path_suffixes(path: str) -> list[str]:
    """List the suffixes of `path` that consist of whole components, shortest first."""
    components = path.split("/") if path else []
    return ["/".join(components[start:]) for start in reversed(range(len(components)))]


def _parse_camera(name: str, table: object, path: Path) -> CameraConfig:
    if not isinstance(table, Mapping):
        raise UsageError(f"the key {name} is outside any camera; begin each camera with a line [NAME]")
    try:
        table = lowercase_keys(table)
        for key in table:
            require_choice("key", key, _TABLE_KEYS)
        # abspath, unlike Path.resolve, leaves symbolic links unresolved, as in the paths of inputs.
        table["files"] = [
            os.path.abspath(path.parent / os.path.expanduser(pattern))  # noqa: PTH100, PTH111
            for pattern in parse_strings("files", table.get("files", ()))
        ]
        return CameraConfig(name, **table, site_file=os.path.abspath(path))  # noqa: PTH100
    except UsageError as error:
        raise UsageError(f"camera {name}: {error}") from error


def _parse_ignore_masks(value: Any) -> tuple[IgnoreMask, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    masks = [items] if items and not isinstance(items[0], list | tuple) else items
    for mask in masks:
        is_valid = isinstance(mask, list | tuple) and len(mask) == 4 and all(map(is_number_within, mask))
        if not (is_valid and mask[0] < mask[2] and mask[1] < mask[3]):
            raise UsageError(
                "a region of ignore is [left, top, right, bottom] in fractions of the frame, such as [0, 0, 0.3, 0.1], "
                f"got {mask}"
            )
    return tuple(tuple(map(float, mask)) for mask in masks)  # type: ignore[misc]
