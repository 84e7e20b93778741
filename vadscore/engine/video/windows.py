"""The model's input for a unit: which frames, and at what size."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from vadscore.engine.video.resize import resize
from vadscore.engine.video.source import Pixels
from vadscore.store.records import Scene, ScoredUnit, Span

MAX_WINDOW_FRAMES = 300


@dataclass(frozen=True)
class Sampling:
    """How a model's frames are selected and resized."""

    offsets: tuple[int, ...]
    """Frame offsets from the middle of the unit. Empty for an image."""
    sizes: tuple[tuple[int, int], ...]
    """The (height, width) of each consecutive resize."""
    resample: int
    group_size: int = 1
    """The number of frames that the tower encodes together."""
    device: str = "cpu"
    """Where frames are resized."""

    def resize_frame(self, pixels: Pixels) -> Pixels:
        if self.device != "cpu":
            from vadscore.models.devices import download, is_out_of_memory, upload

            try:  # Pillow takes 80 ms per frame for SmolVLM, which would starve a GPU. Both give the same bytes.
                return self._resize(upload(pixels, self.device))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                pixels = download(pixels)
        return self._resize(pixels)

    def _resize(self, pixels: Pixels) -> Pixels:
        for size in self.sizes:
            pixels = resize(pixels, size, self.resample)
        return pixels


class Prompt(Protocol):
    """What a model has prepared for the frames of one video."""

    @property
    def sampling(self) -> Sampling: ...

    @property
    def key(self) -> Hashable:
        """Equal for prompts whose units can share a batch."""


@dataclass(frozen=True)
class FixedPrompt:
    """The prompt of a model that sees one frame at a fixed size. It is the same for every video."""

    sampling: Sampling
    key: None = None


AnyPrompt = TypeVar("AnyPrompt", bound=Prompt, covariant=True)


class Sample:
    """A sampled frame at the tower's size. `load` is called on first use, and then released with its source frame."""

    def __init__(self, load: Callable[[], Pixels] | None, pixels: Any = None) -> None:
        self._load = load
        self._pixels = pixels
        self._lock = threading.Lock()

    def load_pixels(self) -> Pixels:
        with self._lock:
            if self._load:
                self._pixels = self._load()
                self._load = None
        return self._pixels

    def __reduce__(self) -> tuple[Any, ...]:
        return Sample, (None, self.load_pixels())


@dataclass(frozen=True, eq=False)
class Group:
    """Frames that the tower encodes together. Windows share a group, so that it is encoded once."""

    samples: tuple[Sample, ...]

    def load_pixels(self) -> list[Pixels]:
        return [sample.load_pixels() for sample in self.samples]


@dataclass(frozen=True, eq=False)
class Window(Generic[AnyPrompt]):
    span: Span
    groups: tuple[Group, ...]
    """For a model that sees one frame, that frame or each of its tiles."""
    prompt: AnyPrompt
    still: bool = False
    """Whether the frame equals that of the last moving unit, whose result this unit repeats."""
    motion: float = 0.0
    """The fraction of the frame that is moving. Measured only for a model that sees one frame."""
    change: float = 0.0
    """The mean difference from the previous unit's frame on a coarse grid. Measured only with `skip_still`."""
    stored_unit: ScoredUnit | None = None
    """The model's result, if the run has it already."""
    scene: Scene | None = None
    crops: tuple[tuple[int, Group], ...] = ()
    """The regions of `scene` to embed: each one's index, and its crop."""

    def load_pixels(self) -> list[Pixels]:
        return [pixels for group in self.groups for pixels in group.load_pixels()]


class Interpolation(NamedTuple):
    """A window that lies `fraction` of the way from one scored unit to another."""

    window: Window[Any]
    before: ScoredUnit
    after: ScoredUnit
    fraction: float


def build_window(frames: Sequence[Pixels], prompt: Prompt) -> Window[Any]:
    """A window of frames that belong to no video. A single image is repeated to fill a group."""
    group_size = prompt.sampling.group_size
    samples = [Sample(partial(prompt.sampling.resize_frame, pixels)) for pixels in frames]
    samples *= group_size if len(samples) == 1 else 1
    groups = tuple(Group(tuple(samples[start : start + group_size])) for start in range(0, len(samples), group_size))
    return Window(Span(0, 0, 1, 0.0, 0.0), groups, prompt)
