"""What an event source sees in one unit."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Observation:
    """A unit that belongs to an event. The event has the fields of its highest unit, and the threshold of its first."""

    score: float
    label: str | None = None
    threshold: float | None = None
    box: tuple[float, float, float, float] | None = None
    zone: str | None = None
    reason: str | None = None

    def get_peak_fields(self) -> dict[str, Any]:
        return {"score": self.score, "label": self.label, "box": self.box, "zone": self.zone, "reason": self.reason}
