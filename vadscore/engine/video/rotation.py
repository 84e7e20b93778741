"""The site file's `rotate`: a clockwise quarter, half or three-quarter turn after the file's own orientation."""

from collections.abc import Sequence

from vadscore.engine.video.frames import ArrayFrame, Orientation, PyAVFrame
from vadscore.engine.video.gop_decoder import DeferredFrame
from vadscore.engine.video.source import Frame
from vadscore.store.site import IgnoreMask

_ORIENTATIONS = {90: Orientation(True, (1,)), 180: Orientation(False, (0, 1)), 270: Orientation(True, (0,))}


def rotate_frame(frame: Frame, degrees: int) -> Frame:
    if not degrees:
        return frame
    turn = _ORIENTATIONS[degrees]
    frame = frame.decode() if isinstance(frame, DeferredFrame) else frame
    if not isinstance(frame, PyAVFrame):
        return ArrayFrame(turn.apply(frame.rgb()), frame.seconds)
    flips = {1 - axis if turn.swap else axis for axis in frame.orientation.flips} ^ set(turn.flips)
    orientation = Orientation(frame.orientation.swap != turn.swap, tuple(sorted(flips)))
    return PyAVFrame(frame.av_frame, frame.seconds, frame.pixel_aspect, orientation, frame.is_repeated)


def rotate_size(size: tuple[int, int], degrees: int) -> tuple[int, int]:
    return (size[1], size[0]) if degrees % 180 else size


def unrotate_masks(masks: Sequence[IgnoreMask], degrees: int) -> tuple[IgnoreMask, ...]:
    """Masks on the upright frame, in the coordinates of the frame before its rotation."""
    for _ in range(degrees // 90):
        masks = [(top, 1 - right, bottom, 1 - left) for left, top, right, bottom in masks]
    return tuple(masks)
