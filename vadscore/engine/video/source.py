"""The protocols between decoders and the sampler."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vadscore.errors import InputError

if TYPE_CHECKING:
    import torch

Pixels: TypeAlias = "NDArray[np.uint8] | torch.Tensor"
"""RGB bytes [height, width, 3]: an array from PyAV, or a tensor on the GPU from NVDEC."""

Luma: TypeAlias = NDArray[np.float64]
"""Mean brightness, 16 to 235, of each cell of a square grid over the upright frame."""

Chroma: TypeAlias = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Mean Cb and Cr, with grey at 128, on a coarser grid."""

FramePlan: TypeAlias = Callable[[int, NDArray[np.float64], bool], NDArray[np.bool_]]
"""Predicts which frames' pixels will be read. It takes the index of the first of n consecutive frames, their n + 1
boundaries in seconds, and whether they end the video. A wrong prediction costs time and changes no pixel."""


class UnfinishedError(InputError):
    """A file has no readable frame yet: it is empty, or its header or index has not been written."""


class Frame(Protocol):
    """A frame before colour conversion. It stays valid while it is referenced, and any thread may read it."""

    @property
    def seconds(self) -> float:
        """The presentation time from the first frame. It never decreases."""

    def rgb(self) -> Pixels:
        """The frame as a player displays it."""

    def compute_luma(self) -> Luma: ...

    def compute_chroma(self) -> Chroma: ...


class VideoSource(Protocol):
    """An open video that is read once from start to end."""

    decoder: str
    fps: float
    """The average frame rate, excluding pauses."""
    size: tuple[int, int]
    """Height and width of the first frame's `rgb()`. Later frames may differ."""
    expected_frames: int | None
    """The frame count in the header, which may be wrong."""
    created: datetime | None
    """The container's creation time. It is naive if the format stores the recorder's wall clock without a zone."""
    truncated: bool
    """Whether the file ends within its data. A bare stream or MPEG-PS shows that only after its last frame."""
    warning: str | None
    """After the last frame: where the file's timestamps were not followed, or None."""
    damage: str | None
    """After the last frame: why the file is incomplete, or None."""

    def frames(self) -> Iterator[Frame]:
        """Every frame in presentation order. A read error ends the iteration and sets `damage`."""

    def close(self) -> None: ...
