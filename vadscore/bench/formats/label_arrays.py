"""Labels as arrays: a 0/1 mask per frame or per pixel, pairs of frames, or tracks of boxes."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.arrays import open_npy, read_npz, to_numeric_array, to_vector
from vadscore.bench.formats.boxes import Boxes
from vadscore.bench.formats.label_entries import CLIP, MASK, LabelEntry, ParsedLabels, RegionReader, create_clip_entry
from vadscore.bench.formats.limits import check_interval_count
from vadscore.bench.formats.pixel_masks import extract_regions
from vadscore.bench.formats.text_input import prefix_errors
from vadscore.bench.video_names import NUMBERED_NAME, UBNORMAL_NAME, UBNORMAL_NORMAL, get_stem
from vadscore.errors import InputError


def parse_label_mapping(videos: Mapping[Any, Any]) -> ParsedLabels:
    """Parse a mapping from video names to a mask, a list of `[start, end)` pairs, or one 0 or 1 for the whole clip."""
    entries = []
    conventions = set()
    for name, values in videos.items():
        with prefix_errors(str(name)):
            array = to_numeric_array(values)
            if not array.size or (array.ndim == 2 and array.shape[1] == 2):
                entries.append(LabelEntry("intervals", str(name), list(map(str, array.ravel().tolist()))))
                conventions |= {"half-open"} if array.size else set()
            elif array.ndim:
                entries.append(convert_mask_to_entry(str(name), array))
                conventions.add(MASK)
            else:
                is_anomalous = bool(convert_mask_to_entry(str(name), array).bounds)
                entries.append(create_clip_entry("label", str(name), is_anomalous))
                conventions.add(CLIP)
    if len(conventions) > 1 and conventions != {MASK, CLIP}:
        raise InputError("some videos have pairs of frames, and others a mask or one number; use one form for all")
    check_interval_count(sum(len(entry.bounds) for entry in entries) // 2)
    return ParsedLabels("arrays", MASK if MASK in conventions else next(iter(conventions), "half-open"), entries)


def parse_label_array(name: str, mask: object) -> ParsedLabels:
    entry = convert_mask_to_entry(name, to_numeric_array(mask))
    return ParsedLabels("one array", MASK, [entry], is_concatenated=True)


def read_array_file(path: Path) -> ParsedLabels:
    """Read a .npy or .npz file."""
    arrays = read_npz(path) if path.suffix.lower() == ".npz" else {path.stem: open_npy(path)}
    return parse_label_mapping(arrays) if len(arrays) > 1 else parse_label_array(*next(iter(arrays.items())))


def parse_tracks(tracks: Boxes) -> ParsedLabels:
    """Convert labelled tracks to entries. A frame is anomalous if it has a region."""
    entries = []
    for name, regions in tracks.videos.items():
        frames = np.unique(regions[:, 0]).astype(np.int64)
        edges = np.setxor1d(frames, frames + 1, assume_unique=True)
        entries.append(LabelEntry("tracks", name, edges.tolist(), is_mask=True, read_regions=regions.copy))
    is_ubnormal = any(UBNORMAL_NAME.fullmatch(get_stem(name)) for name in tracks.videos)
    is_numbered = all(map(NUMBERED_NAME.fullmatch, tracks.videos))
    return ParsedLabels("tracks", MASK, entries, UBNORMAL_NORMAL if is_ubnormal else None, is_numbered)


def convert_mask_to_entry(name: str, mask: NDArray[Any], read_regions: RegionReader | None = None) -> LabelEntry:
    """Convert a mask of [frames] or of [frames, height, width], in which any set pixel makes its frame anomalous."""
    if is_pixel_mask(mask):
        read_regions = read_regions or partial(extract_regions, mask)
        mask = np.asarray(mask.any(axis=(1, 2)))
    mask = to_vector(mask)
    (run_lasts,) = (mask[1:] != mask[:-1]).nonzero()
    check_interval_count(len(run_lasts) // 2)
    run_starts = [0, *(last + 1 for last in run_lasts.tolist())]
    for frame in run_starts:
        if (value := mask.item(frame)) not in (0, 1):
            raise InputError(f"a mask must be 0 for normal and 1 for anomalous, but frame {frame} is {value:g}")
    edges = [*run_starts, len(mask)][0 if mask.item(0) else 1 :]
    bounds = edges[: len(edges) // 2 * 2]
    return LabelEntry("mask", name, bounds, frame_count=len(mask), is_mask=True, read_regions=read_regions)


def is_pixel_mask(mask: NDArray[Any]) -> bool:
    return mask.ndim == 3 and mask.size != max(mask.shape)
