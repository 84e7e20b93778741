"""Tasks in the VID-AD or MVTec LOCO layout: `train/good`, `test/good`, and anomalies in the rest of `test`."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from vadscore.engine.scoring.inputs import find_files
from vadscore.engine.video.image_files import IMAGE_SUFFIXES
from vadscore.errors import InputError, NotFoundError, require_choice

GOOD = "good"
ORIGINAL = "Original"
CAPTURE_CONDITIONS = (ORIGINAL, "Cable_BG", "Mesh_BG", "Low-light_CD", "Blurry_CD")
"""VID-AD's conditions. Each but the first is a suffix of task names."""
SPLITS = {"all": (0, 1, 2), "tuning": (0,), "held-out": (1, 2)}
"""The selected indices modulo 3, among the sorted test images of each directory."""


@dataclass(frozen=True)
class Task:
    directory: Path
    scenario: str
    condition: str
    test_images: dict[Path, str]
    """Each image's kind: `good`, or its directory below `test`."""

    @property
    def name(self) -> str:
        return self.directory.name

    def list_training_images(self) -> list[Path]:
        good_directory = _find_subdirectory(_find_subdirectory(self.directory, "train"), GOOD)
        if good_directory is None:
            raise InputError(f"{self.directory} has no directory train/{GOOD} of normal images to fit on")
        return find_files([good_directory], IMAGE_SUFFIXES)


def find_tasks(root: str | Path, split: str = "all") -> list[Task]:
    """Return the task at `root` or the tasks directly below it, sorted by scenario and then by condition."""
    require_choice("split", split, SPLITS)
    directory = Path(os.path.abspath(root))  # noqa: PTH100 - a symlink must keep its own name
    if not directory.is_dir():
        raise NotFoundError(f"{root}: no such directory")
    task_directories = (
        [directory] if _is_task(directory) else [child for child in _list_subdirectories(directory) if _is_task(child)]
    )
    if not task_directories:
        raise NotFoundError(
            f"{root} holds no task. A task is a directory with train/good, test/good and test/logical_anomalies"
        )
    tasks = [Task(child, *_split_task_name(child.name), _find_test_images(child, split)) for child in task_directories]
    return sorted(tasks, key=lambda task: (task.scenario, CAPTURE_CONDITIONS.index(task.condition)))


def _split_task_name(name: str) -> tuple[str, str]:
    for condition in CAPTURE_CONDITIONS:
        if name.lower().endswith(f"_{condition.lower()}"):
            return name[: -len(condition) - 1], condition
    return name, ORIGINAL


def _find_test_images(task_directory: Path, split: str) -> dict[Path, str]:
    test_directory = _find_subdirectory(task_directory, "test")
    if test_directory is None or _find_subdirectory(test_directory, GOOD) is None:
        raise InputError(f"{task_directory} has no directory test/{GOOD} of normal test images")
    images = {}
    counts = Counter[Path]()
    # Symlinked directories are listed explicitly, since the walk does not follow links.
    for path in find_files(
        [test_directory, *(child for child in _list_subdirectories(test_directory) if child.is_symlink())],
        IMAGE_SUFFIXES,
    ):
        kind = path.parent.relative_to(test_directory)
        if not kind.parts:
            raise InputError(f"{path} is neither normal nor anomalous: put it into a directory below {test_directory}")
        if counts[kind] % 3 in SPLITS[split]:
            images[path] = GOOD if kind.parts[0].lower() == GOOD else kind.as_posix()
        counts[kind] += 1
    require_both_classes(list(images.values()), test_directory)
    return images


def require_both_classes(kinds: list[str], location: Path) -> None:
    if kinds.count(GOOD) in (0, len(kinds)):
        missing = "anomalous" if GOOD in kinds else "normal"
        raise InputError(f"{location} has no {missing} test image to score; AUROC needs both kinds")


def _is_task(directory: Path) -> bool:
    return bool(_find_subdirectory(directory, "test") or _find_subdirectory(directory, "train"))


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(child for child in directory.iterdir() if child.is_dir() and not child.name.startswith("."))


def _find_subdirectory(directory: Path | None, name: str) -> Path | None:
    return (
        next((child for child in _list_subdirectories(directory) if child.name.lower() == name), None)
        if directory
        else None
    )
