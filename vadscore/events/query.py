"""A request for the events of stored footage, as every source receives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from vadscore.errors import NotFoundError, UsageError, require_choice
from vadscore.events.filters import EventFilter
from vadscore.events.grouping import DEFAULT_MERGE_S, validate_rule
from vadscore.events.ranking import EventOptions
from vadscore.events.rules import OBJECT, is_alerting
from vadscore.messages import format_list
from vadscore.scores.run import Run
from vadscore.store.event_tables import INCIDENT
from vadscore.store.metadata import DetectorMetadata, read_metadata
from vadscore.store.records import Video
from vadscore.store.site import CameraConfig, find_camera_config, read_site
from vadscore.store.site_rules import OBJECT_CLASSES, SOURCE_TYPES, STATIC_OBJECT_CLASSES


class QueryOptions(EventOptions, total=False):
    type: str | Sequence[str]
    object: str | None
    zone: str | None
    min_duration: float | None
    site: str | Path | Sequence[CameraConfig] | None


@dataclass(frozen=True, eq=False)
class EventQuery:
    run: Run | Path
    options: EventOptions
    source_types: tuple[str, ...] = ()
    """The sources that were asked for by name. Without any, a listing has `incident`, and alerts follow the site."""
    object_class: str | None = None
    zone: str | None = None
    min_duration_s: float = 0.0
    site: tuple[CameraConfig, ...] | None = None
    """Tables that replace the run's stored ones."""
    alerting: bool = False
    """Whether the events are for delivery, and so must be those of `watch`."""

    @classmethod
    def from_options(cls, run: Run | str | Path, alerting: bool = False, **options: Any) -> Self:
        """Validate the keywords of `QueryOptions`."""
        source_types = options.pop("type", None) or ()
        source_types = (source_types,) if isinstance(source_types, str) else tuple(source_types)
        for source_type in source_types:
            require_choice("type", source_type, SOURCE_TYPES)
        object_class = options.pop("object", None)
        if object_class is not None:
            require_choice("object", object_class, OBJECT_CLASSES + STATIC_OBJECT_CLASSES)
        zone = options.pop("zone", None)
        if object_class is not None or (zone is not None and not source_types):
            source_types += (OBJECT,)
        min_duration_s = options.pop("min_duration", None) or 0.0
        if not 0 <= min_duration_s < math.inf:
            raise UsageError(f"min_duration must be at least 0 seconds, got {min_duration_s:g}")
        site = options.pop("site", None)
        site = read_site(Path(site)) if isinstance(site, str | Path) else site
        query = cls(
            run if isinstance(run, Run) else Path(run),
            EventOptions(**options),  # type: ignore[typeddict-item]
            tuple(dict.fromkeys(source_types)),
            object_class,
            zone,
            min_duration_s,
            None if site is None else tuple(site),
            alerting,
        )
        validate_rule(query.options.get("threshold"), query.merge)
        if zone is not None:
            query._validate_zone()
        return query

    @property
    def run_directory(self) -> Path:
        return self.run.path if isinstance(self.run, Run) else self.run

    @property
    def merge(self) -> float:
        return self.options.get("merge", DEFAULT_MERGE_S)

    @cached_property
    def metadata(self) -> DetectorMetadata:
        """The run's detector, with all its questions and with the tables of `site`."""
        metadata = read_metadata(self.run_directory)
        return metadata if self.site is None else replace(metadata, cameras=self.site)

    @cached_property
    def event_filter(self) -> EventFilter:
        options = self.options
        return EventFilter.from_options(
            options.get("camera", ()), options.get("since"), options.get("until"), options.get("between")
        )

    def includes_source(self, source_type: str) -> bool:
        return source_type in self.source_types if self.source_types else self.alerting or source_type == INCIDENT

    def includes_camera(self, source_type: str, video: Video) -> bool:
        """False if the site file's `alerts` leaves this source out for the camera of `video`, and decides."""
        if self.source_types or not self.alerting:
            return True
        return is_alerting(source_type, find_camera_config(self.metadata.cameras, video))

    def _validate_zone(self) -> None:
        zones = sorted({name for config in self.metadata.cameras for name in config.zones})
        if self.zone not in zones:
            hint = f"its zones are {format_list(zones, 20)}" if zones else "define zones in a file for --site"
            raise NotFoundError(f"{self.run_directory} has no zone {self.zone!r}: {hint}")
