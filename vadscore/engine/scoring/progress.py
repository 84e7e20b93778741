"""The steps that the scorer yields for a video: `Opened`, `Scored` for each unit, and one final step."""

from dataclasses import dataclass
from typing import TypeAlias

from vadscore.store.records import ScoredUnit, Video


@dataclass(frozen=True)
class Opened:
    video: Video
    expected_units: int | None
    """An estimate from the header, used only for progress bars."""


@dataclass(frozen=True)
class Scored:
    video: Video
    unit: ScoredUnit


@dataclass(frozen=True)
class Ended:
    video: Video


@dataclass(frozen=True)
class Failed:
    video: Video
    message: str


@dataclass(frozen=True)
class Deferred:
    """A recorder is still writing the file, or has removed it since the inputs were listed."""

    video: Video
    exists: bool = True


FinalStep: TypeAlias = Ended | Failed | Deferred
Step: TypeAlias = Opened | Scored | FinalStep
