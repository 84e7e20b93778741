"""Decodes from the middle of a file, with the same timestamps as a sequential pass."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import av

from vadscore.engine.video.container import Container, list_video_streams
from vadscore.engine.video.discontinuities import MAX_PAUSE_S
from vadscore.engine.video.frame_directory import FrameDirectorySource
from vadscore.engine.video.frames import PyAVFrame
from vadscore.engine.video.metadata import read_index_intervals
from vadscore.engine.video.pyav import PyAVSource
from vadscore.errors import InputError

MIN_SEEK_DISTANCE_S = 10.0
"""Over a shorter distance, decoding forward costs no more than seeking to a keyframe."""

_BROWSER_CODECS = {"mov": ("h264",), "matroska": ("vp8", "vp9")}


class _SeekingSource(PyAVSource):
    """A source that starts at a keyframe near `target_s`. `offset_s` is that keyframe's time in the file."""

    def __init__(self, path: Path, target_s: float) -> None:
        self._target_s = target_s
        self.offset_s = 0.0
        super().__init__(path)

    def _decode_frames(self) -> Generator[PyAVFrame, None, None]:
        container = self.container
        stream = container.stream
        origin = _get_first_frame_time(container)
        # The lookahead may contain the whole file, and is fast to decode, so a target within it needs no seek.
        if origin is not None and stream.time_base and origin + self._target_s > _get_lookahead_end_time(container):
            try:
                container.seek(origin + self._target_s)
            except av.FFmpegError:
                return
            packets = container.iter_packets()  # Releasing this generator would close the demuxer.
            keyframe = next((timed_packet for timed_packet in packets if timed_packet.packet.is_keyframe), None)
            if keyframe is None or keyframe.time is None:
                return
            container.lookahead.append(keyframe._replace(after_gap=False))
            self.offset_s = keyframe.time - origin
        yield from super()._decode_frames()


def iter_frames_from(path: Path, start_s: float) -> Generator[tuple[PyAVFrame, float], None, None]:
    """Yield each frame from `start_s` or earlier, with the end of its display interval. 0 never seeks."""
    video_source = FrameDirectorySource(path) if path.is_dir() else _open_before(path, start_s)
    offset_s = video_source.offset_s if isinstance(video_source, _SeekingSource) else 0.0
    with closing(video_source):
        previous_frame = None
        for frame in video_source.frames():
            frame = frame.with_timestamp(offset_s + frame.seconds)
            if previous_frame is not None:
                yield previous_frame, frame.seconds
            previous_frame = frame
        if previous_frame is not None:
            yield previous_frame, previous_frame.seconds + 1 / video_source.fps


def can_seek(path: Path, length_s: float | None) -> bool:
    """Return whether the file's timestamps match the run's. Concatenation breaks that, and changes the duration."""
    if path.is_dir():
        return False
    with closing(Container(path)) as container:
        stream = container.stream
        if length_s is None or not container.has_timestamps:
            return False
        if stream.duration and stream.time_base:
            return abs(float(stream.duration * stream.time_base) - length_s) < 1
        return abs((stream.container.duration or 0) / av.time_base - length_s) < 1  # type: ignore[attr-defined]


def is_browser_playable(path: Path) -> bool:
    """Return whether current browsers play the file, with the same time origin as the run."""
    if path.is_dir():
        return False
    with closing(Container(path)) as container:
        context = container.stream.cctx
        origin = _get_first_frame_time(container)
        return (
            path.suffix.lower() in ((".mp4", ".m4v", ".mov") if container.demuxer == "mov" else (".webm",))
            and context.name in _BROWSER_CODECS.get(container.demuxer, ())
            and context.pix_fmt in ("yuv420p", "yuvj420p")
            and len(list_video_streams(container.stream.container)) == 1
            and not (container.demuxer == "mov" and (read_index_intervals(container.stream) > MAX_PAUSE_S).any())
            and origin is not None
            and abs(origin) < 0.1
        )


def _open_before(path: Path, start_s: float) -> _SeekingSource:
    # Without an index, a seek ends between keyframes, and the next keyframe may be after `start_s`.
    for margin_s in (0, 3, 12, 60):
        if start_s - margin_s < MIN_SEEK_DISTANCE_S:
            break
        try:
            video_source = _SeekingSource(path, start_s - margin_s)
        except InputError:
            continue
        if video_source.offset_s <= start_s:
            return video_source
        video_source.close()
    return _SeekingSource(path, 0.0)


def _get_first_frame_time(container: Container) -> float | None:
    """Return the timestamp of the first frame that is decodable and not hidden by an edit list."""
    times = [
        (timed_packet.time, timed_packet.packet)
        for timed_packet in container.lookahead
        if timed_packet.time is not None
    ]
    keyframe_time = next((time for time, packet in times if packet.is_keyframe), None)
    visible_times = (
        time for time, packet in times if keyframe_time is not None and time >= keyframe_time and not packet.is_discard
    )
    return min(visible_times, default=None)


def _get_lookahead_end_time(container: Container) -> float:
    return max(timed_packet.time for timed_packet in container.lookahead if timed_packet.time is not None)
