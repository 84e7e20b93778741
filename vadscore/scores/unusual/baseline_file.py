"""`baseline.npz`: the baselines of footage that the user has named as normal, by camera name."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vadscore.errors import InputError
from vadscore.scores.unusual.baseline import Baseline
from vadscore.scores.unusual.counts import MOTION_SHAPE, BaselineCounts
from vadscore.store.files import atomic_write
from vadscore.store.records import Video

BASELINE_FILE = "baseline.npz"
FORMAT_VERSION = 1


def get_camera_key(video: Video) -> str:
    """Return the name under which the baseline of `video` is stored. Videos without a camera share one."""
    return video.camera_name or ""


def write_baselines(run_directory: Path, counts_by_camera: Mapping[str, BaselineCounts]) -> None:
    arrays: dict[str, Any] = {"format": FORMAT_VERSION, "cameras": list(counts_by_camera)}
    for index, counts in enumerate(counts_by_camera.values()):
        arrays |= {
            f"{index}.motion": counts.motion,
            f"{index}.units": counts.unit_count,
            f"{index}.observed_days": counts.observed_days,
            f"{index}.active_units": counts.active_units,
            f"{index}.checksums": np.array(list(counts.crops), np.int64),
            f"{index}.tracks": np.array([track for track, _ in counts.crops.values()], np.int64),
            f"{index}.embeddings": np.array([embedding for _, embedding in counts.crops.values()], np.int16),
        }
    with atomic_write(run_directory / BASELINE_FILE) as file:
        np.savez_compressed(file, **arrays)


def read_baselines(run_directory: Path) -> dict[str, Baseline]:
    """Return the run's named baselines by camera key. Raises `InputError` if the file is unusable."""
    path = run_directory / BASELINE_FILE
    if not path.exists():
        return {}
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if arrays["format"] != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {arrays['format']}, and this release reads {FORMAT_VERSION}; upgrade"
                )
            return {camera: _read_camera(arrays, index) for index, camera in enumerate(arrays["cameras"].tolist())}
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged; delete it, and run `vadscore baseline` again") from error


def _read_camera(arrays: Mapping[str, Any], index: int) -> Baseline:
    crops = zip(arrays[f"{index}.tracks"].tolist(), arrays[f"{index}.embeddings"], strict=True)
    counts = BaselineCounts(
        len(arrays[f"{index}.tracks"]),
        arrays[f"{index}.motion"].reshape(MOTION_SHAPE),
        int(arrays[f"{index}.units"]),
        arrays[f"{index}.observed_days"].reshape(24),
        arrays[f"{index}.active_units"].reshape(24),
        dict(zip(arrays[f"{index}.checksums"].tolist(), crops, strict=True)),
    )
    return Baseline(counts)
