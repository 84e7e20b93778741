"""The options of a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vadscore import kernels
from vadscore.errors import UsageError, require_choice
from vadscore.kernels.readouts import READOUTS
from vadscore.kernels.validation import check_far

MAX_RESAMPLES = 10_000


@dataclass(frozen=True)
class StudyOptions:
    """The keywords of `study`, which are the options of `vadscore study`."""

    bootstrap: int = 1000
    """Resamples of whole videos; 0 for no intervals."""
    seed: int = 0
    far: float = 0.01
    """The false-alarm rate at which detection is measured."""
    subset: bool = False
    """Use the labelled videos that are complete in every source, instead of raising an error."""
    only: Sequence[str] = ()
    """The keys of the analyses to compute. Default: all."""
    select: Sequence[str] = ()
    """The questions to study. Default: all."""
    readout: str = "prob"
    """The readout that imported scores are compared with. Every other analysis uses both."""
    intervals: str | None = None
    """The label files' interval convention. Default: that of each file's format."""
    lengths: str | Path | None = None
    stride: int | None = None
    segments: bool = False
    offset: int | None = None
    """`lengths`, `stride`, `segments` and `offset` apply to imported scores, as in `evaluate`."""
    reverse: bool = False
    """Whether higher imported scores mean more normal. Runs are not affected."""

    def __post_init__(self) -> None:
        if not 0 <= self.bootstrap <= MAX_RESAMPLES:
            raise UsageError(f"bootstrap must be between 0 and {MAX_RESAMPLES:,}, got {self.bootstrap:,}")
        kernels.Draws(1, self.bootstrap or 1, self.seed)
        check_far(self.far)
        require_choice("readout", self.readout, READOUTS)
        for name in ("only", "select"):
            if isinstance(names := getattr(self, name), str):
                object.__setattr__(self, name, (names,))
