"""A detector's sampling settings, from which each video gets its sampler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from vadscore.engine.scoring.middle_frame import MiddleFrameSampler, plan_frames
from vadscore.engine.scoring.sampling import DEFAULT_SAMPLING_FPS, Sampler, get_sampling_rate
from vadscore.engine.video.rotation import rotate_size
from vadscore.engine.video.source import FramePlan
from vadscore.engine.video.windows import Prompt
from vadscore.store.site import IgnoreMask


@dataclass(frozen=True)
class SamplerFactory:
    prompt: Prompt | Callable[[tuple[int, int], float], Prompt]
    """The prompt of a model that sees one frame, or else a function from a video's size and rate to its prompt."""
    requested_fps: float | None
    by_time: bool
    skip_still: bool
    regions: bool = False

    @property
    def samples_one_frame(self) -> bool:
        return not callable(self.prompt)

    def create_sampler(
        self,
        size: tuple[int, int],
        native_fps: float,
        ignore: Sequence[IgnoreMask] = (),
        rotation: int = 0,
        track_seed: int = 0,
        force_by_time: bool = False,
    ) -> Sampler:
        """`size` is that of the frames before `rotation`. `track_seed` keeps a camera's track numbers unique."""
        size = rotate_size(size, rotation)
        fps = get_sampling_rate(native_fps, self.requested_fps, self.by_time)
        fps = fps or (DEFAULT_SAMPLING_FPS if force_by_time else None)
        if callable(self.prompt):
            return Sampler(self.prompt(size, fps or native_fps), native_fps, fps, ignore, rotation)
        analyzer = None
        if self.regions:
            from vadscore.engine.regions import SceneAnalyzer  # It imports OpenCV.

            analyzer = SceneAnalyzer(ignore, track_seed)
        return MiddleFrameSampler(self.prompt, native_fps, fps, ignore, rotation, self.skip_still, analyzer, size)

    def create_plan(self, native_fps: float) -> FramePlan:
        return partial(plan_frames, get_sampling_rate(native_fps, self.requested_fps, self.by_time))
