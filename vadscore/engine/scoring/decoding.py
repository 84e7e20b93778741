"""From one video file to its windows. This runs on a decoder thread or in a decoder process, and needs no model."""

import os
import zlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from vadscore.engine.scoring.cameras import CameraResolver
from vadscore.engine.scoring.growing import is_growing, is_recently_modified
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.middle_frame import MiddleFrameSampler
from vadscore.engine.scoring.progress import Deferred, Ended, Failed, FinalStep, Opened
from vadscore.engine.scoring.sampler_factory import SamplerFactory
from vadscore.engine.scoring.sampling import Sampler, estimate_unit_count
from vadscore.engine.scoring.timelines import MAX_FILE_GAP_S, is_linked
from vadscore.engine.video.change_detection import Signature
from vadscore.engine.video.decoders import open_video
from vadscore.engine.video.local_change import LocalChangeDetector
from vadscore.engine.video.rotation import rotate_size, unrotate_masks
from vadscore.engine.video.source import UnfinishedError, VideoSource
from vadscore.engine.video.windows import Window
from vadscore.errors import InputError
from vadscore.store.files import compute_digest, get_signature_size, read_file_signature
from vadscore.store.records import Video

if TYPE_CHECKING:
    from vadscore.engine.regions import SceneAnalyzer

_MAX_EAGER_DIGEST_BYTES = 256 << 20
"""A larger file is hashed after decoding, since hashing it first would delay the first score."""


@dataclass(frozen=True)
class Boundary:
    """The change detector's reference frame, after a file's first window and after its last, if it has changed."""

    signature: Signature


@dataclass(frozen=True)
class DecodeWarning:
    message: str


DecodedItem: TypeAlias = Opened | Window[Any] | Boundary | DecodeWarning | FinalStep


@dataclass(frozen=True)
class _PreviousFile:
    video: Video
    duration_s: float
    analyzer: "SceneAnalyzer"
    offset_s: float


@dataclass
class JobDecoder:
    """Decodes jobs on one thread. A camera's next file keeps the tracks of the previous job.

    It can be pickled if `sampler_factory` can.
    """

    sampler_factory: SamplerFactory
    camera_resolver: CameraResolver
    decoder: str
    device: str
    thread_count: int = 1
    _previous: _PreviousFile | None = field(default=None, init=False)
    _keyframe_detector: LocalChangeDetector | None = field(default=None, init=False)
    """It needs more keyframes than a short file has to learn where a clock ticks."""

    def decode_job(self, job: Job) -> Generator[DecodedItem, None, None]:
        """Yield `Opened`, the windows, and one final step. A file that cannot be opened yields only the final step."""
        video = job.video
        path = Path(video.source)
        try:
            file_signature = read_file_signature(path)
            with closing(self._open_source(job)) as source:
                if job.may_defer and is_growing(path, source.truncated):
                    yield Deferred(video)
                    return
                if not video.file_signature:
                    is_small = int(get_signature_size(file_signature)) < _MAX_EAGER_DIGEST_BYTES
                    video = replace(
                        video, file_signature=file_signature, digest=compute_digest(path) if is_small else ""
                    )
                    video = self.camera_resolver.resolve_opened_video(video, source)
                ended = yield from self._sample_source(replace(job, video=video), source)
            if job.may_defer and get_signature_size(read_file_signature(path)) != get_signature_size(file_signature):
                yield Deferred(video)
            else:
                yield ended if video.digest else Ended(replace(ended.video, digest=compute_digest(path)))
        except (InputError, OSError) as error:
            is_unfinished = isinstance(error, UnfinishedError)
            if job.may_defer and (not path.exists() or (is_unfinished and is_recently_modified(path))):
                yield Deferred(video, exists=path.exists())
            else:
                cause = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
                yield Failed(video, cause if str(path) in cause else f"{path}: {cause}")

    def decode_source(self, job: Job, source: VideoSource) -> Generator[DecodedItem, None, None]:
        """As `decode_job`, for frames that come from no file."""
        yield (yield from self._sample_source(job, source))

    def _sample_source(self, job: Job, source: VideoSource) -> Generator[DecodedItem, None, Ended]:
        """Yield `Opened` and the windows of an open source, and return its final step."""
        sampler = self._create_sampler(job.video, source)
        height, width = rotate_size(source.size, self.camera_resolver.get_rotation(job.video))
        video = replace(job.video, fps=source.fps, height=height, width=width)
        video = replace(video, decoder=source.decoder, device=self.device)
        yield Opened(video, estimate_unit_count(source, sampler.fps))
        first_reference = None
        end_s = 0.0
        for window in sampler.iterate_windows(source.frames()):
            if first_reference is None and (first_reference := sampler.reference):
                yield Boundary(first_reference)
            if window.still:
                window = replace(window, groups=())
            elif self.sampler_factory.samples_one_frame and window.span.unit not in job.stored:
                window.load_pixels()  # This releases the decoded frame, which is much larger.
            end_s = window.span.end_s
            yield window
        if sampler.reference and sampler.reference is not first_reference:
            yield Boundary(sampler.reference)
        if source.warning:
            yield DecodeWarning(f"{video.source}: {source.warning}")
        if isinstance(sampler, MiddleFrameSampler) and sampler.analyzer:
            self._previous = _PreviousFile(video, end_s, sampler.analyzer, sampler.analyzer_offset_s)
        return Ended(replace(video, frame_count=sampler.frame_count, damage=source.damage, decoder=source.decoder))

    def _create_sampler(self, video: Video, source: VideoSource) -> Sampler:
        resolver = self.camera_resolver
        seed = zlib.crc32(os.fsencode(video.name)) if video.start_time is None else compute_track_seed(video.start_time)
        sampler = self.sampler_factory.create_sampler(
            source.size, source.fps, resolver.get_ignore_masks(video), resolver.get_rotation(video), seed
        )
        previous, self._previous = self._previous, None
        if previous and isinstance(sampler, MiddleFrameSampler) and is_linked(previous.video, video):
            elapsed_s = (video.start_time or 0.0) - (previous.video.start_time or 0.0)
            if abs(elapsed_s - previous.duration_s) <= MAX_FILE_GAP_S:
                sampler.analyzer = previous.analyzer
                sampler.analyzer_offset_s = previous.offset_s + previous.duration_s
        return sampler

    def _open_source(self, job: Job) -> VideoSource:
        resolver = self.camera_resolver
        ignore = unrotate_masks(resolver.get_ignore_masks(job.video), resolver.get_rotation(job.video))
        if self.sampler_factory.regions and not (self._previous and is_linked(self._previous.video, job.video)):
            self._keyframe_detector = LocalChangeDetector(ignore)
        return open_video(
            Path(job.video.source),
            self.decoder,
            self.device,
            fast=job.fast and self.sampler_factory.skip_still,
            ignore=ignore,
            create_plan=self.sampler_factory.create_plan if self.sampler_factory.samples_one_frame else None,
            thread_count=self.thread_count,
            local_detector=self._keyframe_detector,
        )


def compute_track_seed(start_time: float) -> int:
    """A seed that differs from that of every unit of the camera's earlier video, since a unit lasts over 0.5 s."""
    return int(2 * start_time)
