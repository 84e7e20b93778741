"""Label formats with one file or one directory per video. A format is a function and a row of `FORMATS`."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vadscore.bench.formats.arrays import is_npy, open_npy, to_vector
from vadscore.bench.formats.boxes import list_box_files, read_box_files
from vadscore.bench.formats.label_arrays import convert_mask_to_entry, is_pixel_mask, parse_tracks
from vadscore.bench.formats.label_entries import MASK, LabelEntry, ParsedLabels
from vadscore.bench.formats.limits import MAX_FILE_BYTES, check_interval_count
from vadscore.bench.formats.matlab import AVENUE_STEM, read_matlab_labels
from vadscore.bench.formats.pixel_masks import extract_regions
from vadscore.bench.formats.text_input import iterate_normalized_lines, list_visible_files, prefix_errors, read_bytes
from vadscore.bench.video_names import UBNORMAL_NORMAL
from vadscore.errors import InputError
from vadscore.messages import format_list

_UBNORMAL_SUFFIX = "_tracks.txt"
_UBNORMAL_MASK_STEM = "ground_truth_frame_level"
_UCSD_SUFFIX = "_gt"
_IMAGE_SUFFIXES = (".bmp", ".png", ".tif", ".tiff")


def read_label_directory(directory: Path) -> ParsedLabels:
    parsed = next(filter(None, (read_format(directory) for read_format in FORMATS)), None)
    if parsed is None:
        names = [path.name for path in list_visible_files(directory, (".mat",))]
        raise InputError(
            "the directory has no masks as .npy or .txt, no tracks as .txt, no NAME_gt directories of UCSD, no "
            "N_label.mat of Avenue and no NAME_tracks.txt of UBnormal" + f", only {format_list(names)}" * bool(names)
        )
    check_interval_count(sum(len(entry.bounds) for entry in parsed.entries) // 2)
    return parsed


def is_ubnormal_file(path: Path) -> bool:
    return path.name.lower().endswith(_UBNORMAL_SUFFIX)


def read_ubnormal_files(paths: Sequence[Path]) -> ParsedLabels:
    """Read `NAME_tracks.txt` files: UBnormal's lines of an object, a start and an end, or STG-NF's arrays."""
    entries = []
    for path in paths:
        name = path.name[: -len(_UBNORMAL_SUFFIX)]
        with prefix_errors(path.name):
            entries += [_read_stg_nf_mask(path, name)] if is_npy(path) else _read_ubnormal_lines(path, name)
    if not any(entry.is_mask for entry in entries):
        return ParsedLabels("UBnormal", "inclusive", entries, UBNORMAL_NORMAL)
    convention = MASK if all(entry.is_mask for entry in entries) else "inclusive"
    return ParsedLabels("UBnormal, with STG-NF's masks in which 1 is normal", convention, entries, UBNORMAL_NORMAL)


def _read_ubnormal_directory(directory: Path) -> ParsedLabels | None:
    paths = list(filter(is_ubnormal_file, list_visible_files(directory, (".txt",))))
    return read_ubnormal_files(paths) if paths else None


def _read_avenue_directory(directory: Path) -> ParsedLabels | None:
    paths = [path for path in list_visible_files(directory, (".mat",)) if AVENUE_STEM.fullmatch(path.stem)]
    if not paths:
        return None
    entries = []
    results = read_matlab_labels(paths)
    for path in paths:
        with prefix_errors(path.name):
            entries += next(results).entries
    return ParsedLabels("Avenue", MASK, entries, matches_by_number=True)


def _read_npy_directory(directory: Path) -> ParsedLabels | None:
    """Read ShanghaiTech's `test_frame_mask` or `test_pixel_mask`."""
    entries = []
    for path in list_visible_files(directory, (".npy",)):
        with prefix_errors(path.relative_to(directory)):
            mask = open_npy(path)
            # The file is opened again for its regions: every memory map that is kept uses a file descriptor.
            read_regions = partial(_read_npy_regions, path) if is_pixel_mask(mask) else None
            entries.append(convert_mask_to_entry(_get_video_name(path, directory), mask, read_regions))
    return ParsedLabels("a file for each video", MASK, entries) if entries else None


def _read_ucsd_directory(directory: Path) -> ParsedLabels | None:
    """Read UCSD's `Test001_gt` directories, which have one image per frame."""
    images_by_directory = defaultdict(list)
    for path in list_visible_files(directory.resolve(), _IMAGE_SUFFIXES):
        if path.parent.name.lower().endswith(_UCSD_SUFFIX):
            images_by_directory[path.parent].append(path)
    # The parent of Ped1 and Ped2 has each name twice, so the names must then include their directories.
    has_unique_names = len({parent.name for parent in images_by_directory}) == len(images_by_directory)
    entries = []
    for parent, paths in images_by_directory.items():
        name = parent.name if has_unique_names else parent.relative_to(directory.resolve()).as_posix()
        with prefix_errors(name):
            ordered_paths = _sort_by_frame_number(paths)
            mask = np.array([image.any() for image in _iterate_mask_images(ordered_paths)])
        read_regions = partial(_read_image_regions, ordered_paths)
        entries.append(convert_mask_to_entry(name[: -len(_UCSD_SUFFIX)], mask, read_regions))
    return ParsedLabels("UCSD's pixel masks", MASK, entries, matches_by_number=True) if entries else None


def _read_tracks_directory(directory: Path) -> ParsedLabels | None:
    paths = list_box_files(directory)
    return parse_tracks(read_box_files(directory, paths, "track")) if paths else None


def _read_text_mask_directory(directory: Path) -> ParsedLabels | None:
    entries = []
    for path in list_visible_files(directory, (".txt",)):
        with prefix_errors(path.relative_to(directory)):
            entries.append(convert_mask_to_entry(_get_video_name(path, directory), _read_text_mask(path)))
    return ParsedLabels("a file for each video", MASK, entries) if entries else None


FORMATS: tuple[Callable[[Path], ParsedLabels | None], ...] = (
    _read_ubnormal_directory,
    _read_avenue_directory,
    _read_npy_directory,
    _read_ucsd_directory,
    _read_tracks_directory,
    _read_text_mask_directory,
)


def _get_video_name(path: Path, directory: Path) -> str:
    if path.stem == _UBNORMAL_MASK_STEM:
        return path.resolve().parent.name
    return path.relative_to(directory).with_suffix("").as_posix()


def _read_stg_nf_mask(path: Path, name: str) -> LabelEntry:
    """STG-NF overwrites the text files of UBnormal's test set with a .npy mask, in which 1 is normal."""
    is_normal = to_vector(open_npy(path))
    if (is_invalid := ~np.isin(is_normal, (0, 1))).any():
        frame = is_invalid.argmax()
        raise InputError(
            f"STG-NF's masks are 1 for normal and 0 for anomalous, got {is_normal[frame]} at frame {frame}"
        )
    if UBNORMAL_NORMAL.fullmatch(name) and not is_normal.all():
        raise InputError(
            "STG-NF's masks are 1 for normal, but this normal video has 0. If 1 is anomalous, name the files NAME.npy"
        )
    return convert_mask_to_entry(name, is_normal == 0)


def _read_ubnormal_lines(path: Path, name: str) -> list[LabelEntry]:
    entries = []
    for line_number, line in iterate_normalized_lines(read_bytes(path, MAX_FILE_BYTES)):
        if len(fields := line.split()) != 3:
            raise InputError(f"line {line_number}: expected an object, a start and an end, got {line[:80]!r}")
        entries.append(LabelEntry(f"{path.name}: line {line_number}", name, fields[1:]))
    return entries


def _read_text_mask(path: Path) -> NDArray[np.float64]:
    values = []
    for line_number, line in iterate_normalized_lines(read_bytes(path, MAX_FILE_BYTES)):
        try:
            (value,) = map(float, line.split())
        except ValueError:
            raise InputError(f"line {line_number}: expected one 0 or 1, got {line[:80]!r}") from None
        values.append(value)
    return np.array(values)


def _read_npy_regions(path: Path) -> NDArray[np.float64]:
    with prefix_errors(path):
        return extract_regions(open_npy(path))


def _read_image_regions(paths: Sequence[Path]) -> NDArray[np.float64]:
    with prefix_errors(paths[0].parent):
        return extract_regions(_iterate_mask_images(paths))


def _sort_by_frame_number(paths: Sequence[Path]) -> list[Path]:
    """Sort by the last number in each stem. The numbers must be consecutive from 0 or 1, or frames would shift."""
    numbered = sorted((int(["-1", *re.findall(r"\d+", path.stem)][-1]), path) for path in paths)
    for expected_number, (number, path) in enumerate(numbered, int(numbered[0][0] > 0)):
        if number != expected_number:
            raise InputError(f"expected one image per frame, with number {expected_number} next, got {path.name}")
    return [path for _, path in numbered]


def _iterate_mask_images(paths: Sequence[Path]) -> Iterator[NDArray[np.bool_]]:
    from PIL import Image

    size = None
    for path in paths:
        with prefix_errors(path.name):
            try:
                with Image.open(path, formats=("BMP", "PNG", "TIFF")) as image:
                    if (size := size or image.size) != image.size:
                        raise InputError(f"the image has size {image.size}, but the first has {size}")
                    mask = np.asarray(image.convert("L")) > 0
            except (Image.DecompressionBombError, SyntaxError) as error:
                raise InputError(str(error)) from None
        yield mask
