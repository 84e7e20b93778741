"""The settings of a `Watcher`."""

import math
from dataclasses import dataclass, field

from vadscore.errors import UsageError
from vadscore.events.grouping import DEFAULT_MERGE_S
from vadscore.events.rules import AlertOptions


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    """How a `Watcher` reads cameras and raises alerts.

    Args:
        threshold: A fixed score that raises an alert. By default the site file's, or else adapted to each camera.
        merge: The longest dip, in seconds, that does not end an event.
        readout: How answers become a score.
        select: The question that raises alerts. By default the first, or all phrases of the scorer.
        webhook: A URL that receives each alert by POST.
        mqtt: The URL of an MQTT broker that receives alerts and camera states.
        fast: Whether to score fewer units and interpolate between them.
        max_lag: Seconds that a unit may wait for the model before it is skipped.
        timeout: Seconds of silence after which a camera is reconnected.
        any_certificate: Whether to skip the verification of the cameras' and the broker's TLS certificates.
        clip_quota: Megabytes for the clips of alerts, of which the oldest are removed. With 0, none is recorded.

    Raises:
        UsageError: A value is out of range.
    """

    threshold: float | None = None
    merge: float = DEFAULT_MERGE_S
    readout: str = "prob"
    select: str | None = None
    webhook: str | None = field(default=None, repr=False)
    mqtt: str | None = field(default=None, repr=False)
    fast: bool = False
    max_lag: float = 5.0
    timeout: float = 10.0
    any_certificate: bool = False
    clip_quota: float = 0.0

    def __post_init__(self) -> None:
        require_positive_seconds("max_lag", self.max_lag)
        require_positive_seconds("timeout", self.timeout)
        if not self.clip_quota >= 0:
            raise UsageError(f"clip_quota must be at least 0 megabytes, got {self.clip_quota:g}")
        self.build_alert_options()

    def build_alert_options(self, phrases: tuple[str, ...] = ()) -> AlertOptions:
        return AlertOptions(self.select, phrases, self.threshold, self.merge, self.readout)


def require_positive_seconds(parameter: str, seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise UsageError(f"{parameter} must be a finite number of seconds above 0, got {seconds:g}")
