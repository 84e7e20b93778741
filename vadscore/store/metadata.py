"""`detector.json`: everything that determines what the scores of a run mean."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from vadscore.errors import InputError, NotFoundError, VadscoreError, require_choice
from vadscore.messages import format_list
from vadscore.store.files import atomic_write
from vadscore.store.questions import Question
from vadscore.store.site import CameraConfig, IgnoreMask, merge_sites
from vadscore.store.stored_keys import StoredKey, decode_fields, encode_fields

FORMAT_VERSION = 3
METADATA_FILE = "detector.json"
MIDDLE_FRAME = "middle"
"""The `sampling` of a dual encoder."""
SELECTIONS = ("all", "still", "adaptive")
FP8_VERSION = 2
"""Version 1, of format 1, quantised text tokens too. Version 2 quantises only visual tokens."""
TIE_POLICY = "half credit in AUROC, grouped in AP"

_IDENTITY_KEYS = (
    "revision",
    "precision",
    "backend",
    "sampling",
    "fps",
    "max_pixels",
    "by_time",
    "skip_still",
    "regions",
)


@dataclass(frozen=True)
class DetectorMetadata:
    """The model, questions and sampling that produced a run."""

    model: Annotated[str, StoredKey("model")]
    revision: Annotated[str, StoredKey("revision")]
    precision: Annotated[str, StoredKey("precision")]
    backend: Annotated[str, StoredKey("backend")]
    questions: Annotated[tuple[Question, ...], StoredKey("questions")]
    prompts: Annotated[Mapping[str, str], StoredKey("prompts")] = field(default_factory=dict)
    """Each question as the checkpoint's chat template renders it, by name."""
    sampling: Annotated[str, StoredKey("sampling")] = "grid"
    fps: Annotated[float | None, StoredKey("fps")] = None
    max_pixels: Annotated[int | None, StoredKey("max_pixels")] = None
    """None if the model has a fixed input size."""
    parameter_count: Annotated[int | None, StoredKey("parameters")] = None
    sample_by_time: Annotated[bool, StoredKey("by_time")] = False
    """Whether video outside 23 to 31 frames a second is sampled at 30 a second, if `fps` is None."""
    skip_still: Annotated[bool, StoredKey("skip_still")] = False
    cameras: Annotated[tuple[CameraConfig, ...], StoredKey("cameras")] = ()
    """The tables of the site file. They are no part of the detector."""
    export_directory: Annotated[str | None, StoredKey("exported_folder")] = None
    """The exported model that was loaded, if any. It is not part of the detector."""
    selection: Annotated[str, StoredKey("selection")] = ""
    """Which units the model sees: `all`; `still`, all but still ones; or `adaptive`, with interpolation between some
    moving ones. If empty, it follows from `skip_still`, as in formats 1 and 2."""
    fp8_version: Annotated[int, StoredKey("fp8_version")] = FP8_VERSION
    regions: Annotated[bool, StoredKey("regions")] = False
    """Whether units have scenes: tracked regions, flow and image statistics."""

    def __post_init__(self) -> None:
        if not self.selection:
            object.__setattr__(self, "selection", "still" if self.skip_still else "all")
        require_choice("selection", self.selection, SELECTIONS)

    @property
    def is_dual_encoder(self) -> bool:
        return self.sampling == MIDDLE_FRAME

    @property
    def pinned_model(self) -> str:
        """The model's directory, or its ID at this revision."""
        return self.model if Path(self.model).is_absolute() else f"{self.model}@{self.revision}"

    @property
    def model_to_load(self) -> str:
        """`export_directory` if it still exists, or else `pinned_model`."""
        if self.export_directory and Path(self.export_directory).is_dir():
            return self.export_directory
        return self.pinned_model

    @property
    def ignore_masks(self) -> dict[str, tuple[IgnoreMask, ...]]:
        return {camera.name: camera.ignore for camera in self.cameras}

    def get_question(self, select: str | None = None) -> Question:
        """Return the question named `select`, or the first."""
        if select is None:
            return self.questions[0]
        questions_by_name = {question.name: question for question in self.questions}
        require_choice("question", select, questions_by_name)
        return questions_by_name[select]

    def describe(self, select: str | None = None, readout: str = "prob") -> dict[str, str]:
        """Describe the detector for a report. An evaluation adds its smoothing and label convention.

        Args:
            select: The name of a question. The default is the first.
            readout: The readout to report.

        Returns:
            Lines of text by heading.

        Raises:
            UsageError: There is no question named `select`.
        """
        question = self.get_question(select)
        sampling = [self.sampling]
        if self.fps:
            sampling.append(f"{self.fps:g} frames a second")
        elif self.sample_by_time:
            sampling.append("30 frames a second for footage outside 23 to 31")
        if self.skip_still:
            sampling.append("still units repeated")
        if self.selection == "adaptive":
            sampling.append("some moving units interpolated")
        if self.regions:
            sampling.append("moving regions tracked")
        if masked_cameras := [camera for camera, masks in self.ignore_masks.items() if masks]:
            sampling.append(f"regions ignored on {format_list(masked_cameras)}")
        if self.max_pixels:
            sampling.append(f"at most {self.max_pixels} pixels a frame")
        return {
            "model": self.model,
            "revision": self.revision,
            "precision": f"{self.precision}, {question.logits} logits",
            "backend": self.backend,
            "question": question.name,
            "prompt": self.prompts.get(question.name, question.text),
            "scale": question.scale_name + (", reversed" if question.reversed else ""),
            "readout": readout,
            "output order": question.order,
            "sampling": ", ".join(sampling),
            "tie policy": TIE_POLICY,
        } | ({} if question.level is None else {"correction": "for each camera's level, from its past"})

    def list_differences(self, other: Self) -> list[str]:
        """List what makes `other` a different detector. Additional questions and cameras do not."""
        values = encode_fields(self)
        other_values = encode_fields(other)
        keys = (*_IDENTITY_KEYS, "selection") if self.skip_still == other.skip_still else _IDENTITY_KEYS
        differences = [
            f"{key} {values[key]}, not {other_values[key]}" for key in keys if values[key] != other_values[key]
        ]
        # A moved or renamed checkpoint keeps its revision, so `model` alone makes no difference.
        if self.revision != other.revision and self.model != other.model:
            differences[0] = f"model {self.model}, not {other.model}"
        if self.precision == other.precision == "fp8" and self.fp8_version != other.fp8_version:
            differences.append(f"FP8 arithmetic version {self.fp8_version}, not {other.fp8_version}")
        questions_by_name = {question.name: question for question in self.questions}
        return differences + [
            f"another question named {question.name!r}: {questions_by_name[question.name].text!r}"
            for question in other.questions
            if questions_by_name.get(question.name, question) != question
        ]

    def merge(self, other: Self) -> Self:
        """Return this metadata with the new questions and the site tables of `other`, which has no differences."""
        new_questions = tuple(question for question in other.questions if question not in self.questions)
        return replace(
            self,
            questions=self.questions + new_questions,
            prompts={**other.prompts, **self.prompts},
            cameras=merge_sites(self.cameras, other.cameras),
            export_directory=other.export_directory or self.export_directory,
        )

    def to_json(self) -> str:
        defaults = {"readout": "prob", "tie_policy": TIE_POLICY, "smoothing": None, "label_convention": None}
        stored = encode_fields(self) | {
            "questions": [question.to_dict() for question in self.questions],
            "cameras": [camera.to_dict() for camera in self.cameras],
        }
        return json.dumps({"format": FORMAT_VERSION, **stored, "defaults": defaults}, indent=2) + "\n"


def read_metadata(run_directory: Path) -> DetectorMetadata:
    """Read `detector.json` of any format.

    Raises:
        NotFoundError: `run_directory` is not a run.
        InputError: The file is damaged, or has a later format.
    """
    path = run_directory / METADATA_FILE
    if not path.is_file():
        cause = f"it has no {METADATA_FILE}" if run_directory.exists() else "there is no such directory"
        raise NotFoundError(f"{run_directory} is not a run: {cause}")
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if (version := stored.pop("format")) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"the format is {version}, and this release reads 1 to {FORMAT_VERSION}; upgrade vadscore")
        stored["questions"] = tuple(Question(**decode_fields(Question, question)) for question in stored["questions"])
        if not stored["questions"]:
            raise InputError("the list of questions is empty")
        stored["cameras"] = tuple(map(CameraConfig.from_dict, stored.get("cameras", ())))
        stored.setdefault("fp8_version", 1 if version == 1 else 2)
        return DetectorMetadata(**decode_fields(DetectorMetadata, stored))
    except VadscoreError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not valid detector metadata: {type(error).__name__}: {error}") from error


def write_metadata(run_directory: Path, metadata: DetectorMetadata) -> None:
    """Write `detector.json` in the current format, unless it has that content. Requires the commit lock."""
    path = run_directory / METADATA_FILE
    content = metadata.to_json().encode()
    if not path.exists() or path.read_bytes() != content:
        with atomic_write(path) as file:
            file.write(content)
