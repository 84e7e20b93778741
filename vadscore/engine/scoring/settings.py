"""A detector's options. None selects the default.

Each option is defined only here: the command line and the Python calls derive theirs from these fields.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, cast

from vadscore.engine.video.options import DECODERS, SAMPLINGS
from vadscore.errors import UsageError, require_choice
from vadscore.models.precisions import PRECISIONS
from vadscore.store.metadata import METADATA_FILE, DetectorMetadata, read_metadata
from vadscore.store.questions import (
    INCIDENT_QUESTION_SET,
    Question,
    build_phrase_question,
    build_questions,
    read_questions,
    validate_questions,
)
from vadscore.store.scales import SCALES
from vadscore.store.site import CameraConfig, merge_sites, read_site

if TYPE_CHECKING:
    from vadscore.models.checkpoint import Checkpoint

BACKENDS = ("onnx", "torch", "tensorrt", "transformers")
MAX_FPS = 240
MAX_PIXELS = 1920 * 1080
MAX_BATCH_SIZE = 1024

Arguments = ParamSpec("Arguments")


def _define_option(value_type: Any, flag: str, metavar: str | None, help_text: str) -> dict[str, Any]:
    """The field metadata from which `cli/options.py` builds a command-line option."""
    return {"option": (value_type, flag, metavar, help_text)}


@dataclass(frozen=True)
class Settings:
    model: "str | Path | Checkpoint | None" = field(
        default=None,
        metadata=_define_option(
            str, "--model", "ID|DIR", "A Hugging Face model, a checkpoint directory or an exported one."
        ),
    )
    ask: Sequence[str] = field(
        default=(), metadata=_define_option(list[str], "--ask", "PHRASE", "Look for this phrase; repeat for more.")
    )
    questions: str | Path | Sequence[Question] = field(
        default=(),
        metadata=_define_option(str, "--questions", "FILE", "A TOML file of questions, or a shipped set's name."),
    )
    site: str | Path | Sequence[CameraConfig] = field(
        default=(), metadata=_define_option(Path, "--site", "FILE", "A TOML file with a table for each camera.")
    )
    skip_still: bool | None = field(
        default=None,
        metadata=_define_option(
            bool,
            "--skip-still/--no-skip-still",
            None,
            "Default: a dual encoder skips still and steady units.",
        ),
    )
    fps: float | None = field(
        default=None, metadata=_define_option(float, "--fps", "F", "Pick frames by their timestamps, F a second.")
    )
    scales: Sequence[str] = field(
        default=(),
        metadata=_define_option(
            list[str], "--scale", "NAME", f"Ask a generative model on this scale: {', '.join(SCALES)}."
        ),
    )
    question: str | None = field(
        default=None,
        metadata=_define_option(str, "--question", "TEXT", "Replace the whole text of the scale's question."),
    )
    sampling: str | None = field(
        default=None,
        metadata=_define_option(
            str, "--sampling", "|".join(SAMPLINGS), "A generative model's eight frames. Default: grid."
        ),
    )
    max_pixels: int | None = field(
        default=None,
        metadata=_define_option(
            int, "--max-pixels", "N", "Cap a frame's size where tokens grow with it. Default: 230400."
        ),
    )
    min_mass: float | None = field(
        default=None,
        metadata=_define_option(
            float, "--min-mass", "P", "Stop if the first answers are less likely. Default: 0.0001."
        ),
    )
    backend: str | None = field(
        default=None,
        metadata=_define_option(
            str, "--backend", "NAME", f"{', '.join(BACKENDS)}. Default: onnx on a CPU, torch on a GPU."
        ),
    )
    precision: str | None = field(
        default=None,
        metadata=_define_option(str, "--precision", "P", f"{', '.join(PRECISIONS)}. Default: by model and device."),
    )
    decoder: str = field(
        default="auto",
        metadata=_define_option(str, "--decoder", "|".join(DECODERS), "The video decoder. Default: auto."),
    )
    device: str | None = field(
        default=None, metadata=_define_option(str, "--device", "cpu|cuda[:N]", "Default: the GPU if there is one.")
    )
    batch_size: int | None = field(
        default=None, metadata=_define_option(int, "--batch-size", "N", "Units a pass. Default: what fits.")
    )
    regions: bool | None = field(
        default=None,
        metadata=_define_option(
            bool, "--regions/--no-regions", None, "Default: a dual encoder tracks objects, and tiles panoramas."
        ),
    )
    run_metadata: DetectorMetadata | None = field(default=None, repr=False)
    """The detector of the run that is being continued."""

    def __post_init__(self) -> None:
        choices = {"sampling": SAMPLINGS, "decoder": DECODERS, "backend": BACKENDS, "precision": PRECISIONS}
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), allowed)
        if self.fps is not None and not 0 < self.fps <= MAX_FPS:
            raise UsageError(f"fps must be above 0 and at most {MAX_FPS}, got {self.fps}")
        if self.max_pixels is not None and not 64 * 64 <= self.max_pixels <= MAX_PIXELS:
            raise UsageError(f"max_pixels must be from {64 * 64} to {MAX_PIXELS}, got {self.max_pixels}")
        if self.batch_size is not None and not 1 <= self.batch_size <= MAX_BATCH_SIZE:
            raise UsageError(f"batch_size must be from 1 to {MAX_BATCH_SIZE}, got {self.batch_size}")
        if self.min_mass is not None and not 0 <= self.min_mass <= 1:
            raise UsageError(f"min_mass must be from 0 to 1, got {self.min_mass}")
        if self.device is not None and not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise UsageError(f"unknown device {self.device!r}; choose from cpu, cuda, cuda:0, cuda:1 and so on")
        # Files are read at once, so that an error precedes any download and other processes do not need them.
        if isinstance(self.questions, str | Path):
            object.__setattr__(self, "questions", read_questions(self.questions))
        if isinstance(self.site, str | Path):
            object.__setattr__(self, "site", read_site(Path(self.site)))
        object.__setattr__(self, "ask", (self.ask,) if isinstance(self.ask, str) else tuple(self.ask))
        self._build_explicit_questions(uses_sentences=False)

    def for_run(self, run: str | Path) -> Self:
        """These settings, with their unset fields taken from the run, if it exists."""
        if not Path(run, METADATA_FILE).is_file():
            return self
        metadata = read_metadata(Path(run))
        stored: dict[str, Any] = {
            "model": metadata.model_to_load,
            "precision": metadata.precision,
            "backend": metadata.backend,
            "fps": metadata.fps,
            "max_pixels": metadata.max_pixels,
            "skip_still": metadata.skip_still,
            "regions": metadata.regions,
            "sampling": metadata.sampling if metadata.sampling in SAMPLINGS else None,
        }
        inherited = {name: value for name, value in stored.items() if getattr(self, name) is None}
        if self.model == metadata.model:  # The same ID may resolve to a later revision by now.
            inherited["model"] = metadata.pinned_model
        return replace(self, **inherited, site=merge_sites(metadata.cameras, self.cameras), run_metadata=metadata)

    @property
    def cameras(self) -> tuple[CameraConfig, ...]:
        return tuple(cast(Sequence[CameraConfig], self.site))

    @property
    def needs_cpu(self) -> bool:
        """Whether these settings rule out a GPU, before any is detected."""
        return self.device == "cpu" or (self.device is None and self.precision == "int8")

    @property
    def generative_option(self) -> str | None:
        """One of the set options that applies only to a generative model."""
        options = {
            "--scale": self.scales or None,
            "--question": self.question,
            "--sampling": self.sampling,
            "--min-mass": self.min_mass,
            "a question without sentences": any(not question.sentences for question in self._listed_questions) or None,
        }
        return next((name for name, value in options.items() if value is not None), None)

    @property
    def dual_encoder_option(self) -> str | None:
        """One of the set options that applies only to a dual encoder."""
        if any(question.sentences for question in self._listed_questions):
            return "a question with sentences"
        return "--skip-still" if self.skip_still else "--regions" if self.regions else None

    def resolve_questions(self, checkpoint: "Checkpoint") -> tuple[Question, ...]:
        """The questions for `checkpoint`. Those that the settings name come first."""
        uses_sentences = checkpoint.is_dual_encoder
        if uses_sentences and (option := self.generative_option):
            raise UsageError(
                f"{checkpoint.name} is a dual encoder, and {option} is for a generative model; "
                "to look for a phrase, use --ask"
            )
        if not uses_sentences and (option := self.dual_encoder_option):
            raise UsageError(f"{checkpoint.name} is a generative model, and {option} is for a dual encoder")
        explicit = self._build_explicit_questions(uses_sentences)
        metadata = self.run_metadata
        stored = metadata.questions if metadata and metadata.is_dual_encoder == uses_sentences else ()
        if uses_sentences:  # Further questions cost no model pass.
            defaults = stored or (() if self._listed_questions else read_questions(INCIDENT_QUESTION_SET))
        else:
            defaults = () if explicit else stored or build_questions()
        phrases = [
            build_phrase_question(phrase, uses_sentences)
            for camera in self.cameras
            for phrase in (*camera.ask, *(rule.ask for rule in camera.rules if rule.ask))
        ]
        explicit_names = {question.name for question in explicit}
        implicit = [question for question in (*defaults, *phrases) if question.name not in explicit_names]
        return validate_questions(tuple(dict.fromkeys([*explicit, *implicit])))

    @property
    def _listed_questions(self) -> tuple[Question, ...]:
        return tuple(question for question in self.questions if isinstance(question, Question))  # type: ignore[union-attr]

    def _build_explicit_questions(self, uses_sentences: bool) -> tuple[Question, ...]:
        has_questions = self.scales or self.question is not None or self._listed_questions
        questions = build_questions(self.scales, self.question, self._listed_questions) if has_questions else ()
        return (*(build_phrase_question(phrase, uses_sentences) for phrase in self.ask), *questions)


def copy_settings_signature(
    _: Callable[Arguments, Settings],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Arguments], None]]:
    """Gives a method the signature of `Settings`, for type checkers."""
    return lambda method: method
